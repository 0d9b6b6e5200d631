"""Files and arrays as uint8 RGB at the working size. Training and prediction share this one path."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from doubledip.data.source import LARGEST_DEFAULT_SIDE, Shape, some
from doubledip.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

PIXEL_LIMIT = 80_000_000
#: Pillow could open more, some of them by starting other programs.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
CHANNELS = (1, 3, 4)
_TOO_LARGE = f"over the limit of {PIXEL_LIMIT:,} pixels"

# PIXEL_LIMIT is lower than the size that Pillow warns about, and its error says more.
warnings.filterwarnings("ignore", message="Image size .* could be decompression bomb")

T = TypeVar("T")


def read_images(paths: Sequence[str | Path], shape: Shape) -> np.ndarray:
    """Decode files, in parallel, to uint8 [n, H, W, 3]."""
    images = np.empty((len(paths), *shape, 3), np.uint8)
    for row, pixels in enumerate(_each(paths, lambda image: _fit(_upright(image), shape))):
        images[row] = pixels
    return images


def as_images(array: ArrayLike, shape: Shape | None = None) -> np.ndarray:
    """A batch in any usual layout and type as uint8 [n, H, W, 3], exactly as its files would be read."""
    batch = as_array(array)
    images = convert(batch, shape)
    if batch.dtype.kind in "iu" and batch.dtype != np.uint8:
        refuse_black(int(images.max(initial=0)))
    return images


def as_array(images: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(images)
    except ValueError as error:
        raise InputError(
            "the images differ in size; resize them to one size, or give them as files"
        ) from error


def convert(batch: np.ndarray, shape: Shape | None) -> np.ndarray:
    """`as_images` for part of a dataset, whose brightness can only be judged as a whole."""
    batch = _eight_bit(channels_last(batch))
    shape = (shape[0], shape[1]) if shape else batch.shape[1:3]
    if batch.shape[1:3] == shape and batch.shape[3] != 4:
        return np.broadcast_to(batch, (len(batch), *shape, 3)).copy()

    from PIL.Image import fromarray

    images = np.empty((len(batch), *shape, 3), np.uint8)
    for row, pixels in enumerate(batch[..., 0] if batch.shape[3] == 1 else batch):
        images[row] = _fit(fromarray(pixels), shape)
    return images


def refuse_black(brightest: int) -> None:
    """A brightest value of 1 is what 0/1 integers, and 8-bit values stored in 16 bits, come out as."""
    if brightest == 1:
        raise InputError(
            "the images are all but black, so their type does not match their values; "
            "use uint8 for 0 to 255, uint16 for 0 to 65535, and floats for 0 to 1"
        )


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


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[str]

    def name(self, row: int) -> str:
        return self.paths[row]

    def shapes(self) -> np.ndarray:
        return np.fromiter(_each(self.paths, _own_shape), np.dtype((np.int64, 2)))

    def stream(self, rows: np.ndarray, shape: Shape) -> Iterator[np.ndarray]:
        paths = [self.paths[row] for row in rows]
        return _each(paths, lambda image: _fit(_upright(image), shape)[None])


def _each(paths: Sequence[str | Path], use: Callable[[Image], T]) -> Iterator[T]:
    """`use` of each file, in order, with a bounded number in memory. Faults are reported together."""
    from PIL import Image, UnidentifiedImageError

    faults: list[str] = []

    def work(part: Sequence[str | Path]) -> list[T]:
        results = []
        for path in part:
            try:
                with Image.open(path, formats=FORMATS) as image:
                    if image.width * image.height > PIXEL_LIMIT:
                        raise Image.DecompressionBombError
                    results.append(use(image))
            except Image.DecompressionBombError:
                faults.append(f"{path}: {_TOO_LARGE}")
            except UnidentifiedImageError:
                faults.append(f"{path}: not an image in one of the formats {', '.join(FORMATS)}")
            except (OSError, ValueError, SyntaxError, EOFError, InputError) as error:
                faults.append(f"{path}: {getattr(error, 'strerror', None) or error}")
        return results

    threads = min(os.cpu_count() or 1, 8)
    step = min(len(paths) // threads + 1, 32)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(paths), threads * step):
            parts = [paths[at : at + step] for at in range(start, start + threads * step, step)]
            done = list(pool.map(work, parts))
            if not faults:
                for results in done:
                    yield from results
            elif len(faults) > 5 or any(fault.endswith(_TOO_LARGE) for fault in faults):
                break
    if faults:
        raise InputError("these images cannot be read; replace or remove them:" + some(sorted(faults)[:5]))


def _own_shape(image: Image) -> Shape:
    # Rotation matters only to an image that might keep its own size, and those are quick to decode.
    if image.width != image.height and max(image.size) <= LARGEST_DEFAULT_SIDE:
        image = _upright(image)
    return image.height, image.width


def _upright(image: Image) -> Image:
    """The decoded image, turned as its EXIF tag says, with 8 bits a channel."""
    from PIL import ImageOps
    from PIL.Image import fromarray

    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        return fromarray(_eight_bit(np.asarray(image)))
    if image.mode.startswith("I"):
        return fromarray(_scaled(np.asarray(image), 65535))
    return image


def _fit(image: Image, shape: Shape) -> np.ndarray:
    from PIL.Image import Resampling, alpha_composite, new

    if image.has_transparency_data:
        image = alpha_composite(new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((shape[1], shape[0]), Resampling.BILINEAR, reducing_gap=3))


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """The type alone sets the scale, so an image never depends on the others in its batch."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"pixels must be numbers, not {values.dtype}; give one array of equally sized images"
        )
    if values.dtype.kind in "bf":
        return _scaled(values, 1)
    return _scaled(values, 65535 if values.dtype.str[1:] == "u2" else 255)


def _scaled(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.rint(values.astype(np.float32) * np.float32(255 / white))
    if not ((scaled >= 0) & (scaled <= 255)).all():
        raise InputError(
            f"{values.dtype} pixels must lie between 0 and {white}, but run from {values.min():g} to "
            f"{values.max():g}; undo any normalisation, and store values up to 255 as uint8"
        )
    return scaled.astype(np.uint8)
