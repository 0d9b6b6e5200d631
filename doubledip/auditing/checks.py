"""The mistakes that would make an audit lie."""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from doubledip.data import Catalog, Dataset
from doubledip.data.source import some
from doubledip.errors import InputError
from doubledip.models.smoothing import Model

ANYWAY = "if that is truly so, add --set checks=false"


def refuse_overlap(members: Dataset, nonmembers: Dataset) -> None:
    first, second = (each.catalog.digests.view("V16").ravel() for each in (members, nonmembers))
    _, left, right = np.intersect1d(first, second, return_indices=True)
    if len(left):
        pairs = [f"{a} = {b}" for a, b in zip(members.names(left), nonmembers.names(right), strict=True)]
        raise InputError(
            f"--members and --nonmembers overlap in {len(left)} images, which hides leakage; "
            "remove them from the non-members:" + some(pairs)
        )


def joint_classes(members: Catalog, nonmembers: Catalog) -> list[str]:
    """The two sets are matched by the names of their classes, whatever numbers they give them."""
    classes = sorted(
        {*members.classes, *nonmembers.classes}, key=str if members.named or nonmembers.named else int
    )
    strangers = [name for name in nonmembers.classes if name not in members.classes]
    share = np.isin(np.array(nonmembers.classes)[nonmembers.labels], strangers).mean()
    # A rare class may be missing from the members by chance.
    if share > max(0.05, 10 / len(members)) or members.named != nonmembers.named:
        raise InputError(
            f"--nonmembers has classes that --members lacks ({', '.join(strangers[:5])}), so the two "
            "seem to be named or numbered differently; give both the same classes"
        )
    return classes


def numberings(classes: Sequence[str], catalogs: Sequence[Catalog]) -> dict[str, dict[str, int]]:
    """The usual ways for a training script to have numbered these classes."""
    ways = {
        f"as the {side} list them": {name: number for number, name in enumerate(catalog.declared_classes)}
        for side, catalog in zip(("members", "non-members"), catalogs, strict=True)
        if catalog.declared_classes
    }
    if all(name.isdecimal() for name in classes):
        ways["by their own numbers"] = {name: int(name) for name in classes}
        ways["from 1"] = {name: int(name) - 1 for name in classes}
    ways["in sorted order"] = {name: number for number, name in enumerate(classes)}
    ways["in alphabetical order"] = {name: number for number, name in enumerate(sorted(classes))}
    return ways


def number_labels(
    names: np.ndarray, ways: dict[str, dict[str, int]], predicted: np.ndarray, outputs: int | None
) -> np.ndarray:
    """The records' labels as the model's output numbers, by the numbering that the model agrees with most."""
    numbered = {how: np.array([way.get(name, -1) for name in names]) for how, way in ways.items()}
    usable = {
        how: each for how, each in numbered.items() if each.min() >= 0 and each.max() < (outputs or np.inf)
    }
    if not usable:
        raise InputError(
            f"the data's {len(set(names))} classes ({', '.join(sorted(set(names))[:5])}, ...) do not match "
            "the model's outputs; name each output's class, in order, with --set classes=[a,b,...]"
        )
    best = max(usable, key=lambda how: (usable[how] == predicted).mean())
    if best != next(iter(usable)):
        print(f"The model numbers the classes {best}; the labels are read so.", file=sys.stderr)
    return usable[best]


def check_labels(labels: np.ndarray, predicted: np.ndarray, member: np.ndarray) -> None:
    for side, flag in ((member, "--members"), (~member, "--nonmembers")):
        right, best = (labels == predicted)[side].mean(), _renumbered_accuracy(labels[side], predicted[side])
        if best is not None:
            raise InputError(
                f"{flag}: the model is right on {right:.0%}, but would be on {best:.0%} with the classes in "
                "another order, so the labels are numbered differently; correct them, or give the "
                f"model's order with --set classes=[a,b,...]; {ANYWAY}"
            )
    confusion = _confusion(labels[member], predicted[member]) / member.sum()
    right, chance = confusion.trace(), confusion.sum(0) @ confusion.sum(1)
    if right <= chance + max(0.1 * (1 - chance), 2 * np.sqrt(chance * (1 - chance) / member.sum())):
        raise InputError(
            f"--members: the model is right on {right:.0%} of its own training images, near chance "
            f"({chance:.0%}); check its preprocessing (it gets RGB in [0, 1]) and its label order; {ANYWAY}"
        )


def _confusion(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    seen, places = np.unique([labels, predicted], return_inverse=True)
    rows, columns = places.reshape(2, -1)
    return np.bincount(rows * len(seen) + columns, minlength=len(seen) ** 2).reshape(len(seen), -1)


def _renumbered_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float | None:
    """The accuracy under the best renumbering, if that gains more than luck could."""

    def best_hits(of: np.ndarray) -> tuple[int, int, int]:
        confusion = _confusion(of, predicted)
        rows, columns = linear_sum_assignment(confusion, maximize=True)
        hits, moved = confusion[rows, columns], rows != columns
        return hits.sum(), hits[moved].sum(), confusion.diagonal()[moved].sum()

    total, gained, lost = best_hits(labels)
    if gained - lost <= max(3 * np.sqrt(gained + lost), 0.05 * len(labels)):
        return None
    shuffle = np.random.default_rng(0).permutation
    lucky = np.array([best_hits(shuffle(labels))[0] for _ in range(50)])
    return total / len(labels) if total > lucky.mean() + 5 * lucky.std() else None


def check_steady(model: Model, sample: torch.Tensor) -> None:
    """An image's answer must depend neither on luck nor on the other images in its batch."""
    half = max(1, len(sample) // 2)
    with torch.no_grad():
        together, apart = model(sample)[0, :half].softmax(-1), model(sample[:half])[0].softmax(-1)
    if not torch.allclose(together, apart, atol=0.01):
        raise InputError(
            "the model's answer for an image changes from call to call, as in training mode; "
            f"turn off its dropout and fix its BatchNorm statistics; {ANYWAY}"
        )
