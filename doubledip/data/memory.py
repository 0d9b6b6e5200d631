"""Whether images fit in memory at their working size."""

import math
import resource

from doubledip.data.catalog import Catalog
from doubledip.data.images import image_type
from doubledip.errors import InputError

#: Images are held this many times over while they are written to the store or read from it.
COPIES = 3


def check_memory(catalog: Catalog, count: int) -> None:
    import psutil

    height, width = catalog.shape
    needed = COPIES * count * height * width * 3 * image_type(catalog.bits).itemsize
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    memory = min([psutil.virtual_memory().total, *(limit for limit in limits if limit > 0)])
    if needed > memory:
        side = int(math.sqrt(height * width * memory / needed / 2))
        raise InputError(
            f"{count:,} images of {height} x {width} pixels need {needed / 1e9:.1f} GB of memory, and there "
            f"is {memory / 1e9:.1f} GB; set image_size to {side} or less"
        )
