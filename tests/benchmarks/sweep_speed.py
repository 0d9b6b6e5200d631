"""The benchmark's first row: `doubledip run` against the plain script, each as a whole process."""

import json
import os
import subprocess
import sys

import numpy as np
import plain
import safetensors.numpy
from attack_speed import timed

import doubledip
from doubledip.pipeline.cost import wall_seconds
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

#: Ours runs with each budget in turn, until its distances are no larger than the script's.
HSJ_QUERIES = (60, 150, 400, 1000)


def run(*command):
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    return timed(subprocess.run, [sys.executable, *command], check=True, stdout=sys.stderr, env=offline)[1]


def write_sweep(file, data, records, queries):
    sweep = {
        "grid": {"backbone": "resnet18", "dataset": str(data), "size": 500, "frozen": plain.FROZEN},
        "smoothing": {"sigma": plain.SIGMAS, "samples": plain.SAMPLES},
        "attacks": ["bim", {"hsj": queries}, "entropy"],
        "records": records,
        "resolution": plain.RESOLUTION,
        "training": {"epochs": plain.EPOCHS},
    }
    file.write_text(json.dumps(sweep))


def compare(file, home, theirs):
    """Our gain in accuracy for each row, and the median ratio of the distances for each attack and sigma."""
    opened, gains, ratios = Sweep(file, Workspace(home)), [], {}
    for trial in opened.trials:
        for sigma, name in trial.rows.items():
            found = json.loads((theirs / f"{trial.settings.frozen}-{sigma:g}.json").read_text())
            gains.append(opened.state.finished[name].result["metrics"]["acc"] - found["acc"])
            scores = safetensors.numpy.load(opened.store.read(names.scores(name)))
            for attack in ("bim", "hsj"):
                pairs = zip(scores[attack][found["records"]], found[attack], strict=True)
                ratios.setdefault((attack, sigma), []).extend(a / b for a, b in pairs if a and b)
    return gains, {name: np.median(each) for name, each in ratios.items()}


def sweep_row(data, split, records, folder):
    """`split` is the one that the sweep will draw, which the baseline is given too."""
    np.savez(folder / "split.npz", images=split.images, labels=split.labels)
    (theirs := folder / "plain").mkdir()
    seconds = run(plain.__file__, folder / "split.npz", theirs, str(records))
    for queries in HSJ_QUERIES:
        file, home = folder / "reference.yaml", folder / f"home{queries}"
        write_sweep(file, data, records, queries)
        expected = wall_seconds(list(doubledip.plan(file, home=folder / "planned")["core_seconds"]))[0]
        our_seconds = run("-m", "doubledip", "run", file, "--home", home)
        gains, ratios = compare(file, home, theirs)
        if all(ratios["hsj", sigma] <= 1 for sigma in plain.SIGMAS):
            break
    distances = ", ".join(
        f"{attack} at sigma {sigma:g} {ratio:.2f}" for (attack, sigma), ratio in ratios.items()
    )
    return {
        "work": f"reference sweep, {records} + {records} records",
        "against": "the plain script",
        "baseline_seconds": seconds,
        "our_seconds": our_seconds,
        "quality": f"accuracy {', '.join(f'{gain:+.1f}' for gain in gains)} points; distance ratios with "
        f"{queries} hsj queries: {distances}; `plan` expected {expected:.0f} s",
    }
