"""Points on a classifier's decision boundary, found from the labels that it gives to 8-bit images."""

from collections.abc import Callable
from typing import NamedTuple

from doubledip.attacks.all_records import AllRecords
from doubledip.attacks.boundary import per_image
from doubledip.lazy import Tensor, functional, torch

#: The most images that lines are drawn between, and the rounds in which they are gathered.
MOST_ENDS, END_ROUNDS = 2000, 4
#: Lines that are searched together.
BLOCK = 256
#: The budget is spread over this many lines for each unknown of the head, if each then gets enough steps.
LINES_PER_UNKNOWN = 2
#: The fewest and the most bisections of a line. Beyond the most, 8-bit pixels have no finer steps.
BISECTIONS = (6, 18)
#: Against a smoothed model: the steps that approach the boundary, as shares of the line; the fewest steps
#: that are then pooled; and their size, as a multiple of the noise in an answer.
APPROACH = (1 / 4, 1 / 8, 1 / 8, 1 / 16, 1 / 16, 1 / 32, 1 / 32, 1 / 64)
FEWEST_POOLED = 4
STRIDE = 1.5

#: From a position between 0 and 1 on each of B lines to the images there.
Lines = Callable[[Tensor], Tensor]


class Ends(NamedTuple):
    """The images at one end of B lines."""

    labels: Tensor
    features: Tensor


class Boundary(NamedTuple):
    """M points at which the model is undecided between two classes."""

    features: Tensor  # [M, D]
    #: A sample of the error in each point's features.
    errors: Tensor  # [M, D]
    #: The features at the start of its line less those at the end.
    across: Tensor  # [M, D]
    #: The class on the side of the start, and the one on the other side.
    classes: Tensor  # [M, 2]


