"""What the distance attacks share: finding the decision boundary from labels, and scoring the distance."""

import math

from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.lazy import Tensor, torch
from doubledip.models.pixels import to_tensor

#: The most label queries that one search along a line takes, before voting.
LINE_QUERIES = 16
#: Images tried before a record is given up as unflipped.
START_TRIES = 128


def per_image(values: Tensor) -> Tensor:
    return values[..., None, None, None]


def norm(images: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(images, order, dim=(-3, -2, -1))


def unit(images: Tensor) -> Tensor:
    return images / per_image(norm(images).clamp(min=1e-20))


def correct_rows(chunk: Chunk[LabelOracle]) -> Tensor:
    """The records worth attacking: the others are already on the far side of the boundary."""
    return chunk.rows[~chunk.target.flipped(chunk.images, chunk.rows)]


def distances(chunk: Chunk[LabelOracle], rows: Tensor, found: Tensor, order: float) -> dict[str, Tensor]:
    """Records outside `rows` score 0; where `found` is infinite, as far as two images can be apart."""
    score = torch.zeros_like(chunk.labels, dtype=found.dtype).index_put((rows,), found)
    farthest = chunk.images[0].numel() ** (1 / order)
    return {"score": score.clamp(max=farthest), "unflipped": score.isinf()}


def find_starts(chunk: Chunk[LabelOracle], rows: Tensor) -> tuple[Tensor, Tensor]:
    """A mislabelled image for each record, and whether there is one: the nearest spare image, or noise."""
    images = chunk.images[rows]
    apart = images.new_empty(len(rows), len(chunk.starts))
    for first in range(0, len(chunk.starts), 32):
        spare = to_tensor(chunk.starts[first : first + 32], images.device)
        apart[:, first : first + 32] = torch.cdist(images.flatten(1), spare.flatten(1))
    nearest = apart.argsort(dim=1, stable=True).cpu().numpy()
    starts, found = images.clone(), torch.zeros_like(rows, dtype=torch.bool)
    for attempt in range(START_TRIES):
        (todo,) = (~found & chunk.target.can_ask(rows)).nonzero(as_tuple=True)
        if not len(todo):
            break
        rank = attempt - attempt // 4
        if attempt % 4 < 3 and rank < len(chunk.starts):
            starts[todo] = to_tensor(chunk.starts[nearest[todo.cpu().numpy(), rank]], images.device)
        else:
            colour = 0.5 + 0.4 * chunk.randn(len(todo), images.shape[1], 1, 1)
            starts[todo] = (colour + 0.3 * chunk.randn(len(todo), *images.shape[1:])).clamp(0, 1)
        found[todo] = chunk.target.flipped(starts[todo], rows[todo])
    return starts, found


def search_line(
    chunk: Chunk[LabelOracle],
    rows: Tensor,
    change: Tensor,
    *,
    flips: bool,
    stride: float,
    tolerance: float,
    steps: int = LINE_QUERIES,
) -> tuple[Tensor, Tensor]:
    """The smallest multiple of `change` that flips each record's label, and whether any did.

    It walks from 1 in strides that start at a factor of 1 + `stride` and grow, then bisects down to a
    relative `tolerance`. `flips` says that `change` itself is known to flip the label.
    """
    images = chunk.images[rows]
    low = images.new_zeros(len(rows))
    high = torch.full_like(low, 1 if flips else math.inf)
    for step in range(steps):
        (todo,) = ((high > low * (1 + tolerance)) & chunk.target.can_ask(rows)).nonzero(as_tuple=True)
        if not len(todo):
            break
        factor = min(1 + stride * 2**step, 4)
        scale = torch.where(
            high.isinf(), low * factor, torch.where(low == 0, high / factor, (low * high).sqrt())
        )
        scale = (scale if flips or step else torch.ones_like(scale))[todo]
        flipped = chunk.target.flipped(
            (images[todo] + per_image(scale) * change[todo]).clamp(0, 1), rows[todo]
        )
        high[todo[flipped]], low[todo[~flipped]] = scale[flipped], scale[~flipped]
    found = high.isfinite()
    return (images + per_image(high.where(found, 1)) * change).clamp(0, 1) - images, found
