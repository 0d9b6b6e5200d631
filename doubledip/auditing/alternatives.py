"""Whether another usual preprocessing fits the members clearly better. The wrong one hides leakage."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from doubledip.auditing.model import AuditedModel
from doubledip.auditing.preprocessing import Preprocessing
from doubledip.auditing.separation import Average, auc_gain
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor
from doubledip.pipeline.split import Split

#: Records of each set on which every alternative is tried, and on which the best one is then judged.
TRIED_ON, JUDGED_ON = 40, 250
#: A gain in accuracy or AUC counts from this share on, if it is also so many standard errors.
LEAST_GAIN, ERRORS = 0.03, 3.5
SIDES, CHEAP_SIDE = (32, 64, 128, 224, 384), 64
#: torchvision's evaluation resizes to 256 and then crops to 224.
CROPPED_SHARE = 224 / 256

Change = dict[str, Any]


@dataclass(frozen=True)
class Search:
    audited: AuditedModel
    split: Split
    #: How far the model puts each of these records' own class ahead of the others, after such preprocessing.
    margins: Callable[[Preprocessing, np.ndarray], np.ndarray]
    #: Whether a better attack counts as a better fit. It does not if the sets differ anyway.
    sets_alike: bool

    def complaint(self) -> str | None:
        current, split = self.audited.preprocessing, self.split
        records = split.sample(~split.canary, JUDGED_ON)
        before, best = self.margins(current, records), current
        fit = cache(self._fit)
        # A second round finds a second mistake, such as a wrong size beside a wrong normalisation.
        for _ in range(2):
            rivals = [best, *self._alternatives(best)]
            # Of those that fit about equally well, the first is the most usual.
            rival = next(each for each in rivals if fit(each) >= max(map(fit, rivals)) - LEAST_GAIN)
            if rival == best or not self._better(found := self.margins(rival, records), before, records):
                break
            best, after = rival, found
        if best == current:
            return None
        member, groups = split.member[records], split.groups_of(records)
        right, auc = zip(
            *(
                ((m[member] > 0).mean(), 50 + 100 * auc_gain(m, member, groups).value)
                for m in (before, after)
            ),
            strict=True,
        )
        reversal = " with the channels reversed" if best.bgr != current.bgr else ""
        return (
            f"another preprocessing fits the members clearly better{reversal} (right on {right[1]:.0%} "
            f"of them, not {right[0]:.0%}; AUC {auc[1]:.0f}, not {auc[0]:.0f}); give the one that the model "
            f"was trained with, which may be: {best.as_options(current)}"
        )

    def _fit(self, preprocessing: Preprocessing) -> float:
        """Accuracy on a few members, plus how well confidence tells them from non-members."""
        records = self.split.sample(~self.split.canary, TRIED_ON)
        with suppress(InputError):  # A model may refuse a size, or overflow on large values.
            margins, member = self.margins(preprocessing, records), self.split.member[records]
            if np.isfinite(margins).all():
                auc = auc_gain(margins, member, None).value if self.sets_alike else 0
                return (margins[member] > 0).mean() + auc
        return -np.inf

    def _better(self, after: np.ndarray, before: np.ndarray, records: np.ndarray) -> bool:
        """A model can be right on all its members either way, and yet know them only as it saw them."""
        member, groups = self.split.member[records], self.split.groups_of(records)
        gained = (after > 0).astype(float) - (before > 0)
        accuracy = Average.of(gained[member], self.split.groups_of(records[member]))
        reveals = self.sets_alike and auc_gain(after, member, groups, before).exceeds(LEAST_GAIN, ERRORS)
        return accuracy.exceeds(LEAST_GAIN, ERRORS) or (reveals and accuracy.value >= 0)

    def _alternatives(self, start: Preprocessing) -> Iterator[Preprocessing]:
        normalisations, framings = list(self._normalisations()), list(self._framings(start))
        # Two mistakes together can leave the model at chance, and at small sizes every pair is cheap to try.
        small = [each for each in framings if not each["crop"] and max(each["resize"]) <= CHEAP_SIDE]
        pairs = [framing | each for framing in small for each in normalisations if each["scale"] == 1]
        for change in (*normalisations, *framings, *pairs, {"bgr": not start.bgr}):
            if self.audited.grey:
                change = {
                    name: np.mean(v).round(3) if name in ("mean", "std") else v for name, v in change.items()
                }
            yield Preprocessing(**start.model_dump() | change)

    def _normalisations(self) -> Iterator[Change]:
        members = self.split.images[self.split.member][:JUDGED_ON]
        pixels = to_tensor(members, "cpu").transpose(0, 1).flatten(1).numpy()
        mean, std = np.array(IMAGENET_DEFAULT_MEAN), np.array(IMAGENET_DEFAULT_STD)
        pairs: list[tuple[Any, Any]] = [
            (0, 1),
            (mean, std),
            (0.5, 0.5),
            (pixels.mean(1), pixels.std(1) + 1e-4),
        ]
        if not self.audited.bare:
            # These undo ImageNet's normalisation inside the model, and the second puts another in its place.
            pairs += [(-mean / std, 1 / std), (0.5 - 0.5 * mean / std, 0.5 / std)]
        for pair in pairs:
            rounded = (np.asarray(each, float).round(3).tolist() for each in pair)
            yield dict(zip(("mean", "std"), rounded, strict=True), scale=1)
        yield {"scale": 255, "mean": 0, "std": 1}
        # Caffe's, which Keras's VGG and ResNet use too.
        yield {"scale": 255, "mean": [103.9, 116.8, 123.7], "std": 1, "bgr": True}

    def _framings(self, start: Preprocessing) -> Iterator[Change]:
        if (shape := start.shape) and shape[0] == shape[1]:
            yield {"resize": round(shape[0] / CROPPED_SHARE), "crop": shape[0]}
            yield {"resize": shape, "crop": None}
        if self.audited.bare:
            for side in sorted({*SIDES, max(self.split.images.shape[1:3])}):
                yield {"resize": (side, side), "crop": None}
