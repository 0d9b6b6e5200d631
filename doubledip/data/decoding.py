"""Image files as pictures: upright, opaque, and at their own size and depth."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

import numpy as np

from doubledip.data.dicom import is_dicom, read_dicom
from doubledip.data.source import Picture, some
from doubledip.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

PIXEL_LIMIT = 80_000_000
#: Pillow could open more, some of them by starting other programs.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
FORMAT_NAMES = ", ".join([*FORMATS, "DICOM"])
_TOO_LARGE = f"over the limit of {PIXEL_LIMIT:,} pixels"

# PIXEL_LIMIT is lower than the size that Pillow warns about, and its error says more.
warnings.filterwarnings("ignore", message="Image size .* could be decompression bomb")

T = TypeVar("T")


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[str]

    def name(self, row: int) -> str:
        return self.paths[row]

    def each(self, rows: np.ndarray, use: Callable[[Picture], T]) -> Iterator[T]:
        return decode_each([self.paths[row] for row in rows], use)


def decode_each(paths: Sequence[str | Path], use: Callable[[Picture], T], held: int = 32) -> Iterator[T]:
    """`use` of each file, in order, with `held` for each thread in memory. Faults are reported together."""
    faults: list[str] = []

    def work(part: Sequence[str | Path]) -> list[T]:
        results = []
        for path in part:
            try:
                with open(path, "rb") as file:  # noqa: PTH123 (building a Path for each file is slow)
                    results.append(use(decode(file)))
            except (OSError, InputError) as error:
                faults.append(f"{path}: {getattr(error, 'strerror', None) or error}")
        return results

    threads = min(os.cpu_count() or 1, 8)
    step = min(len(paths) // threads + 1, held)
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


def decode(file: IO[bytes]) -> Picture:
    """The first frame of an open image file. Raises InputError if it cannot be read."""
    from PIL import Image, UnidentifiedImageError

    try:
        return read_dicom(file, _check_size) if is_dicom(file) else Picture(_read_with_pillow(file))
    except Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise InputError(f"not an image in one of the formats {FORMAT_NAMES}") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(str(error)) from error


def without_alpha(image: Image) -> np.ndarray:
    """An 8-bit image as grey or RGB pixels, with its transparent parts white."""
    from PIL.Image import alpha_composite, new

    if image.has_transparency_data:
        image = alpha_composite(new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB")))


def _check_size(height: int, width: int) -> None:
    if height * width > PIXEL_LIMIT:
        raise InputError(_TOO_LARGE)


def _read_with_pillow(file: IO[bytes]) -> np.ndarray:
    from PIL import Image, ImageOps

    image = Image.open(file, formats=FORMATS)
    _check_size(image.height, image.width)
    deep_colour = any("RGB;16" in str(tile.args) for tile in image.tile) and image.format in ("PNG", "TIFF")
    ImageOps.exif_transpose(image, in_place=True)
    if deep_colour:
        low_bytes = _with_bytes_swapped(Image.open(file, formats=FORMATS))
        ImageOps.exif_transpose(low_bytes, in_place=True)
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes)
    if image.mode == "F":
        return np.asarray(image)[..., None]
    if image.mode.startswith("I"):
        values = np.asarray(image)[..., None]
        if values.min() < 0 or values.max() > 65535:
            raise InputError(
                f"pixels must lie between 0 and 65535, but run from {values.min()} to {values.max()}"
            )
        return values.astype(np.uint16)
    return without_alpha(image)


def _with_bytes_swapped(image: ImageFile) -> ImageFile:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""

    def swapped(layout: object) -> object:
        if isinstance(layout, tuple):
            return swapped(layout[0]), *layout[1:]
        return re.sub(r"16(.)$", lambda order: "16L" if order[1] == "B" else "16B", str(layout))

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]  # type: ignore[arg-type]
    return image
