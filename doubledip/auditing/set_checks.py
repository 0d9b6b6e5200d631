"""Signs that the sets are not members and non-members from one source. A check returns its complaint."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import OneHotEncoder, scale

from doubledip.auditing.separation import auc_gain, normal_scores
from doubledip.data import Dataset, copies_between, groups_between
from doubledip.data.source import counted, some
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor
from doubledip.pipeline.split import Split

#: In standard errors. Scores from cross-validation vary more than DeLong's error says, so that bar is high.
APART_ERRORS, SWAPPED_ERRORS = 4.0, 2.5
#: The least gain in AUC, as a share, that is worth a complaint.
LEAST_APART, LEAST_SWAPPED = 0.05, 0.01
FOLDS = 10


def refuse_overlap(members: Dataset, nonmembers: Dataset) -> None:
    first, second = (each.catalog.digests.view("V16").ravel() for each in (members, nonmembers))
    _, left, right = np.intersect1d(first, second, return_indices=True)
    if len(left):
        raise InputError(
            f"--members and --nonmembers overlap in {counted(len(left), 'image')}, which hides leakage; "
            "remove them from the non-members:" + _pairs(members, nonmembers, left, right)
        )


def shared_groups(members: Dataset, nonmembers: Dataset) -> str | None:
    if not (shared := groups_between(members.catalog, nonmembers.catalog)):
        return None
    return (
        f"--members and --nonmembers share {counted(len(shared), 'group')}, such as patients, which hides "
        "what the model reveals about them; remove their images from the non-members:" + some(shared)
    )


def shared_copies(members: Dataset, nonmembers: Dataset) -> str | None:
    if not len(pairs := copies_between(members, nonmembers)):
        return None
    return (
        f"--nonmembers has near-copies of members in {counted(len(pairs), 'image')}, which hides leakage; "
        "remove them from the non-members:" + _pairs(members, nonmembers, *pairs.T)
    )


def _pairs(members: Dataset, nonmembers: Dataset, left: np.ndarray, right: np.ndarray) -> str:
    return some([f"{a} = {b}" for a, b in zip(members.names(left), nonmembers.names(right), strict=True)])


def told_apart(split: Split) -> str | None:
    """Whether an attack that never sees the model succeeds, from plain statistics of each image."""
    groups = np.arange(len(split.member)) if split.groups is None else split.groups
    if min(len(np.unique(groups[side])) for side in (split.member, ~split.member)) < FOLDS:
        return None
    batches = np.array_split(split.images, len(split.images) // 64 + 1)
    statistics = np.concatenate([_statistics(to_tensor(batch, "cpu")) for batch in batches])
    clues = {
        "their brightness, contrast or sharpness": scale(np.apply_along_axis(normal_scores, 0, statistics)),
        "the shares of their classes": 2 * OneHotEncoder().fit_transform(split.labels[:, None]).toarray(),
    }
    for clue, features in clues.items():
        # Without an intercept, a fold's scores do not depend on how many members it happens to hold.
        blind = LogisticRegression(C=0.02, class_weight="balanced", fit_intercept=False)
        centred = features - (features[split.member].mean(0) + features[~split.member].mean(0)) / 2
        scores = cross_val_predict(
            blind, centred, split.member, groups=groups, cv=GroupKFold(FOLDS), method="decision_function"
        )
        gain = auc_gain(scores, split.member, split.groups)
        if gain.exceeds(LEAST_APART, APART_ERRORS):
            return (
                f"the two sets can be told apart without the model, by {clue} "
                f"(AUC {50 + 100 * gain.value:.0f}), so the ASR may be too high or too low; "
                "take the non-members from the members' source, at random"
            )
    return None


def _statistics(images: torch.Tensor) -> np.ndarray:
    """[N, 24]: colour, contrast, range, detail at three scales, and the brightness of nine regions."""
    grey = images.mean(1, keepdim=True)
    parts = [images.mean((2, 3)), images.std((2, 3), correction=0), images.std(1).mean((1, 2))]
    parts += [grey.amin((2, 3)), grey.amax((2, 3)), torch.nn.functional.adaptive_avg_pool2d(grey, 3)]
    parts += [(grey - grey.roll(step, axis)).abs().mean((2, 3)) for step in (1, 2, 4) for axis in (2, 3)]
    return torch.cat([part.reshape(len(images), -1) for part in parts], 1).numpy()


def swapped(split: Split, margins: np.ndarray) -> str | None:
    """`margins` are how far the model puts each record's own class ahead of the others."""
    if not auc_gain(-margins, split.member, split.groups).exceeds(LEAST_SWAPPED, SWAPPED_ERRORS):
        return None
    inside, outside = ((margins[side] > 0).mean() for side in (split.member, ~split.member))
    return (
        f"the model is surer of the non-members (right on {outside:.0%}) than of the members ({inside:.0%}), "
        "so the two sets look swapped; --members must be the images that it was trained on"
    )
