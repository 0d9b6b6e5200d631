"""How alike two images are in their fine detail, whatever their size, brightness, shift or mirroring.

Scans of one organ share their outline, so the outline is filtered out. What remains is texture, which
only copies share.
"""

from dataclasses import dataclass

import numpy as np

#: Images are compared as grey squares of this side.
SIDE = 32
#: Smaller images hold too little detail to tell a copy from a look-alike.
SMALLEST_SIDE = 16
#: In thumbnail pixels, so up to about a sixth of the image.
LARGEST_SHIFT = 5
#: Two images whose best overlay correlates less than this are not examined further.
LEAST_CORRELATION = 0.45

_PLACES = np.arange(SIDE)
_SHIFTS = np.arange(-LARGEST_SHIFT, LARGEST_SHIFT + 1)


def thumbnail(image: np.ndarray) -> np.ndarray:
    """An [H, W, C] image as uint8 [SIDE, SIDE], stretched to full contrast; all zeros if it is too small."""
    if min(image.shape[:2]) < SMALLEST_SIDE:
        return np.zeros((SIDE, SIDE), np.uint8)

    from PIL.Image import Resampling, fromarray

    if image.dtype == np.uint8:
        whole = fromarray(image if image.shape[2] == 3 else image[..., 0])
    else:
        whole = fromarray(image.mean(axis=2, dtype=np.float32))
    # Averaging blocks of pixels first is far quicker for a large image, and gives the same thumbnail.
    grey = whole.reduce(max(1, min(whole.size) // (8 * SIDE))).convert("F")
    small = np.asarray(grey.resize((SIDE, SIDE), Resampling.BICUBIC))
    small = small - small.min()
    return np.rint(small * (255 / max(small.max(), 1e-3))).astype(np.uint8)


@dataclass(frozen=True)
class Descriptor:
    """A vector for each image that shifting and mirroring hardly change: the strength of each frequency."""

    #: How many of the lowest frequencies are used along each axis.
    frequencies: int
    #: The radius within which contrast is evened out.
    radius: float
    #: The image fades out over this many pixels towards its edges.
    fade: int

    def __call__(self, thumbnails: np.ndarray) -> np.ndarray:
        from scipy.fft import rfft2

        count = self.frequencies
        strength = np.abs(rfft2(_texture(thumbnails, self.radius, self.fade)))[..., :count]
        # Mirroring swaps each rising diagonal wave with its falling twin.
        rising, falling = strength[:, :count], strength[:, -np.arange(count)]
        frequency = np.hypot(*np.indices((count, count)))
        kept = frequency < count
        total, gap = (rising + falling)[:, kept], np.abs(rising - falling)[:, kept]
        # Blurring weakens all waves of one frequency alike, so each is measured against the others.
        alike = np.exp(-0.5 * (frequency[kept, None] - frequency[kept]) ** 2).astype(np.float32)
        usual = total @ (alike / alike.sum(axis=0)) + 1e-3
        return np.concatenate([total / usual, gap / usual], axis=1)


#: The first withstands blurring and strong compression, and the second large shifts with padding.
DESCRIPTORS = (Descriptor(frequencies=9, radius=2, fade=8), Descriptor(frequencies=12, radius=1, fade=11))


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails, the share of detail that the best overlay leaves unexplained, from 0 to 1."""
    second, down, right, correlation = _best_overlay(first, second)
    result = np.ones(len(first), np.float32)
    close = np.flatnonzero(correlation >= LEAST_CORRELATION)
    if close.size:
        result[close] = _unexplained(first[close], second[close], down[close], right[close])
    return result


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _blur(images: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((_PLACES[:, None] - _PLACES) / sigma) ** 2)
    weights[weights < 1e-4] = 0
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights @ images.astype(np.float32, copy=False) @ weights.T


def _detail(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The masked part without its finest grain, which JPEG and resizing change, and without its outline."""
    fine, coarse = (_blur(images * mask, sigma) / (_blur(mask, sigma) + 1e-6) for sigma in (0.7, 1.2))
    return fine - coarse


def _contrast(detail: np.ndarray, radius: float = 1.5) -> np.ndarray:
    return np.sqrt(_blur(detail**2, radius) + 2)


def _texture(thumbnails: np.ndarray, radius: float, fade: int) -> np.ndarray:
    """Detail in which faint texture counts as much as a strong edge, such as that of a frame."""
    detail = _detail(thumbnails, np.ones((SIDE, SIDE), np.float32))
    from_edge = np.minimum(_PLACES, _PLACES[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(from_edge / fade, 1), dtype=np.float32) ** 2
    return detail / _contrast(detail, radius) * np.outer(window, window)


def _best_overlay(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mirroring of `second` and the shift that fit `first` best, and their correlation."""
    from scipy.fft import irfft2, rfft2

    def mirrorings(images: np.ndarray) -> np.ndarray:
        return np.stack([images, images[:, :, ::-1], images[:, ::-1], images[:, ::-1, ::-1]], axis=1)

    count = len(first)
    fixed, moved = (
        unit(_texture(each, radius=1.5, fade=8).reshape(count, -1)).reshape(each.shape)
        for each in (first, second)
    )
    correlation = irfft2(rfft2(fixed)[:, None] * rfft2(mirrorings(moved)).conj())
    correlation = correlation[:, :, _SHIFTS[:, None], _SHIFTS]
    best = correlation.reshape(count, -1).argmax(axis=1)
    mirror, down, right = np.unravel_index(best, correlation.shape[1:])
    pairs = np.arange(count)
    peak = correlation[pairs, mirror, down, right]
    return mirrorings(second)[pairs, mirror], _SHIFTS[down], _SHIFTS[right], peak


def _unexplained(first: np.ndarray, second: np.ndarray, down: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Fit `first` by least squares where the two overlap, and give the share of its variance that is left."""

    def inside(places: np.ndarray) -> np.ndarray:
        # The outermost pixels are left out, because resizing blends padding into them.
        return (np.minimum(places, _PLACES) >= 1) & (np.maximum(places, _PLACES) < SIDE - 1)

    count = len(first)
    rows, columns = _PLACES - down[:, None], _PLACES - right[:, None]
    second = second[np.arange(count)[:, None, None], rows[:, :, None] % SIDE, columns[:, None] % SIDE]
    overlap = (inside(rows)[:, :, None] & inside(columns)[:, None]).astype(np.float32)
    first, second = _detail(first, overlap), _detail(second, overlap)
    weights = overlap / np.maximum(_contrast(first), _contrast(second))
    # These terms absorb a shift by part of a pixel, a slight zoom, and blurring.
    slope_y, slope_x = np.gradient(second, axis=(1, 2))
    centred = (_PLACES / SIDE - 0.5).astype(np.float32)
    terms = [second, slope_y, slope_x, slope_y * centred[:, None], slope_x * centred, _blur(second, 1), first]
    weighted = (np.stack(terms, axis=1) * weights[:, None]).reshape(count, len(terms), -1)
    products = (weighted @ weighted.transpose(0, 2, 1)).astype(np.float64) + 1e-3 * np.eye(len(terms))
    with_first = products[:, :-1, -1:]
    explained = (with_first * np.linalg.solve(products[:, :-1, :-1], with_first)).sum(axis=(1, 2))
    return 1 - explained / products[:, -1, -1]
