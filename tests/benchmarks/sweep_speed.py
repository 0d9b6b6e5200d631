"""The benchmark's reference row: `doubledip run` against the plain script, each as a whole process."""

import json

import numpy as np
import plain
import safetensors.numpy
from timing import Comparison, run_python

import doubledip
from doubledip.pipeline.cost import wall_seconds
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

#: Ours runs with each budget in turn, until its distances are no larger than the script's.
HSJ_QUERIES = (20, 40, 80, 160, 400, 1000)


def write_sweep(file, data, size, records, queries):
    sweep = {
        "grid": {"backbone": "resnet18", "dataset": str(data), "size": size, "frozen": plain.FROZEN},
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
    size = int(split.member.sum())
    seconds = run_python(plain.__file__, folder / "split.npz", theirs, str(records))
    for queries in HSJ_QUERIES:
        file, home = folder / "reference.yaml", folder / f"home{queries}"
        write_sweep(file, data, size, records, queries)
        expected = wall_seconds(list(doubledip.plan(file, home=folder / "planned")["core_seconds"]))[0]
        our_seconds = run_python("-m", "doubledip", "run", file, "--home", home)
        gains, ratios = compare(file, home, theirs)
        if all(ratios["hsj", sigma] <= 1 for sigma in plain.SIGMAS):
            break
    distances = ", ".join(
        f"{attack} at sigma {sigma:g} {ratio:.2f}" for (attack, sigma), ratio in ratios.items()
    )
    return Comparison(
        f"reference sweep, {size} images, {records} + {records} records",
        "the plain script",
        seconds,
        our_seconds,
        f"accuracy {', '.join(f'{gain:+.0f}' for gain in gains)} points; distance ratios with "
        f"{queries} hsj queries: {distances}; `plan` expected {expected:.0f} s",
    )
