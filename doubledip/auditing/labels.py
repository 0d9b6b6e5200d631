"""Matching the data's classes to the model's outputs, and the signs that they do not match."""

import sys
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from doubledip.data import Catalog
from doubledip.errors import InputError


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


def best_accuracy(names: np.ndarray, ways: dict[str, dict[str, int]], predicted: np.ndarray) -> float:
    """The share of predictions that are right, as class names or under the kindest of these numberings."""
    readings = [names.tolist(), *([way.get(name) for name in names] for way in ways.values())]
    return max(np.mean([a == b for a, b in zip(each, predicted.tolist(), strict=True)]) for each in readings)


def misnumbered(labels: np.ndarray, predicted: np.ndarray, member: np.ndarray) -> str | None:
    for side, flag in ((member, "--members"), (~member, "--nonmembers")):
        right, best = (labels == predicted)[side].mean(), _renumbered_accuracy(labels[side], predicted[side])
        if best is not None:
            return (
                f"{flag}: the model is right on {right:.0%}, but would be on {best:.0%} with the classes in "
                "another order, so the labels are numbered differently; correct them, or give the "
                "model's order with --set classes=[a,b,...]"
            )
    return None


def near_chance(labels: np.ndarray, predicted: np.ndarray) -> str | None:
    """Both arrays are the members'."""
    confusion = _confusion(labels, predicted) / len(labels)
    right, chance = confusion.trace(), confusion.sum(0) @ confusion.sum(1)
    if right > chance + max(0.1 * (1 - chance), 2 * np.sqrt(chance * (1 - chance) / len(labels))):
        return None
    return (
        f"--members: the model is right on {right:.0%} of its own training images, near chance "
        f"({chance:.0%}); check its weights, its preprocessing and its label order"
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
