"""The row on `hsj`: `audit` against ART, on a model of another architecture than the public backbone's."""

import numpy as np
import plain
import torch
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import PyTorchClassifier
from timing import Comparison, timed, torch_defaults

import doubledip
from doubledip.models.pixels import to_tensor

#: A ResNet-50 whose last stage is trained. At 224 px ART would need half an hour.
MODEL, FROZEN, RESOLUTION = "resnet50.a1_in1k", 129, 64
RECORDS, ITERATIONS = 8, 10
BUDGETS = (50, 75, 100, 125, 150, 200, 250, 300, 400, 500, 700, 1000)


def hsj_row(split, device):
    """ART sets the median distance, and `audit` gets the smallest of the budgets that reaches it."""
    torch.manual_seed(0)
    np.random.seed(0)
    member, pixels = split.member, to_tensor(split.images, device)
    labels = torch.tensor(split.labels, device=device)
    model = plain.train(plain.Model(FROZEN, MODEL, RESOLUTION), pixels[member], labels[member], epochs=8)
    sets = [(split.images[side], split.labels[side]) for side in (member, ~member)]

    def ours(queries):
        attacks = [{"hsj": {"queries": queries, "records": RECORDS}}]
        found, whole = timed(doubledip.audit, model, *sets, overrides={"attacks": attacks})
        return found.records[found.records["hsj"] > 0], found.results["seconds_hsj"].item(), whole

    attacked = ours(BUDGETS[0])[0]  # The records that it draws, without the misclassified ones.
    rows = (
        attacked["record"].str.extract(r"(\d+)\D*$")[0].astype(int) + (1 - attacked["member"]) * member.sum()
    )
    images = pixels[rows.to_numpy().copy()].cpu().numpy()
    classifier = PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), images.shape[1:], 10, clip_values=(0, 1)
    )
    with torch_defaults():
        moved, their_seconds = timed(
            HopSkipJump(classifier, max_iter=ITERATIONS, verbose=False).generate, images
        )
    distances = np.linalg.norm((moved - images).reshape(len(images), -1), axis=1)
    goal = np.median(np.where(distances > 0, distances, np.inf))  # An unchanged image was not flipped.
    for queries in BUDGETS:
        found, seconds, whole = ours(queries)
        if found["hsj"].median() <= goal:
            break
    return Comparison(
        f"`hsj` in `audit`, no recipe, {len(images)} records",
        f"ART's HopSkipJump, {ITERATIONS} iterations",
        their_seconds,
        seconds,
        f"median distance {found['hsj'].median():.3f} in {queries} queries, theirs {goal:.3f}; "
        f"the whole audit, with its checks on 1,000 images, took {whole:.1f} s",
    )
