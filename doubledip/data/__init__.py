"""Labelled images, wherever they are kept, and their split into members and non-members.

Importing this package loads neither torch nor Pillow.
"""

from doubledip.data.builtin import BUILT_IN
from doubledip.data.catalog import Catalog
from doubledip.data.dataset import Dataset, copies_between, groups_between
from doubledip.data.memory import check_memory
from doubledip.data.scanning import from_arrays, open_dataset, scan
from doubledip.data.source import DataOptions, DataSettings, Source
from doubledip.data.splits import Partition, halves, largest_size, partition
from doubledip.data.summary import describe, summary_lines

__all__ = [
    "BUILT_IN",
    "Catalog",
    "DataOptions",
    "DataSettings",
    "Dataset",
    "Partition",
    "Source",
    "check_memory",
    "copies_between",
    "describe",
    "from_arrays",
    "groups_between",
    "halves",
    "largest_size",
    "open_dataset",
    "partition",
    "scan",
    "summary_lines",
]
