"""Run the sweep `reproduction` and write docs/reproduction.md from its results.

python tests/benchmarks/reproduce.py FOLDER_WITH_cifar10.npz_AND_gtsrb.npz
"""

import sys

from pages import finished_rows, interval, table, write_page

from doubledip.reporting.paper import SWIN_TL2, paper_figures

ATTACKS = ("gap", "bim", "hsj", "entropy", "span")
AT_224 = {"backbone": "resnet18", "dataset": "gtsrb", "frozen": [40, 50, 60], "resolution": 224}
AT_224 |= {"training.epochs": 15, "threshold": "direct", "smoothing.sigma": 0, "attacks": "gap"}


def setting(row):
    frozen = row.frozen_count
    name = "NTL" if frozen is None else "Swin-T TL-2" if frozen == SWIN_TL2 else f"TL-{frozen}"
    return f"{row.params['dataset']} {name}"


def beside_paper(row):
    paper = paper_figures(row)

    def cell(metric):
        ours = (
            interval(row.metrics, metric)
            if metric in ("asr_bim", "asr_hsj")
            else f"{row.metrics[metric]:.1f}"
        )
        return f"{ours} / {paper[metric]}" if metric in paper else ours

    line = {"Setting": setting(row), "px": row.params["resolution"], "Epochs": row.params["training.epochs"]}
    return line | {"Accuracy": cell("acc")} | {attack: cell(f"asr_{attack}") for attack in ATTACKS}


def shortfalls(row):
    """Where accuracy is over 2 points, or the best label-only ASR over 4 points, below the paper's."""
    paper, name = paper_figures(row), f"{setting(row)}, {row.params['threshold']}"
    if (short := paper["acc"].low - row.metrics["acc"]) > 2:
        yield f"- {name}: accuracy is {short:.1f} points lower."
    if (short := max(paper["asr_bim"].low, paper["asr_hsj"].low) - row.metrics["asr"]) > 4:
        yield f"- {name}: ASR is {short:.1f} points lower."


def main(data):
    rows, large = finished_rows("reproduction", data), finished_rows("reproduction", data, AT_224)
    stage1 = sorted((row for row in rows if row.params["sigma"] == 0), key=lambda row: row.params["dataset"])
    direct, shadow = (
        [row for row in stage1 if row.params["threshold"] == way] for way in ("direct", "shadow")
    )
    curve = [row for row in rows if setting(row) == "cifar10 TL-50" and row.params["threshold"] == "direct"]
    write_page(
        "reproduction.md",
        direct=table(map(beside_paper, direct)),
        shadow=table(map(beside_paper, shadow)),
        shortfalls="\n".join(
            line for row in stage1 if row.frozen_count is not None for line in shortfalls(row)
        ),
        large=table(
            {"Setting": setting(row), "Accuracy": f"{row.metrics['acc']:.1f} / {paper_figures(row)['acc']}"}
            | {"gap": f"{row.metrics['asr_gap']:.1f}"}
            for row in large
        ),
        curve=table(
            {"sigma": f"{row.params['sigma']:g}", "Accuracy": f"{row.metrics['acc']:.1f}"}
            | {attack: interval(row.metrics, f"asr_{attack}") for attack in ATTACKS}
            for row in curve
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
