"""The L2 distance to the decision boundary from labels alone, by HopSkipJump (Chen et al. 2020).

HopSkipJump probes around a boundary point, steps along the signed sum of the probes, and bisects back to
the boundary. Here the three are interleaved, so that no query goes to bisection: each answer turns the
perturbation towards or away from its probe, and shortens it if the label flipped or lengthens it if not.
Where the backbone is public, the walk starts from the best that an imitation of the target transfers to it,
and probes in the directions that move the backbone's features.
It may explore in bfloat16, but each distance that it reports is to an image that the exact model mislabels.
"""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from doubledip.attacks.base import GRADIENT_COST, Attack
from doubledip.attacks.boundary import (
    correct_rows,
    distances,
    find_starts,
    norm,
    per_image,
    search_line,
    unit,
)
from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.attacks.subspace import REFRESH, FeatureDirections, Subspace
from doubledip.lazy import Tensor, functional, torch

#: Probes of one record that are sent together.
GROUP = 2
#: As shares of the distance so far: a probe's length, and how far its answer turns and resizes the change.
REACH = 0.45
TURN = 0.2
RESIZE = 0.06
#: The last two shrink with the square root of the number of probes, once there have been about this many.
SETTLING = 55
#: They shrink faster still after this many probes per dimension, when only fine turns are left.
LATE = 1.5
#: The share of probes that should flip the label. Below a half, the walk stays nearer the record.
FLIP_RATE = 0.35
#: The gradients of a surrogate that are taken for each record.
GUIDED_STEPS = 10
#: A surrogate's steps begin at this share of the distance to the start, then turn and resize it.
GUIDED_RADIUS = 0.06
GUIDED_TURNS = np.linspace(0.7, 0.25, GUIDED_STEPS).tolist()
GUIDED_RESIZES = np.geomspace(0.6, 0.08, GUIDED_STEPS).tolist()


class Hsj(Attack):
    """Asks for many labels to find how little an image must change to get another one."""

    shorthand = "queries"
    version = 2
    is_distance = True
    explores_roughly = True

    queries: int = Field(1000, ge=10, le=10_000_000)
    #: `guided` follows the public backbone's gradients. `published` probes with white noise.
    sampling: Literal["guided", "subspace", "published"] = "guided"

    @property
    def wants_surrogate(self) -> bool:
        return self.sampling == "guided"

    @property
    def budget(self) -> int:
        return self.queries

    @property
    def cost(self) -> float:
        return 0.85 * self.queries  # misclassified records cost one query

    @property
    def guide_cost(self) -> float:
        return 0.85 * GRADIENT_COST * (GUIDED_STEPS + self.queries / REFRESH) * self.wants_surrogate

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        rows = correct_rows(chunk)
        starts, started = find_starts(chunk, rows)
        found = chunk.images.new_full(rows.shape, math.inf)
        if started.any():
            rows_left, first = rows[started], (starts - chunk.images[rows])[started]
            subspace = Subspace(chunk, white=self.sampling == "published")
            rough = replace(chunk, target=chunk.target.roughly())
            change, _ = search_line(rough, rows_left, first, flips=True, stride=1, tolerance=0.3)
            if chunk.surrogate:
                change = _follow_surrogate(rough, rows_left, change)
            change = _try_shortcuts(rough, rows_left, change, subspace)
            shortest, last = _walk(rough, rows_left, change, subspace)
            if rough.target is not chunk.target:
                shortest = torch.where(per_image(_flips(chunk, rows_left, shortest)), shortest, first)
            last, flipped = search_line(chunk, rows_left, last, flips=False, stride=0.06, tolerance=0.002)
            found[started] = norm(shortest).minimum(norm(last).where(flipped, math.inf))
        return distances(chunk, rows, found, 2)


