"""The linear head that passes through given boundary points.

A point `x` between classes i and j says that `(w_i - w_j) · x + b_i - b_j = 0`. The points themselves have
errors, so the equations are solved by total least squares, with a prior that favours sums of the candidates.
"""

from collections.abc import Callable
from typing import NamedTuple

from doubledip.attacks.steal_search import Boundary
from doubledip.lazy import Tensor, functional, torch

#: The prior's variance outside the candidates' span, as a share of its mean variance.
OUTSIDE = 0.01
#: Rounds of inverse iteration, and the most conjugate-gradient steps in each.
ROUNDS, STEPS = 3, 300


class StolenHead(NamedTuple):
    """Labels fix a head only up to a common factor, and up to what all its classes share."""

    weight: Tensor  # [C, D]
    bias: Tensor
    #: [D, D]: `weight @ whitening` has errors of about one size in every direction.
    whitening: Tensor


def fit_head(boundary: Boundary, candidates: Tensor) -> StolenHead:
    """`candidates` are the records' features [N, D] in float64. Every class must have a boundary point."""
    centre = candidates.mean(0)
    centred = candidates - centre
    # In this basis the prior is the same in every direction. A last coordinate is added for the bias.
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    basis = axes * (variances + OUTSIDE * variances.mean()).sqrt()
    basis = basis / (centred @ basis).square().sum(1).mean().sqrt()
    size = boundary.errors.double().norm(dim=1, keepdim=True) + 1e-9 * centred.std()
    trust = size.median() / size.clamp(min=size.quantile(0.2))
    points = trust * functional.pad((boundary.features - centre) @ basis, (0, 1), value=1)
    errors, across = (
        trust * functional.pad(each.double() @ basis, (0, 1)) for each in (boundary.errors, boundary.across)
    )
    # [M, C]: 1 for the class on one side of each point, and -1 for the class on the other.
    sides = -functional.one_hot(boundary.classes).diff(dim=1)[:, 0].double()

    def misfit(head: Tensor, rows: Tensor) -> Tensor:
        return (rows @ head.T * sides).sum(1)

    def slope(head: Tensor, rows: Tensor) -> Tensor:
        """The gradient of half the squared misfit."""
        return (sides.T * misfit(head, rows)) @ rows

    eye = torch.eye(points.shape[1]).to(points)
    grams = torch.stack([points[side != 0].T @ points[side != 0] for side in sides.T])
    least_ridge = 1e-14 * float(points.square().sum())
    # The start says which side of each line is which class, and so gives the head its sign.
    wanted, ridge = sides.T @ across, float(errors.square().sum(1).mean()) + least_ridge
    for _ in range(ROUNDS):
        head = _solve(lambda each: slope(each, points), ridge, torch.linalg.inv(grams + ridge * eye), wanted)
        head = head / head.square().mean().sqrt().clamp(min=1e-300)
        wanted, ridge = slope(head, errors), float(misfit(head, errors).square().mean()) + least_ridge
    weight = head[:, :-1] @ basis.T

    # The precision of the weights, whatever the bias is.
    precision = grams.mean(0) + ridge * eye
    precision = precision[:-1, :-1] - precision[:-1, -1:] @ precision[-1:, :-1] / precision[-1, -1]
    # Boundary points say nothing of the common factor, but an error in it does no harm either.
    logits = centred @ weight.T
    along = (centred @ basis).T @ logits
    precision += (
        2 * len(points) / len(head) / len(centred) * along @ along.T / (logits.square().sum() + 1e-300)
    )
    whitening = torch.linalg.solve(basis.T, torch.linalg.cholesky(precision))
    return StolenHead(weight, head[:, -1] - weight @ centre, whitening)


def _solve(times: Callable[[Tensor], Tensor], ridge: float, inverses: Tensor, wanted: Tensor) -> Tensor:
    """The head for which `times(head) + ridge * head` is `wanted`, by conjugate gradients.

    `inverses` solve each class's equations as if the other classes were fixed, which speeds it up.
    """

    def precondition(residual: Tensor) -> Tensor:
        alone = (inverses @ (residual - residual.mean(0))[..., None])[..., 0]
        return alone - alone.mean(0)

    head, residual, direction = torch.zeros_like(wanted), wanted, precondition(wanted)
    error = first_error = (residual * direction).sum()
    for _ in range(STEPS):
        if error <= 1e-10 * first_error:
            break
        product = times(direction) + ridge * direction
        length = error / (direction * product).sum()
        head, residual = head + length * direction, residual - length * product
        guess = precondition(residual)
        error, previous = (residual * guess).sum(), error
        direction = guess + error / previous * direction
    return head
