"""Labelled images, wherever they are kept, and their split into members and non-members.

Importing this package loads neither torch nor Pillow.
"""

from doubledip.data.builtin import BUILT_IN
from doubledip.data.catalog import Catalog
from doubledip.data.dataset import Dataset
from doubledip.data.scanning import from_arrays, scan
from doubledip.data.source import Source
from doubledip.data.splits import Partition, halves, largest_size, partition

__all__ = [
    "BUILT_IN",
    "Catalog",
    "Dataset",
    "Partition",
    "Source",
    "from_arrays",
    "halves",
    "largest_size",
    "partition",
    "scan",
]
