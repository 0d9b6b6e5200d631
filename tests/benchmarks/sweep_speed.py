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
from doubledip.api.sweep import Sweep
from doubledip.trial.cost import wall_seconds
from doubledip.trial.spec import scores_name

#: About what reaches the distances of ART at ten iterations; the row reports how they compare.
HSJ_QUERIES = 700


def sweep_row(data, split, records, folder):
    """`split` is the one that the sweep will draw, which the baseline is given too."""
    sweep = {
        "grid": {"backbone": "resnet18", "dataset": str(data), "size": 500, "frozen": plain.FROZEN},
        "smoothing": {"sigma": plain.SIGMAS, "samples": plain.SAMPLES},
        "attacks": ["bim", {"hsj": HSJ_QUERIES}, "entropy"],
        "records": records,
        "resolution": plain.RESOLUTION,
        "training": {"epochs": plain.EPOCHS},
    }
    (file := folder / "reference.yaml").write_text(json.dumps(sweep))
    np.savez(folder / "split.npz", images=split.images, labels=split.labels)
    (theirs := folder / "plain").mkdir()
    quiet = {"check": True, "stdout": sys.stderr, "env": os.environ | {"HF_HUB_OFFLINE": "1"}}
    expected = doubledip.plan(file, home=folder / "planned")["core_seconds"]
    ours = [sys.executable, "-m", "doubledip", "run", file, "--home", folder / "home"]
    _, our_seconds = timed(subprocess.run, ours, **quiet)
    script = [sys.executable, plain.__file__, folder / "split.npz", theirs, str(records)]
    _, seconds = timed(subprocess.run, script, **quiet)

    opened, gains, ratios = Sweep(file, (), {"home": folder / "home"}), [], {}
    for trial in opened.trials:
        for sigma, name in trial.rows.items():
            found = json.loads((theirs / f"{trial.cell.frozen}-{sigma:g}.json").read_text())
            gains.append(opened.state.results[name]["metrics"]["acc"] - found["acc"])
            scores = safetensors.numpy.load(opened.store.read(scores_name(name)))
            for attack in ("bim", "hsj"):
                pairs = zip(scores[attack][found["records"]], found[attack], strict=True)
                ratios.setdefault(f"{attack} at sigma {sigma:g}", []).extend(
                    a / b for a, b in pairs if a and b
                )
    distances = ", ".join(f"{name} {np.median(each):.2f}" for name, each in ratios.items())
    return {
        "work": f"reference sweep, {records} + {records} records",
        "against": "the plain script",
        "baseline_seconds": seconds,
        "our_seconds": our_seconds,
        "quality": f"accuracy {min(gains):+.1f} to {max(gains):+.1f} points; distance ratios: "
        f"{distances}; `plan` expected {wall_seconds(list(expected))[0]:.0f} s",
    }
