"""Print the table of docs/speed.md. Run it on a machine that is doing nothing else.

python tests/benchmarks/speed.py cifar10.npz [--rows heads,hsj]
"""

import argparse
import tempfile
from pathlib import Path

import frozen_speed
from attack_speed import hsj_row
from sweep_speed import sweep_row
from training_speed import training_row

from doubledip.data import Source, partition, scan
from doubledip.models.device import exact_device
from doubledip.models.weights import fetch_weights
from doubledip.pipeline.split import Split

ROWS = ("heads", "protect", "labels", "training", "hsj", "quickstart")


def comparisons(options, folder):
    data, device = options.data.absolute(), exact_device()
    dataset = scan(Source(name="cifar10", path=data), folder / "cache", download=False)
    for backbone in ("resnet18", "dinov2") if "protect" in options.rows else ("resnet18",):
        fetch_weights(backbone, None)  # So that no row times a download.

    def split(size=500):
        return Split.cut(dataset, partition(dataset.catalog, size, 0), canaries=0, seed=0)

    rows = {
        "heads": lambda: frozen_speed.head_rows(split(505), folder, device),
        "protect": lambda: frozen_speed.protect_rows(split(), folder, device),
        "labels": lambda: frozen_speed.label_rows(
            data, folder, device, records=5 if device.type == "cpu" else 200
        ),
        "training": lambda: [training_row(split(), device)],
        "hsj": lambda: [hsj_row(split(), device)],
        "quickstart": lambda: [frozen_speed.quickstart_row(folder)],
        "sweep": lambda: [sweep_row(data, split(options.size), options.records, folder)],
    }
    for name in options.rows.split(","):
        yield from rows[name]()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-10: an .npz of at least 1,300 images, or its folder")
    parser.add_argument("--rows", default=",".join(ROWS), help="some of these, or `sweep`")
    parser.add_argument("--size", type=int, default=100, help="training images of the `sweep` row")
    parser.add_argument("--records", type=int, default=1, help="members that the `sweep` row attacks")
    print("| Work | Against | Theirs | Ours | Result | Quality |\n| --- | --- | --: | --: | --: | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for comparison in comparisons(parser.parse_args(), Path(scratch)):
            print(comparison.line(), flush=True)
