"""Generated pictures, and the ways in which they get copied."""

import io
from types import SimpleNamespace

import numpy as np
from PIL import Image

from doubledip.serving.queries import read_queries


def textures(count, side=32, seed=0):
    """Smooth random colour images that have nothing in common."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 12, 12, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(each).resize((side, side), Image.BICUBIC) for each in coarse])


def resaved(image, quality=75):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


def resized(image, scale):
    height, width = image.shape[:2]
    return np.array(
        Image.fromarray(image).resize((round(width * scale), round(height * scale)), Image.BILINEAR)
    )


def shifted(image, share):
    """Down and to the right, with black padding."""
    step = max(1, round(share * len(image)))
    result = np.zeros_like(image)
    result[step:, step:] = image[:-step, :-step]
    return result


COPIES = {
    "JPEG at quality 95": lambda image: resaved(image, 95),
    "JPEG at quality 75": resaved,
    "resized to 75%": lambda image: resized(image, 0.75),
    "resized to 200%": lambda image: resized(image, 2),
    "shifted by 6%": lambda image: shifted(image, 0.06),
    "shifted by 12%": lambda image: shifted(image, 0.12),
    "mirrored": lambda image: image[:, ::-1].copy(),
    "upside down": lambda image: image[::-1].copy(),
    "darkened": lambda image: (image * 0.8).astype(np.uint8),
    "mirrored, shifted and saved": lambda image: resaved(shifted(image[:, ::-1], 0.06), 90),
}


def as_queried(images, shape=None, bits=None):
    """Files or an array, as a model with that image size and depth reads them."""
    return np.stack(list(read_queries(images, SimpleNamespace(shape=shape, bits=bits, own_depth=False))))
