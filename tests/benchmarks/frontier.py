"""Run what two cores can of the sweep `frontier`, and fill in docs/frontier.md.

python tests/benchmarks/frontier.py FOLDER_WITH_cifar10.npz_gtsrb.npz_AND_pneumoniamnist.npz [PART...]
"""

import sys

from pages import data_file, finished_rows, interval, table, write_page

SMALL = {"dataset": "cifar10", "seed": 1, "resolution": 48, "references": 16, "smoothing.samples": 1}
TWO = {"defense": ["none", "crossfit"], "smoothing.sigma": 0}
WITH_WEIGHTS = ["entropy", "lira", "span"]


def name(row):
    return f"Stage 2, sigma {row.params['sigma']:g}" if row.params["sigma"] else row.params["defense"]


def figures(row, attacks):
    return {"Defense": name(row), "Accuracy": f"{row.metrics['acc']:.1f}"} | {
        attack: f"{row.metrics[f'asr_{attack}']:.1f}" for attack in ("gap", *attacks)
    }


def rivals(data):
    attacks = [{"bim": {"records": 50}}, "oslo", "distance", {"steal": 50}, *WITH_WEIGHTS]
    rows = finished_rows("frontier", data, SMALL | {"size": 200, "attacks": attacks})
    return table(figures(row, ["bim", "oslo", "distance", "steal", *WITH_WEIGHTS]) for row in rows)


def smoothing(data):
    model = {"backbone": "resnet18", "dataset": data_file(data, "pneumoniamnist"), "size": 200, "seed": 1}
    budgets, sigmas = (25, 100, 250), [0, 0.01, 0.04]
    grid = [model | {"defense": "crossfit", "attacks": [{"steal": queries}]} for queries in budgets]
    sweep = {"name": "steal-smoothed", "grid": grid, "resolution": 32}
    rows = finished_rows(sweep | {"smoothing": {"sigma": sigmas, "samples": 1}}, data)

    def line(sigma):
        found = [row.metrics for row in rows if row.params["sigma"] == sigma]
        return {"sigma": sigma, "Accuracy": f"{found[0]['acc']:.1f}", "gap": f"{found[0]['asr_gap']:.1f}"} | {
            f"steal, {each['queries_steal']:.0f} queries a record": interval(each, "asr_steal")
            for each in found
        }

    return table(map(line, sigmas))


def sizes(data):
    rows = finished_rows("frontier", data, SMALL | TWO | {"size": [500, 1000, 2000], "attacks": WITH_WEIGHTS})
    return table({"Members": row.params["size"]} | figures(row, WITH_WEIGHTS) for row in rows)


def body(data):
    deep = {"size": 500, "frozen": 50, "resolution": 64, "training.epochs": 15}
    rows = finished_rows("frontier", data, SMALL | TWO | deep | {"attacks": ["entropy", "span"]})
    return table(figures(row, ["entropy", "span"]) for row in rows)


def canaries(data):
    settings = {"size": 500, "canaries": 50, "defense": ["none", "crossfit", "dp"], "smoothing.sigma": 0}
    attacks = [{"distance": {"records": 1}}, *WITH_WEIGHTS]
    return table(
        {
            "Defense": name(row),
            "Label-only ASR": interval(row.metrics, "asr_canaries"),
            "ASR of any attack": interval(row.metrics, "asr_any_canaries"),
            "ε at least": f"{row.metrics['epsilon_lower_canaries']:.1f}",
        }
        for row in finished_rows("frontier", data, SMALL | settings | {"attacks": attacks})
    )


def main(data, *only):
    for part in (rivals, smoothing, sizes, body, canaries):
        if not only or part.__name__ in only:
            write_page("frontier.md", **{part.__name__: part(data)})


if __name__ == "__main__":
    main(*sys.argv[1:])
