"""The benchmark's attack and smoothing rows: our code against ART and Foolbox, at equal strength.

Each row takes the ordinary module `plain` for the baseline, the same model as our `fast` one, records as
uint8 `images` [N, H, W, 3] with their `labels`, and spare images `starts`. All run on `plain`'s device.
"""

import time

import foolbox
import numpy as np
import torch
from art.attacks.evasion import BasicIterativeMethod, HopSkipJump
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from art.estimators.classification import PyTorchClassifier
from scipy.stats import spearmanr
from torch import nn

from doubledip.attacks.bim import Bim
from doubledip.attacks.hsj import Hsj
from doubledip.attacks.run import Target, measure
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Smoothed


class Baseline(nn.Module):
    """`plain` as the libraries need it, with only the records that it labels correctly."""

    def __init__(self, plain, images, labels):
        super().__init__()
        self.plain, self.device = plain, next(plain.parameters()).device
        self.eval()
        with torch.no_grad():
            logits = self(to_tensor(images, self.device))
        correct = logits.argmax(1).cpu().numpy() == labels
        self.images, self.labels, self.classes = images[correct], labels[correct], logits.shape[1]
        self.pixels = to_tensor(self.images, self.device)
        self.array = self.pixels.cpu().numpy()

    def forward(self, images):
        return self.plain(images.float())  # ART's HopSkipJump sends float64

    def for_art(self, kind=PyTorchClassifier, **settings):
        device = "cpu" if self.device.type == "cpu" else "gpu"
        shape = self.array.shape[1:]
        return kind(
            self,
            nn.CrossEntropyLoss(),
            shape,
            self.classes,
            clip_values=(0, 1),
            device_type=device,
            **settings,
        )

    def for_foolbox(self, attack, **options):
        model = foolbox.PyTorchModel(self, bounds=(0, 1), device=self.device)
        return (
            attack.run(model, self.pixels, torch.tensor(self.labels, device=self.device), **options)
            .cpu()
            .numpy()
        )

    def distances(self, adversarial):
        """L2; a record that came back unchanged was not flipped, and counts as farthest."""
        found = np.linalg.norm((adversarial - self.array).reshape(len(self.array), -1), axis=1)
        return np.where(found > 0, found, np.sqrt(self.array[0].size))

    def ours(self, attack, fast, starts, batch, backbone=None):
        target = Target(fast, sigma=0, samples=1, batch=batch, device=self.device)
        if backbone:
            target = target.imitated(backbone, starts, 0)
        return measure(attack, target, self.images, self.labels, starts=starts, inside=None, seed=0)


def timed(work, *arguments, **options):
    """Work must end on the CPU, so that the GPU has finished it."""
    began = time.perf_counter()
    result = work(*arguments, **options)
    return result, time.perf_counter() - began


def hsj_row(plain, fast, images, labels, starts, backbone, *, max_iter=10, batch=64):
    """ART's HopSkipJump sets the median distance; Foolbox and we get the smallest budget that reaches it."""
    base = Baseline(plain, images, labels)
    white_box = base.distances(base.for_foolbox(foolbox.attacks.DDNAttack(steps=100, init_epsilon=0.5)))
    np.random.seed(0)
    torch.manual_seed(0)
    adversarial, seconds = timed(
        HopSkipJump(base.for_art(), batch, max_iter=max_iter, verbose=False).generate, base.array
    )
    against, theirs = f"ART HopSkipJump, {max_iter} iterations", base.distances(adversarial)
    goal = np.median(theirs)

    with torch.no_grad():
        spare = to_tensor(starts, base.device)
        other = base(spare).argmax(1).cpu().numpy() != base.labels[:, None]
    for steps in range(max_iter, 4 * max_iter, max_iter):
        attack = foolbox.attacks.HopSkipJumpAttack(steps=steps)
        adversarial, taken = timed(base.for_foolbox, attack, starting_points=spare[other.argmax(1)])
        if taken < seconds and np.median(base.distances(adversarial)) <= goal:
            against, theirs, seconds = (
                f"Foolbox HopSkipJump, {steps} steps",
                base.distances(adversarial),
                taken,
            )
        if taken * (1 + max_iter / steps) >= seconds:
            break

    def enough(public):
        for queries in (50, 100, 200, 300, 500, 700, 1000, 1500, 2400):
            found, taken = timed(base.ours, Hsj(queries=queries), fast, starts, batch, public)
            if np.median(found["score"]) <= goal:
                break
        return found, queries, taken

    found, queries, our_seconds = enough(backbone)
    blind, blind_queries, blind_seconds = enough(None)
    share = blind["queries"].sum() / blind_seconds / forward_rate(fast, base.pixels, batch)

    def figures(distances):
        rank = spearmanr(distances, white_box).statistic
        return f"median {np.median(distances):.3f}, rank correlation {rank:.2f}"

    return {
        "work": f"hsj, {len(base.labels)} records",
        "against": against,
        "baseline_seconds": seconds,
        "our_seconds": our_seconds,
        "quality": f"{figures(found['score'])} in {queries} queries; theirs {figures(theirs)}. "
        f"Without the backbone: {seconds / blind_seconds:.1f}×, {figures(blind['score'])} in {blind_queries} "
        f"queries at {share:.0%} of the bare forward rate",
    }


