"""How the orchestration and the data reader scale.

python tests/benchmarks/scale.py trials [500]   cost per trial, driver memory, and results past 1,000 runs
python tests/benchmarks/scale.py folder         memory of a 500-image sweep on 10,000 and 100,000 files
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import safetensors.torch
import timm
from PIL import Image

import doubledip


def tiny_sweep(folder, dataset, size, seeds, sigmas):
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), folder / "tiny.safetensors")
    sweep = {
        "grid": {
            "backbone": "timm/test_resnet",
            "dataset": dataset,
            "size": size,
            "seed": list(range(seeds)),
        },
        "weights": {"timm/test_resnet": "tiny.safetensors"},
        "smoothing": {"sigma": sigmas, "samples": 1},
        "attacks": "gap",
        "resolution": 16,
        "training": {"epochs": 1},
    }
    (folder / "tiny.yaml").write_text(json.dumps(sweep))
    return folder / "tiny.yaml"


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def watched(file, home, *options):
    """The seconds that `doubledip run` takes, the driver's MB each half second, and a worker's peak MB."""
    began, memory, peak = time.perf_counter(), [], 0
    command = [sys.executable, "-m", "doubledip", "run", file, "--home", home, *options]
    with (home.parent / "log").open("w") as log:
        driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
    while driver.poll() is None:
        memory.append(driver.memory_info().rss / 2**20)
        with suppress(psutil.Error, OSError, TypeError):  # Processes end while they are read.
            peak = max([peak, *(peak_megabytes(child.pid) for child in driver.children(recursive=True))])
        time.sleep(0.5)
    if driver.returncode:
        sys.exit((home.parent / "log").read_text())
    return time.perf_counter() - began, memory, peak


def trials(folder, count="500"):
    from mlflow import MlflowClient

    from doubledip.tracking.search import find_runs

    count, home = int(count), folder / "home"
    file = tiny_sweep(folder, "digits", 4, count, [0])
    seconds, memory, _ = watched(file, home)
    print(f"{count} trials: {seconds:.0f} s, or {seconds / count:.2f} s each with start-up and all")
    print("driver MB at each fifth of the run:", [round(max(part)) for part in np.array_split(memory, 5)])
    more = {"smoothing.sigma": [0, 0.1], "seed": list(range(count + 1))}
    watched(file, home, *(f"--set={name}={value}" for name, value in more.items()))
    rows = doubledip.results(file, home=home, overrides=more)["status"].value_counts().to_dict()
    states = doubledip.status(file, home=home, overrides=more)["status"].value_counts().to_dict()
    paged = find_runs(MlflowClient(f"sqlite:///{home}/mlflow.db"), "1")
    print(f"with a sigma and a seed added: rows {rows}, trials {states}, {len(paged)} MLflow runs")


def folder_memory(folder):
    random, made = np.random.default_rng(0), 0
    for count in (10_000, 100_000):
        for number in range(made, made := count):
            (folder / f"images/{number % 10}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(
                folder / f"images/{number % 10}/{number}.bmp"
            )
        seconds, memory, _ = watched(tiny_sweep(folder, "images", 500, 1, [0]), folder / f"home{count}")
        print(f"{count:,} files: {seconds:.0f} s, driver peak {max(memory):.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"trials": trials, "folder": folder_memory}[sys.argv[1]](Path(scratch), *sys.argv[2:])
