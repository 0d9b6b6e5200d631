"""Pictures as RGB at the working size and depth. Training and prediction share this one path.

Images of 8 bits are uint8. Deeper ones are uint16 and stretched so that 65,535 is white.
"""

import numpy as np
from numpy.typing import ArrayLike

from doubledip.data.decoding import without_alpha
from doubledip.data.source import LARGEST_DEFAULT_SIDE, Shape
from doubledip.errors import InputError

CHANNELS = (1, 3, 4)
DEPTHS = (8, 10, 12, 14, 16)


def empty_images(count: int, shape: Shape, bits: int | None) -> np.ndarray:
    return np.empty((count, *shape, 3), image_type(bits))


def image_type(bits: int | None) -> np.dtype:
    return np.dtype(np.uint16 if bits and bits > 8 else np.uint8)


def as_array(images: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(images)
    except ValueError as error:
        raise InputError(
            "the images differ in size; resize them to one size, or give them as files"
        ) from error


def channels_last(batch: np.ndarray) -> np.ndarray:
    """A view of the batch as [n, H, W, C]."""
    layouts = []
    if batch.ndim == 3 and batch.shape[2] not in CHANNELS:
        layouts = [batch[..., None]]
    elif batch.ndim == 4:
        layouts = [view for view in (batch, batch.transpose(0, 2, 3, 1)) if view.shape[3] in CHANNELS]
    if len(layouts) == 2:
        layouts = [view for view in layouts if view.shape[1] == view.shape[2]]
    if len(layouts) != 1 or 0 in batch.shape[1:]:
        raise InputError(
            f"an array of shape {batch.shape} is not clearly a batch of images; give [n, H, W], "
            "[n, H, W, C] or [n, C, H, W] with 1, 3 or 4 channels (for one image, image[None])"
        )
    return layouts[0]


def checked(pixels: np.ndarray) -> np.ndarray:
    """One [H, W, C] image of an array as a `Picture`'s pixels."""
    if pixels.dtype.kind not in "biuf":
        raise InputError(
            f"pixels must be numbers, not {pixels.dtype}; give one array of equally sized images"
        )
    if pixels.shape[2] == 4:
        from PIL.Image import fromarray

        return without_alpha(fromarray(_scaled(pixels, _white(pixels, None), np.dtype(np.uint8))))
    return pixels


def stored_values(pixels: np.ndarray) -> np.ndarray:
    """The pixels as uint8 where that loses nothing and otherwise as uint16, whatever type held them."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "iu":
        _check_range(pixels, 65535)
        return pixels.astype(np.uint8 if pixels.max() <= 255 else np.uint16)
    coarse = _scaled(pixels, 1, np.dtype(np.uint8))
    # Half precision moves an 8-bit level by up to a sixteenth of a step.
    if np.abs(pixels.astype(np.float32) * 255 - coarse).max() < 0.1:
        return coarse
    return _scaled(pixels, 1, np.dtype(np.uint16))


def depth_of(brightest: int) -> int:
    """The fewest bits, among the usual depths, that hold this value."""
    return next(depth for depth in DEPTHS if brightest < 2**depth)


def fit(pixels: np.ndarray, shape: Shape, bits: int | None) -> np.ndarray:
    """A `Picture`'s pixels as [H, W, 3] at the working size.

    `bits` is the depth of the dataset, which says what is white in a 16-bit image. Without it, the type
    alone says so, and the result has 8 bits.
    """
    pixels = _scaled(pixels, _white(pixels, bits), image_type(bits))
    if pixels.shape[:2] != tuple(shape):
        pixels = _resized(pixels, shape)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def fit_alone(pixels: np.ndarray, shape: Shape | None, bits: int | None, own_depth: bool) -> np.ndarray:
    """`fit`, with the size or the depth that a dataset of this one image would have."""
    if shape is None:
        small = max(pixels.shape[:2]) <= LARGEST_DEFAULT_SIDE
        shape = pixels.shape[:2] if small else (LARGEST_DEFAULT_SIDE, LARGEST_DEFAULT_SIDE)
    return fit(pixels, shape, depth_of(int(stored_values(pixels).max())) if own_depth else bits)


def refuse_black(brightest: int) -> None:
    """A brightest value of 1 is what 0/1 integers, and 8-bit values stored in 16 bits, come out as."""
    if brightest == 1:
        raise InputError(
            "the images are all but black, so their type does not match their values; "
            "use uint8 for 0 to 255, uint16 for 0 to 65535, and floats for 0 to 1"
        )


def _white(pixels: np.ndarray, bits: int | None) -> int:
    if pixels.dtype.kind in "bf":
        return 1
    if pixels.dtype == np.uint8:
        return 255
    if pixels.dtype.str[1:] != "u2":
        return 2 ** (bits or 8) - 1
    # An image that is deeper than the training images were is scaled by its own depth, not clipped.
    brightest, white = int(pixels.max()), 2 ** (bits or 16) - 1
    return white if brightest <= white else 2 ** depth_of(brightest) - 1


def _scaled(pixels: np.ndarray, white: int, dtype: np.dtype) -> np.ndarray:
    if pixels.dtype == dtype == np.uint8:
        return pixels
    _check_range(pixels, white)
    top = np.iinfo(dtype).max
    return np.rint(pixels.astype(np.float32) * np.float32(top / white)).clip(0, top).astype(dtype)


def _check_range(pixels: np.ndarray, white: int) -> None:
    low, high = float(pixels.min()), float(pixels.max())
    rounding = 0.5 / 255 if white == 1 else 0
    if not -rounding <= low <= high <= white + rounding:
        raise InputError(
            f"{pixels.dtype} pixels must lie between 0 and {white}, but run from {low:g} to {high:g}; "
            "undo any normalisation, and store values up to 255 as uint8 and larger ones as uint16"
        )


def _resized(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    from PIL.Image import Resampling, fromarray

    def resize(values: np.ndarray) -> np.ndarray:
        return np.asarray(fromarray(values).resize((shape[1], shape[0]), Resampling.BILINEAR, reducing_gap=3))

    if pixels.dtype == np.uint8:
        return np.atleast_3d(resize(pixels if pixels.shape[2] == 3 else pixels[..., 0]))
    # Pillow has no deep colour mode, so each channel is resized as floats.
    channels = [resize(channel.astype(np.float32)) for channel in pixels.transpose(2, 0, 1)]
    return np.rint(np.stack(channels, axis=2)).astype(pixels.dtype)