@torch.no_grad()
def forward_rate(fast, pixels, batch, repeats=8):
    full = pixels[torch.arange(batch) % len(pixels)]
    # New values each time, in case the model remembers its batches.
    _, seconds = timed(lambda: [fast(full * (1 - step / 100)).cpu() for step in range(1, 1 + repeats)])
    return repeats * batch / seconds


def bim_row(plain, fast, images, labels, starts, *, batch=64):
    """The baseline bisects each record's budget on a log scale, to about 1%, with ten BIM steps each time."""
    base = Baseline(plain, images, labels)
    classifier = base.for_art()

    def search():
        low, high = (np.full((len(base.labels), 1, 1, 1), size, np.float32) for size in (1e-4, 0.1))
        for _ in range(9):
            size = np.sqrt(low * high)
            attack = BasicIterativeMethod(
                classifier, size, size / 4, max_iter=10, batch_size=len(size), verbose=False
            )
            flipped = classifier.predict(attack.generate(base.array, base.labels)).argmax(1) != base.labels
            high[flipped], low[~flipped] = size[flipped], size[~flipped]
        return high.ravel()

    theirs, seconds = timed(search)
    found, our_seconds = timed(base.ours, Bim(), fast, starts, batch)
    return {
        "work": f"bim, {len(base.labels)} records",
        "against": "ART BIM, 10 steps at each of 9 budgets",
        "baseline_seconds": seconds,
        "our_seconds": our_seconds,
        "quality": f"median {255 * np.median(found['score']):.3f}/255; "
        f"theirs {255 * np.median(theirs):.3f}/255; "
        f"median ratio {np.median(found['score'] / theirs):.2f}",
    }


def smoothing_row(plain, fast, images, labels, *, sigma=0.02, samples=32, batch=64):
    base = Baseline(plain, images, labels)
    pixels = to_tensor(images, base.device)
    art = base.for_art(PyTorchRandomizedSmoothing, sample_size=samples, scale=sigma)
    np.random.seed(0)
    votes, seconds = timed(art.predict, pixels.cpu().numpy(), batch_size=batch, is_abstain=False)

    def smoothed():
        generator = torch.Generator(base.device).manual_seed(0)
        return Smoothed(fast, sigma=sigma, samples=samples, batch=batch, generator=generator)

    ours, our_seconds = timed(lambda: smoothed().labels(pixels)[0].cpu().numpy())
    full = smoothed().log_probabilities(pixels)[0].argmax(1).cpu().numpy()
    return {
        "work": f"smoothed labels, {len(labels)} images, {samples} samples",
        "against": "ART randomized smoothing",
        "baseline_seconds": seconds,
        "our_seconds": our_seconds,
        "quality": f"{np.mean(ours == full):.0%} the same as the full average; "
        f"accuracy {np.mean(ours == labels):.1%}, theirs {np.mean(votes.argmax(1) == labels):.1%}",
    }
