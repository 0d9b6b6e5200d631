"""Print the table of docs/speed.md. Run it on a machine that is doing nothing else.

    python tests/benchmarks/speed.py cifar10.npz [--rows hsj,bim] [--records 16]

The `sweep` row needs Ray and MLflow; the others need torch, ART and Foolbox.
"""

import argparse
import tempfile
from functools import cache
from pathlib import Path

import attack_speed
import numpy as np
import torch
import training_speed

from doubledip.data import Source, partition, scan
from doubledip.pipeline.split import Split

ROWS = ("hsj", "bim", "smoothing", "training", "head", "selena", "sweep")


def rows(names, data, records, folder):
    dataset = scan(Source(name="cifar10", path=data), folder / "cache", download=False)
    split = Split.cut(dataset, partition(dataset.catalog, 500, 0), canaries=0, seed=0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @cache
    def attacked():
        """One model in both forms, with 50 frozen layers, and its public backbone."""
        model = training_speed.plain_training(50, split, device).requires_grad_(False)
        state = {
            k.replace("net.fc", "head").replace("net.", "body."): v for k, v in model.state_dict().items()
        }
        network = training_speed.our_network(50, device)
        fast = network.classifier([{k: v for k, v in state.items() if k.startswith(("head", "body.layer4"))}])
        sample = torch.rand(4, 3, 32, 32, device=device)
        torch.testing.assert_close(fast(sample)[0], model(sample), atol=0.02, rtol=0.01)
        return model, fast, network.public_features()

    def records_of(count):
        chosen = np.r_[:count, 500 : 500 + count]
        return split.images[chosen], split.labels[chosen]

    for name in names:
        match name:
            case "training" | "head":
                yield training_speed.training_row(50 if name == "training" else 60, split, device)
            case "selena":
                yield training_speed.selena_row(split, device)
            case "sweep":
                from sweep_speed import sweep_row

                yield sweep_row(data, split, records, folder)
            case "hsj":
                yield attack_speed.hsj_row(*attacked()[:2], *records_of(8), split.starts, attacked()[2])
            case "bim":
                yield attack_speed.bim_row(*attacked()[:2], *records_of(8), split.starts)
            case "smoothing":
                yield attack_speed.smoothing_row(*attacked()[:2], *records_of(32))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-10: an .npz of at least 1,300 images, or its folder")
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--records", type=int, default=16, help="members that the sweep row attacks")
    options = parser.parse_args()
    print("| Work | Against | Theirs | Ours | Speed-up | Quality |\n| --- | --- | --: | --: | --: | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows(options.rows.split(","), options.data.absolute(), options.records, Path(scratch)):
            theirs, ours = row["baseline_seconds"], row["our_seconds"]
            times = f"{theirs:.1f} s | {ours:.1f} s | {theirs / ours:.1f}×"
            print(f"| {row['work']} | {row['against']} | {times} | {row['quality']} |", flush=True)