class BoundarySearch:
    """Spends the whole budget on lines between images that get different labels."""

    def __init__(self, records: AllRecords, width: int) -> None:
        assert records.backbone is not None
        self.records, self.width, self.backbone = records, width, records.backbone
        self.target, self.generator = records.target, records.generator

    def run(self) -> Boundary | None:
        """None if the model gave only one label, or the budget allows no line."""
        ends, labels, features = self._ends()
        answered = len(labels.unique())
        if answered < 2:
            return None
        steps = self.target.shared_budget // (LINES_PER_UNKNOWN * (answered - 1) * (self.width + 1))
        if self.target.jitter:
            search, steps = self._staircase, max(steps, len(APPROACH) + FEWEST_POOLED)
        else:
            search, steps = self._bisect, min(max(steps, BISECTIONS[0]), BISECTIONS[1])
        found = []
        while count := min(BLOCK, self.target.shared_budget // steps):
            start = self._draw(_favour_rare(labels), count)
            end = self._draw(_favour_rare(labels) * (labels != labels[start, None]), 1)[:, 0]
            first, last = (Ends(labels[some], features[some]) for some in (start, end))
            point, error, rival = search(self._lines(ends[start], ends[end]), first, last, steps)
            found.append(
                (point, error, features[start] - features[end], torch.stack([labels[start], rival], 1))
            )
        return Boundary(*map(torch.cat, zip(*found, strict=True))) if found else None

    def _ends(self) -> tuple[Tensor, Tensor, Tensor]:
        """Distorted records as uint8, with their labels and features. It takes a tenth of the budget at most.

        The first round's are mild, so that every class appears. The others favour the classes that are rare.
        """
        count = max(1, min(MOST_ENDS, self.target.shared_budget // 10) // END_ROUNDS)
        truth, found = self.records.labels, []
        answers = torch.zeros_like(truth)  # How often each record's class has been the answer.
        for number in range(min(END_ROUNDS, self.target.shared_budget)):
            images = self.records.images(self._draw(_favour_rare(truth) / (answers + 10), count))
            strength = self._uniform(count)
            images = self._distort(images, strength**0.25 if number else strength / 2)
            labels = self.target.shared_labels(images)
            answers += (truth[:, None] == labels).sum(1)
            found.append(((images * 255).round().byte(), labels, self._features(images)))
        ends, labels, features = map(torch.cat, zip(*found, strict=True))
        return ends, labels, features

    def _distort(self, images: Tensor, strength: Tensor) -> Tensor:
        """Warped copies in other colours and with more contrast, each by its `strength` from 0 to 1.

        They cover more of the feature space than natural images do, and noise matters less to them.
        """

        def noise(*shape: int) -> Tensor:
            return torch.randn(len(images), *shape, generator=self.generator, device=images.device)

        amount, eye = strength[:, None, None], torch.eye(3, device=images.device)
        grid = functional.affine_grid(eye[:2] + 0.3 * amount * noise(2, 3), [*images.shape], False)
        warped = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        detail = warped - warped.mean((2, 3), keepdim=True)
        detail = torch.einsum("bij,bjhw->bihw", eye + 0.5 * amount * noise(3, 3), detail)
        detail = detail / detail.std((1, 2, 3), keepdim=True).clamp(min=1e-3)
        vivid = 0.5 + 0.15 * noise(3, 1, 1) + (0.45 + 0.15 * noise(1, 1, 1)) * detail
        return (warped.lerp(vivid, per_image(strength)).clamp(0, 1) * 255).round() / 255

    def _lines(self, start: Tensor, end: Tensor) -> Lines:
        # Each pixel is rounded up at a point of its own, so that 8-bit images make a fine path.
        dithered, change = start + self._uniform(*start.shape), end.float() - start
        return lambda position: (dithered + per_image(position) * change).floor().clamp(0, 255) / 255

    def _bisect(self, lines: Lines, start: Ends, end: Ends, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        own, rival, inner, outer = start.labels, end.labels, start.features, end.features
        low, high = torch.zeros_like(own).float(), torch.ones_like(own).float()
        for _ in range(steps):
            images = lines(middle := (low + high) / 2)
            # A model that runs on this very backbone has just passed these images, so they cost no more.
            answer, features = self.target.shared_labels(images), self._features(images)
            kept = answer == own
            low, high, rival = middle.where(kept, low), high.where(kept, middle), rival.where(kept, answer)
            inner, outer = features.where(kept[:, None], inner), outer.where(kept[:, None], features)
        return (inner + outer) / 2, (inner - outer) / 12**0.5, rival

    def _staircase(self, lines: Lines, start: Ends, end: Ends, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        """Step towards the other side after every answer, and average the features of the images visited.

        Such a walk stays where both answers are equally likely, so its average pools all of them.
        """
        own, rival = start.labels, end.labels
        position, pooled = torch.full_like(own, 0.5, dtype=torch.float32), steps - len(APPROACH)
        sums, rivals = position.new_zeros(2, len(own), self.width), [rival]
        for step, size in enumerate([*APPROACH, *[STRIDE * self.target.jitter] * pooled], -len(APPROACH)):
            images = lines(position)
            answer = self.target.shared_labels(images)
            position = (position + torch.where(answer == own, size, -size)).clamp(0, 1)
            rivals.append(rivals[-1].where(answer == own, answer))
            if step >= 0:
                sums[2 * step // pooled] += self._features(images)
        early, late = sums[0] / (pooled - pooled // 2), sums[1] / (pooled // 2)
        return (early + late) / 2, (early - late) / 2, torch.stack(rivals[-pooled:]).mode(0).values

    def _features(self, images: Tensor) -> Tensor:
        """The backbone's features, averaged over noise like the model's own but drawn by the attacker."""
        total = images.new_zeros(len(images), self.width)
        for _ in range(self.target.samples):
            noise = torch.randn(images.shape, generator=self.generator, device=images.device)
            total += self.backbone((images + self.target.sigma * noise).clamp(0, 1))
        return total / self.target.samples

    def _draw(self, weights: Tensor, count: int) -> Tensor:
        return torch.multinomial(weights, count, replacement=True, generator=self.generator)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.records.labels.device)


def _favour_rare(labels: Tensor) -> Tensor:
    """Weights with which each class is drawn about as often, unless it has only a few images."""
    return 1 / labels.bincount()[labels].clamp(min=10)
