"""Measure `span` and `steal` over three seeds, and fill in their tables in docs/attacks.md.

python tests/benchmarks/head_attacks.py FOLDER_WITH_cifar10.npz_gtsrb.npz_AND_pneumoniamnist.npz
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from pages import data_file, finished_rows, table, write_page

COMMON = {"backbone": "resnet18", "dataset": "cifar10", "size": 200, "frozen": "head", "seed": [1, 2, 3]}
DEFENSES = ["none", "l2", "selena", "hamp", "relaxloss", "crossfit", {"dp": {"max_asr": 60}}]
SPAN = {"attacks": ["entropy", "span"]}


def grids(data):
    two_and_ten_classes = [data_file(data, "pneumoniamnist"), "cifar10"]
    return {
        "span": [
            SPAN | {"defense": DEFENSES},
            SPAN | {"defense": "crossfit", "size": 500},
            SPAN | {"frozen": 50, "size": 500},
        ],
        "share": [{"defense": "crossfit", "attacks": ["entropy", {"span": {"share": 0.5}}]}],
        "steal": [{"defense": "crossfit", "dataset": two_and_ten_classes, "attacks": ["entropy", "steal"]}],
    }


def lines(rows, attack):
    """One for each setting: means over its seeds, and the attack's ASR on each seed."""
    seeds = defaultdict(list)
    for row in rows:
        seeds[tuple(row.params[name] for name in ("dataset", "frozen", "defense", "size"))].append(
            row.metrics
        )
    for (dataset, frozen, defense, size), each in seeds.items():
        columns = {"Accuracy": "acc", "gap": "asr_gap", "entropy": "asr_entropy", attack: f"asr_{attack}"}
        yield (
            {"Data": Path(dataset).stem, "Frozen": frozen, "Defense": defense, "Records": f"{size} + {size}"}
            | {title: f"{mean(metrics[name] for metrics in each):.1f}" for title, name in columns.items()}
            | {f"{attack} by seed": ", ".join(f"{metrics[f'asr_{attack}']:.1f}" for metrics in each)}
        )


def main(data):
    for part, grid in grids(data).items():
        sweep = {"name": f"head-attacks-{part}", "grid": [COMMON | each for each in grid], "resolution": 64}
        rows = finished_rows(sweep, data)
        write_page("attacks.md", **{part: table(lines(rows, "steal" if part == "steal" else "span"))})


if __name__ == "__main__":
    main(*sys.argv[1:])
