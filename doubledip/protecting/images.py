"""The pixels and features of the records, each worked out without regard to any other record.

A dataset's usual working size and depth follow from all its images. One odd image could then change the
features of all the others, and no noise would hide that.
"""

from dataclasses import replace

import numpy as np
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from doubledip.data import Dataset, check_memory
from doubledip.data.arrays import ImageBlocks
from doubledip.data.dataset import errors_about
from doubledip.data.images import empty_images, fit_alone
from doubledip.data.joining import JoinedPixels
from doubledip.data.source import Picture, Pixels
from doubledip.models.bodies import preparation
from doubledip.models.catalog import Architecture
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.pipeline.context import Context
from doubledip.pipeline.stored_features import load_features
from doubledip.protecting.settings import ProtectSettings


def read_alone(dataset: Dataset, architecture: Architecture, settings: ProtectSettings) -> np.ndarray:
    """All the records, [N, H, W, 3]. Files may differ in size, so each is resized as the model will do it."""
    catalog, prepare = dataset.catalog, preparation(architecture.backbone, architecture.resolution)
    asked = (settings.image_size, settings.image_size) if settings.image_size else None
    # An array has one size, whichever records it holds.
    given = asked or (catalog.shape if _in_arrays(dataset.pixels) else None)

    def prepared(picture: Picture) -> np.ndarray:
        pixels = fit_alone(picture.pixels, given, settings.bits, own_depth=not settings.bits)
        if given or pixels.shape[:2] == prepare.size:
            return pixels
        resized = prepare.resize(to_tensor(pixels[None], "cpu"))[0].permute(1, 2, 0).clamp(0, 1).numpy()
        return np.rint(resized * np.iinfo(pixels.dtype).max).astype(pixels.dtype)

    order, bits = np.argsort(catalog.positions), settings.bits or catalog.bits
    with errors_about(dataset.name):
        check_memory(catalog.at(given or prepare.size, bits), len(catalog))
        images = empty_images(len(catalog), given or prepare.size, bits)
        for place, pixels in zip(order, dataset.pixels.each(catalog.positions[order], prepared), strict=True):
            # Among deeper images, an 8-bit one is widened exactly: 257 × 255 is 65,535.
            images[place] = pixels if pixels.dtype == images.dtype else pixels.astype(np.uint16) * 257
    return images


def _in_arrays(pixels: Pixels) -> bool:
    return (
        all(map(_in_arrays, pixels.parts))
        if isinstance(pixels, JoinedPixels)
        else isinstance(pixels, ImageBlocks)
    )


def features_of(
    context: Context, network: Network, images: np.ndarray, dataset: Dataset, what: str
) -> Tensor:
    """[N, D] on the CPU, with a progress bar. The network then knows them, however many heads are fitted."""
    # On a CPU one image a thread is as fast as any batch, and no other image can affect its rounding.
    alone = replace(context, batch=1, workers=context.threads) if context.device.type == "cpu" else context
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task(f"Features of {what}", total=1)
        fingerprint = dataset.catalog.fingerprint
        return load_features(
            alone, network, images, fingerprint, lambda done: bar.update(task, completed=done)
        )