def _follow_surrogate(chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor) -> Tensor:
    """Swap each change for any shorter one that the surrogate's gradients turn and the labels resize."""
    assert chunk.surrogate is not None
    images, oracle = chunk.images[rows], chunk.target
    heading, trend, radius = torch.zeros_like(images), torch.zeros_like(images), GUIDED_RADIUS * norm(change)
    for turn, resize in zip(GUIDED_TURNS, GUIDED_RESIZES, strict=True):
        (todo,) = oracle.can_ask(rows, 1 + _closing(oracle)).nonzero(as_tuple=True)
        if not len(todo):
            break
        origin, length = images[todo], per_image(radius[todo])
        _, gradient = chunk.surrogate.margin((origin + 0.8 * length * heading[todo]).clamp(0, 1), rows[todo])
        trend[todo] = trend[todo] / 2 + unit(gradient)
        heading[todo] = unit(heading[todo] - turn * unit(trend[todo]))
        tried = (origin + length * heading[todo]).clamp(0, 1) - origin
        flipped = oracle.flipped(origin + tried, rows[todo])
        shorter = flipped & (norm(tried) < norm(change[todo]))
        change[todo[shorter]] = tried[shorter]
        radius[todo] *= torch.exp(resize * (1 - 2 * flipped.float()))
    return change


def _try_shortcuts(chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor, subspace: Subspace) -> Tensor:
    """Swap each change for a shorter blur, shift, fade or noise, if one of those flips the label too."""
    images = chunk.images[rows]
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    shortcuts = (
        *subspace.draw(2, torch.ones_like(images), progress=0),
        functional.avg_pool2d(padded, 3, 1) - images,
        padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
        padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
        images.mean(1, keepdim=True) - images,
    )
    for direction in (sign * unit(shortcut) for shortcut in shortcuts for sign in (1, -1)):
        todo = torch.arange(len(rows), device=rows.device)
        for _ in range(4):
            todo = todo[chunk.target.can_ask(rows[todo], 1 + _closing(chunk.target))]
            if not len(todo):
                break
            moved = (images[todo] + per_image(0.7 * norm(change[todo])) * direction[todo]).clamp(0, 1)
            flipped = chunk.target.flipped(moved, rows[todo])
            todo = todo[flipped]
            change[todo] = moved[flipped] - images[todo]
    return change


def _walk(
    chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor, subspace: Subspace
) -> tuple[Tensor, Tensor]:
    """Follow the boundary while the budget lasts: the shortest change seen to flip, and the last one."""
    oracle, images, shortest = chunk.target, chunk.images[rows], change.clone()
    along, radius = unit(change), 0.85 * norm(change)
    features = FeatureDirections(chunk, len(rows)) if chunk.feature_gradients else None
    # A shorter probe would move a smoothed model's answer less than its own noise does.
    least_reach = oracle.jitter * math.sqrt(subspace.dimensions)
    left = oracle.budget - oracle.queries[rows] - _closing(oracle) * oracle.votes
    for probed in range(0, int(left.max()) - GROUP + 1, GROUP):
        (todo,) = (left >= probed + GROUP).nonzero(as_tuple=True)
        origin, heading, length = images[todo], along[todo], radius[todo]
        noise = subspace.draw(GROUP, heading, progress=probed)
        if features:
            points = (origin + per_image(length) * heading).clamp(0, 1)
            noise = features.added_to(noise, points, todo, progress=probed)
        sideways = unit(noise - per_image((noise * heading).sum((-3, -2, -1))) * heading)
        reach = (REACH * length).clamp(min=least_reach)
        probes = (origin + per_image(length) * heading + per_image(reach) * sideways).clamp(0, 1)
        correct = oracle.correct(probes.flatten(0, 1), rows[todo].repeat(GROUP)).view(GROUP, -1)
        steps = (
            2
            * (1 - FLIP_RATE - correct.float())
            / math.sqrt((1 + probed / SETTLING) * (1 + probed / (LATE * subspace.dimensions)))
        )
        along[todo] = unit(heading + TURN * (per_image(steps) * sideways).sum(0))
        radius[todo] = (length * torch.exp(-RESIZE * steps.sum(0))).minimum(2 * norm(shortest[todo]))
        if not oracle.jitter:  # one answer of a smoothed model proves nothing
            for tried, kept in zip(probes - origin, correct, strict=True):
                shorter = ~kept & (norm(tried) < norm(shortest[todo]))
                shortest[todo] = torch.where(per_image(shorter), tried, shortest[todo])
    return shortest, per_image(radius) * along


def _flips(chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor) -> Tensor:
    """Whether each change flips its record's label; False where no query is left to tell."""
    flipped = chunk.target.can_ask(rows)
    if len(asked := flipped.nonzero()[:, 0]):
        flipped[asked] = chunk.target.flipped(chunk.images[rows[asked]] + change[asked], rows[asked])
    return flipped


def _closing(oracle: LabelOracle) -> int:
    """Steps kept for the last search along the line."""
    return min(6, oracle.budget // 8)
