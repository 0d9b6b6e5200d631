"""Run what two cores can of the sweep `frontier`, and write docs/frontier.md and its plot.

python tests/benchmarks/frontier.py FOLDER_WITH_cifar10.npz_AND_gtsrb.npz
"""

import sys
from pathlib import Path

from pages import DOCS, interval, table, write_page

import doubledip
from doubledip.reporting.drawing import report_style
from doubledip.reporting.plots import plane
from doubledip.reporting.pooling import pool
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

SMALL = {
    "resolution": 128,
    "smoothing.samples": 2,
    "attacks": [
        {"bim": {"records": 16}},
        {"hsj": {"queries": 100, "records": 8, "sampling": "subspace"}},
        {"noise": {"copies": 4, "records": 40}},
        {"repeat": {"queries": 8, "records": 40}},
        {"calibrated": {"copies": 4, "records": 40}},
        {"augment": {"records": 40}},
        {"oslo": {"records": 40}},
        *("entropy", "mentropy", "lira", "rmia"),
    ],
}
ALONE = {"defense": "crossfit", "smoothing.sigma": 0}
PARTS = {
    "rivals": SMALL | {"dataset": "cifar10", "seed": 0},
    "seeds": SMALL | ALONE,
    "canaries": SMALL
    | ALONE
    | {"dataset": "cifar10", "seed": 0, "canaries": 50, "defense": ["none", "crossfit", "dp"]}
    | {"attacks": [{"oslo": {"records": 1}}, "entropy", "lira"]},
    "deep": {"dataset": "gtsrb", "frozen": 15, "resolution": 64, "training.epochs": 20, "seed": 0}
    | {"defense": ["none", "crossfit"], "smoothing.sigma": 0, "resources.cpu": 1}
    | {
        "attacks": [
            {"bim": {"records": 100}},
            {"hsj": {"queries": 200, "records": 16}},
            {"noise": {"copies": 4, "records": 100}},
            "entropy",
        ]
    },
}
SHOWN = ("gap", "bim", "hsj", "noise", "augment", "calibrated", "oslo", "entropy", "lira", "rmia")


def rows_of(part, data):
    settings = PARTS[part] | {f"datasets.{name}": Path(data, f"{name}.npz") for name in ("cifar10", "gtsrb")}
    if set(doubledip.run("frontier", overrides=settings)["status"]) != {"finished"}:
        sys.exit("some trials failed; see `doubledip status frontier`")
    return Sweep("frontier", Workspace(), settings).rows()


def name(row):
    return f"Stage 2, sigma {row.params['sigma']:g}" if row.params["sigma"] else row.params["defense"]


def means(rows, column, attacks):
    def cell(mean):
        return f"{mean.value:.1f} {mean.interval}"

    return table(
        {"": metric.removeprefix("asr_")}
        | {each.params[column]: cell(each.mean(metric)) for each in pool(rows)}
        for metric in ("acc", *(f"asr_{attack}" for attack in attacks))
    )


def main(data):
    rivals, seeds, canaries, deep = (rows_of(part, data) for part in PARTS)
    with report_style():
        plane(pool(rivals), None, 55).savefig(DOCS / "frontier.png", dpi=110)
    write_page(
        "frontier.md",
        rivals=table(
            {"Defense": name(row), "Accuracy": f"{row.metrics['acc']:.1f}"}
            | {attack: f"{row.metrics[f'asr_{attack}']:.1f}" for attack in SHOWN}
            | {"lira TPR at 1%": f"{row.metrics['tpr_at_1pct_fpr_lira']:.1f}"}
            | {"ε at least": f"{row.metrics['epsilon_lower']:.1f}"}
            for row in rivals
        ),
        seeds=means(seeds, "dataset", SHOWN),
        deep=table(
            {"Defense": name(row), "Accuracy": interval(row.metrics, "acc")}
            | {
                each: interval(row.metrics, f"asr_{each}")
                for each in ("gap", "bim", "hsj", "noise", "entropy")
            }
            for row in deep
        ),
        canaries=table(
            {
                "Defense": name(row),
                "Label-only ASR": interval(row.metrics, "asr_canaries"),
                "ASR of any attack": interval(row.metrics, "asr_any_canaries"),
                "ε at least": f"{row.metrics['epsilon_lower_canaries']:.1f}",
            }
            for row in canaries
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
