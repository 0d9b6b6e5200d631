"""Times on inputs that nothing was tuned to.

python tests/benchmarks/wide.py sweeps     time, its estimate and memory, on other backbones and sizes
python tests/benchmarks/wide.py commands   every command, from the shell and from Python
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.torch
from PIL import Image
from scale import watched
from sklearn.datasets import load_digits

import doubledip
from doubledip.models.bodies import random_body
from doubledip.pipeline.cost import wall_seconds

HSJ = {"backbone": "resnet18", "size": 100, "resolution": 32}
WIDE = [
    {
        "backbone": "resnet18",
        "size": 1000,
        "frozen": 50,
        "training.epochs": 1,
        "attacks": "bim",
        "records": 4,
    },
    {"backbone": "resnet18", "size": 5000, "resolution": 32, "records": 50},
    {"backbone": "swin_t", "size": 32, "records": 2},
    {"backbone": "vgg19", "size": 12, "records": 1},
    {"backbone": "facenet", "size": 64, "records": 4},
    HSJ | {"records": 16, "attacks": [{"hsj": 200}]},
    HSJ | {"records": 64, "attacks": [{"hsj": 200}]},
    HSJ | {"records": 16, "attacks": [{"hsj": 800}]},
]


def sweeps(folder):
    """Noisy digits stand in for the data, and generated weights for those of VGG-19 and FaceNet."""
    random, digits = np.random.default_rng(0), load_digits()
    picks = random.integers(0, len(digits.target), 10_300)
    images = 14 * digits.images[picks].repeat(4, 1).repeat(4, 2)[..., None]
    images = images + random.integers(0, 32, (len(picks), 32, 32, 3))
    np.savez(folder / "data.npz", images=images.astype(np.uint8), labels=digits.target[picks])
    for number, case in enumerate(WIDE):
        sweep, file, home = dict(case), folder / "wide.yaml", folder / f"home{number}"
        sweep["grid"] = {name: sweep.pop(name) for name in ("backbone", "size")} | {"dataset": "data.npz"}
        if (name := case["backbone"]) in ("vgg19", "facenet"):
            safetensors.torch.save_file(
                random_body(name, 224, False, 0).state_dict(), folder / "w.safetensors"
            )
            sweep["weights"] = {name: "w.safetensors"}
        file.write_text(json.dumps(sweep))
        expected = wall_seconds(list(doubledip.plan(file, home=home)["core_seconds"]))[0]
        seconds, _, peak = watched(file, home)
        attacks = doubledip.results(file, home=home).filter(like="seconds_").sum(axis=None)
        shown = ", ".join(f"{name} {value}" for name, value in case.items())
        print(
            f"| {shown} | {seconds:.0f} s | {expected:.0f} s | {attacks:.1f} s | {peak:,.0f} MB |", flush=True
        )


def commands(folder):
    home, digits = folder / "home", load_digits()

    def line(name, arguments, call=None):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "doubledip", *arguments], check=True, capture_output=True)
        between = time.perf_counter()
        if call:
            call()
        in_python = f"{time.perf_counter() - between:.1f} s" if call else ""
        print(f"| {name} | {between - began:.1f} s | {in_python} |", flush=True)

    def verb(name, sweep, function=None, note=""):
        call = getattr(doubledip, function or name)
        line(f"`{name}`{note}", [name, sweep, "--home", home], lambda: call(sweep, home=home))

    line("`--help`", ["--help"])
    line("`run quickstart`", ["run", "quickstart", "--home", home])
    verb("run", "quickstart", note=" with nothing to do")
    for name in ("plan", "status", "results", "records"):
        verb(name, "quickstart")
    verb("models", "quickstart", "model_uris")
    report = folder / "report.html"
    line(
        "`report`",
        ["report", "quickstart", "--home", home, "--out", report],
        lambda: doubledip.report("quickstart", home=home, out=report),
    )

    uri, model = doubledip.model_uris("quickstart", home=home)["model"].iloc[-1], folder / "model"
    line(
        "`export`",
        ["export", uri, model, "--home", home],
        lambda: doubledip.export(uri, folder / "again", home=home),
    )
    images, sides = (digits.images * 255 / 16).astype(np.uint8), [folder / "a.npz", folder / "b.npz"]
    files = [folder / f"{number}.png" for number in range(200)]
    for file, image in zip(files, images, strict=False):
        Image.fromarray(image).save(file)
    line("`predict`, 200 files", ["predict", model, *files], lambda: doubledip.predict(model, files))
    for file, part in zip(sides, (slice(200), slice(200, 400)), strict=True):
        np.savez(file, images=images[part], labels=digits.target[part])
    line(
        "`audit`, `entropy` on 200 + 200",
        [
            "audit",
            model,
            "--members",
            sides[0],
            "--nonmembers",
            sides[1],
            "--attacks",
            "entropy",
            "--out",
            folder / "audit",
        ],
        lambda: doubledip.audit(str(model), *sides, attacks="entropy"),
    )

    grid = {
        "backbone": "resnet18",
        "dataset": "digits",
        "size": 100,
        "frozen": list(range(50)),
        "seed": list(range(200)),
    }
    (large := folder / "large.yaml").write_text(json.dumps({"grid": grid}))
    for name in ("plan", "status", "results"):
        verb(name, large, note=", 10,000 trials")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"sweeps": sweeps, "commands": commands}[sys.argv[1]](Path(scratch))
