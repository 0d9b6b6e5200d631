"""The images that a model is asked about, read as its card says."""

import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from doubledip.data.decoding import decode, decode_each
from doubledip.data.images import as_array, channels_last, checked, fit_alone, refuse_black
from doubledip.errors import InputError
from doubledip.models.file_format import Card

BATCH_VALUES = 2**23


def read_queries(images: Any, card: Card) -> Iterator[np.ndarray]:
    """Each of a list of paths, a list of files' contents, or an array of images, as [H, W, 3]."""

    def prepared(pixels: np.ndarray) -> np.ndarray:
        return fit_alone(pixels, card.shape, card.bits, card.own_depth)

    images = [images] if isinstance(images, str | bytes | os.PathLike) else images
    if not len(images):
        raise InputError("there are no images to label; give at least one")
    if isinstance(images, Sequence) and isinstance(images[0], str | os.PathLike):
        held = 32 if card.shape else 2  # Images that keep their size may be large.
        return decode_each(images, lambda picture: prepared(picture.pixels), held)
    if isinstance(images, Sequence) and isinstance(images[0], bytes):
        return (prepared(_decoded(number, content)) for number, content in enumerate(images))
    batch = channels_last(as_array(images))
    pictures = [prepared(checked(pixels)) for pixels in batch]
    if batch.dtype.kind in "iu" and batch.dtype != np.uint8:
        refuse_black(max(int(picture.max()) for picture in pictures))
    return iter(pictures)


def in_batches(pictures: Iterator[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Batches of about BATCH_VALUES values, so that large photographs take no more memory than small ones."""
    batch, values = [], 0
    for picture in pictures:
        batch.append(picture)
        if (values := values + picture.size) >= BATCH_VALUES:
            yield batch
            batch, values = [], 0
    if batch:
        yield batch


def _decoded(number: int, content: bytes) -> np.ndarray:
    try:
        return decode(io.BytesIO(content)).pixels
    except InputError as error:
        raise InputError(f"image {number}: {error}") from None
