"""Times at default settings, on generated images that nothing was tuned to.

python tests/benchmarks/wide.py sweeps     time, its estimate and memory, for several backbones and sizes
python tests/benchmarks/wide.py avx2       the first of those, with oneDNN held to an older CPU's instructions
python tests/benchmarks/wide.py commands   every command, from the shell and from Python
python tests/benchmarks/wide.py backbones  protect, predict and audit on other backbones and sizes
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from scale import watched

import doubledip
from doubledip.pipeline import cost

#: The backbone, the data, the training images, and the frozen layers.
WIDE = [
    ("resnet18", "arrays.npz", 500, "head"),
    ("resnet18", "arrays.npz", 5000, "head"),
    ("resnet18", "files", 200, "head"),
    ("dinov2", "files", 200, "head"),
    ("swin_t", "files", 200, "head"),
    ("resnet18", "arrays.npz", 50, 50),
]


def generate(count, side, seed):
    """Images of ten classes, each a pattern of its own under stronger blotches, with their labels."""
    patterns, random = np.random.default_rng(0).normal(0, 15, (10, 16, 16, 3)), np.random.default_rng(seed)
    for label in np.arange(count) % 10:
        coarse = (128 + patterns[label] + random.normal(0, 40, (16, 16, 3))).clip(0, 255).astype(np.uint8)
        yield Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC), label


def write_files(folder, count, seed):
    for number, (image, label) in enumerate(generate(count, 512, seed)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(folder / str(label) / f"{number}.jpg", quality=90)
    return folder


def sweeps(folder, cases=WIDE):
    write_files(folder / "files", 400, seed=1)
    for number, (backbone, data, size, frozen) in enumerate(cases):
        images, labels = zip(*generate(2 * size, 32, seed=1), strict=True)
        np.savez(folder / "arrays.npz", images=np.stack(images), labels=labels)
        file, home = folder / "wide.yaml", folder / f"home{number}"
        grid = {"backbone": backbone, "dataset": data, "size": size, "frozen": frozen}
        file.write_text(json.dumps({"grid": grid}))
        expected = cost.wall_seconds(list(doubledip.plan(file, home=home)["core_seconds"]))[0]
        seconds, _, peak = watched(file, home)
        shown = " | ".join(map(str, grid.values()))
        print(f"| {shown} | {seconds:.0f} s | {expected:.0f} s | {peak:,.0f} MB |", flush=True)


def avx2(folder):
    with patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2"), patch.object(cost, "this_cpu", cost.Cpu):
        sweeps(folder, WIDE[:1])


def line(name, arguments, call=None):
    began = time.perf_counter()
    if arguments:
        subprocess.run([sys.executable, "-m", "doubledip", *arguments], check=True, capture_output=True)
    between = time.perf_counter()
    if call:
        call()
    in_python = f"{time.perf_counter() - between:.1f} s" if call else ""
    in_shell = f"{between - began:.1f} s" if arguments else ""
    print(f"| {name} | {in_shell} | {in_python} |", flush=True)


def own_model(folder, backbone, form, count):
    """`protect`, and then `predict` and `audit` with its model."""
    folder.mkdir()
    if form == "files":
        scans, others = (write_files(folder / str(seed), count, seed) for seed in (1, 2))
        queries = list(others.rglob("*.jpg"))
    else:
        scans, others = folder / "1.npz", folder / "2.npz"
        for seed, file in enumerate((scans, others), 1):
            images, labels = zip(*generate(count, 32, seed), strict=True)
            np.savez(file, images=np.stack(images), labels=labels)
        queries = np.stack(images)
    model, case = folder / "protected", f"`{backbone}`, {count:,} {form}"
    line(
        f"`protect`, {case}",
        ["protect", scans, "--out", model, "--set", f"backbone={backbone}"],
        lambda: doubledip.protect(scans, folder / "again", overrides={"backbone": backbone}),
    )
    command = ["predict", model, *queries] if form == "files" else None  # It takes only image files.
    line(f"`predict`, {case}", command, lambda: doubledip.predict(model, queries))
    # The model learns little from these images, which would stop the audit.
    auditing = ["audit", model, "--members", scans, "--nonmembers", others, "--set", "checks=false"]
    line(
        f"`audit`, {case} and as many others",
        [*auditing, "--out", folder / "audit"],
        lambda: doubledip.audit(str(model), scans, others, overrides={"checks": False}),
    )


def backbones(folder):
    cases = [("resnet18", "files", 200), ("swin_t", "files", 200), ("resnet18", "arrays", 2000)]
    for number, case in enumerate(cases):
        own_model(folder / str(number), *case)


def commands(folder):
    home = folder / "home"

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
    line("`clean`", ["clean", "--home", home], lambda: doubledip.clean(home=home))

    scans = write_files(folder / "scans", 200, seed=1)
    line("`data`, 200 files", ["data", scans], lambda: doubledip.describe_data(scans))
    own_model(folder / "dinov2", "dinov2", "files", 200)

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
        {"sweeps": sweeps, "avx2": avx2, "commands": commands, "backbones": backbones}[sys.argv[1]](
            Path(scratch)
        )
