"""The L2 distance to the decision boundary from labels alone, by HopSkipJump (Chen et al. 2020).

Each round probes around a boundary point to estimate the boundary's normal, then moves to a nearer
boundary point. The move follows a semicircle (as in Reza et al. 2023), which finds the step size and
returns to the boundary in one search.
"""

import math

import torch
from torch import Tensor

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
from doubledip.attacks.registry import Hsj
from doubledip.attacks.subspace import Subspace

#: Probes in the first round; later rounds grow with the square root of their number.
FIRST_PROBES = 16
#: Probes of one record that are sent together.
GROUP = 4
#: The probes' length, as a share of the distance so far.
REACH = 0.3
#: How far one answer moves the probes' centre, as a share of the distance so far.
STAIR = 0.005
ARC_STEPS = 3
MOMENTUM = 0.0
LOG = None


def measure(attack: Hsj, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
    rows = correct_rows(chunk)
    starts, started = find_starts(chunk, rows)
    found = chunk.images.new_full(rows.shape, math.inf)
    if started.any():
        change = (starts - chunk.images[rows])[started]
        found[started] = norm(_approach(attack, chunk, rows[started], change))
    return distances(chunk, rows, found, 2)


def _approach(attack: Hsj, chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor) -> Tensor:
    """Shrink changes that flip the labels, for as long as each record's budget lasts."""
    oracle = chunk.target
    subspace = Subspace(*change.shape[2:], change.device) if attack.sampling == "subspace" else None
    closing = 3
    change, _ = search_line(chunk, rows, change, flips=True, stride=1, tolerance=0.05)
    slope = torch.ones_like(norm(change))
    trend = torch.zeros_like(change)
    for round_ in range(1, attack.queries):
        left = oracle.budget - oracle.queries[rows] - (ARC_STEPS + closing) * oracle.votes
        (todo,) = (left >= GROUP).nonzero(as_tuple=True)
        if not len(todo):
            break
        groups = round(FIRST_PROBES * math.sqrt(round_) / GROUP)
        allowed = left[todo] // GROUP
        allowed = allowed.where(allowed < 1.5 * groups + 1, groups)
        normal = _estimate_normal(chunk, rows[todo], change[todo], allowed, subspace)
        trend[todo] = MOMENTUM * trend[todo] + normal
        change[todo], slope[todo] = _search_arc(chunk, rows[todo], change[todo], trend[todo], slope[todo])
        if LOG:
            LOG(oracle.queries[rows], norm(change), slope)
    return search_line(chunk, rows, change, flips=True, stride=0.02, tolerance=0.002)[0]


def _estimate_normal(
    chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor, groups: Tensor, subspace: Subspace | None
) -> Tensor:
    """The sum of random directions around a boundary point, each signed by whether it flips the label."""
    images, along, reach = chunk.images[rows], unit(change), REACH * norm(change)
    normal, centre = torch.zeros_like(change), torch.ones_like(reach)
    for group in range(int(groups.max())):
        (todo,) = (groups > group).nonzero(as_tuple=True)
        noise = chunk.randn(GROUP, len(todo), *(subspace.shape if subspace else change.shape[1:]))
        directions = unit(_across(subspace(noise) if subspace else noise, along[todo]))
        probes = images[todo] + per_image(centre[todo]) * change[todo] + per_image(reach[todo]) * directions
        correct = chunk.target.correct(probes.clamp(0, 1).flatten(0, 1), rows[todo].repeat(GROUP))
        signs = 1 - 2 * correct.view(GROUP, -1).float()
        normal[todo] += (per_image(signs) * directions).sum(0)
        # Answers say most when half of them flip, so the centre drifts to where they do.
        centre[todo] *= torch.exp(-STAIR * signs.sum(0))
    if LOG:
        LOG(None, centre, (centre.log() / STAIR / groups / GROUP))
    return normal


def _search_arc(
    chunk: Chunk[LabelOracle], rows: Tensor, change: Tensor, normal: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor]:
    """Turn `change` towards `normal` along the semicircle between it and the record, while the label flips.

    A flat boundary crosses that semicircle at its nearest point in the plane (Thales's theorem).
    `slope` is the tangent of the first turn to try; the one for the next round is returned with the change.
    """
    images = chunk.images[rows]
    sideways = per_image(norm(change)) * unit(_across(normal, unit(change)))
    best, low, high = change.clone(), torch.zeros_like(slope), torch.full_like(slope, math.inf)
    for _ in range(ARC_STEPS):
        turned = (images + (change + per_image(slope) * sideways) / per_image(1 + slope**2)).clamp(0, 1)
        flipped = chunk.target.flipped(turned, rows)
        best[flipped] = (turned - images)[flipped]
        low, high = slope.where(flipped, low), high.where(flipped, slope)
        slope = torch.where(high.isinf(), 1.5 * low, (low + high) / 2)
    return best, (0.8 * slope).clamp(0.02, 4)


def _across(vectors: Tensor, along: Tensor) -> Tensor:
    """The part of `vectors` at right angles to the unit vectors `along`."""
    return vectors - per_image((vectors * along).sum((-3, -2, -1))) * along
