"""How well and how fast near-copies are found.

python tests/benchmarks/near_copies.py recall DATA [LABEL_COLUMN]   plant copies in real data
python tests/benchmarks/near_copies.py scale 100000                 time and memory on generated files
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from doubledip.data import Source, scan

sys.path.append(str(Path(__file__).parents[1] / "data"))
from pictures import COPIES, resaved, shifted, textures

#: Copies of each kind that are planted, each of another image.
PLANTED = 100


def read(path, scratch, **settings):
    return scan(
        Source(name="data", path=Path(path).absolute(), **settings), scratch / "cache", download=False
    )


def recall(scratch, path, label_column=None):
    dataset = read(path, scratch, split="all", label_column=label_column)
    catalog = dataset.catalog
    print(f"{len(catalog):,} images, among which {catalog.near_copies} near-copies are found as they are")
    images, labels = dataset.read(range(len(catalog))), catalog.labels
    count = min(PLANTED, len(images) // len(COPIES))
    copies = [copy(images[k * count + row]) for k, copy in enumerate(COPIES.values()) for row in range(count)]
    lines = ["path,label"]
    for row, image in enumerate([*images, *copies]):
        Image.fromarray(image).save(scratch / f"{row}.bmp")
        lines.append(f"{row}.bmp,{labels[row % len(images)]}")
    (scratch / "list.csv").write_text("\n".join(lines))
    planted = read(scratch / "list.csv", scratch).catalog
    groups = np.full(len(lines) - 1, -1)
    groups[planted.positions] = planted.groups
    # A copy that came out identical is dropped, and so has no group.
    found = (groups[len(images) :] == groups[: len(copies)]) | (groups[len(images) :] < 0)
    for kind, hits in zip(COPIES, found.reshape(-1, count), strict=True):
        print(f"  {kind}: {hits.sum()} of {count} found")
    print(f"  originals joined to another original: {len(images) - len(set(groups[: len(images)]))}")
    print(f"  largest group: {np.bincount(planted.groups).max()}")


def scale(scratch, count):
    """One image in a hundred is a mirrored, shifted and compressed copy."""
    for label in "ab":
        (scratch / "set" / label).mkdir(parents=True)
    for start in range(0, int(count), 100):
        images = textures(100, seed=start)
        images[99] = resaved(shifted(images[1, :, ::-1], 0.06), 90)
        for row, image in enumerate(images, start):
            Image.fromarray(image).save(scratch / "set" / "ab"[row % 2] / f"{row}.png", compress_level=1)
    for attempt in ("first scan", "second scan"):
        wall, cpu = time.perf_counter(), time.process_time()
        catalog = read(scratch / "set", scratch).catalog
        print(f"{attempt}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU")
    print(f"{catalog.near_copies:,} near-copies found, {int(count) // 100:,} planted")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"recall": recall, "scale": scale}[sys.argv[1]](Path(folder), *sys.argv[2:])
