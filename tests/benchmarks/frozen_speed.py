"""The rows on a frozen backbone, whose limit is one forward pass for each image."""

import json
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import timm
import torch
from timing import Comparison, python_output, run_python, timed, torch_defaults

import doubledip
from doubledip.models.catalog import hub_id
from doubledip.models.device import dtype_in_use
from doubledip.models.file_format import from_bytes
from doubledip.models.memo import digest
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.pipeline.context import Context
from doubledip.pipeline.cost import forward_seconds, wall_seconds
from doubledip.pipeline.run_trial import run_trial
from doubledip.runner.resources import inference_batch
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.sweep.staging import stage
from doubledip.sweep.sweep import Sweep

DEFENSES = ["none", "l2", "crossfit", "dp"]
WITHOUT_BFLOAT16 = "import torch, doubledip.cli; torch.cpu.get_capabilities = dict; doubledip.cli.main()"


@torch_defaults()
@torch.inference_mode()
def pass_seconds(backbone, images, device):
    """Plain timm in float32, already loaded, at whichever of three batch sizes suits it best."""
    size = {"img_size": 224} if backbone == "dinov2" else {}
    model = timm.create_model(hub_id(backbone).removeprefix("timm/"), num_classes=0, **size).eval().to(device)

    def one_pass(some, batch):
        for start in range(0, len(some), batch):
            pixels = to_tensor(some[start : start + batch], device)
            model(torch.nn.functional.interpolate(pixels, 224, mode="bilinear")).cpu()

    one_pass(images[:4], 4)  # A GPU loads its kernels at their first use.
    best = min((64, 16, 4), key=lambda batch: timed(one_pass, images[:64], batch)[1])
    return timed(one_pass, images, best)[1]


def _save(split, folder):
    np.savez(folder / "data.npz", images=split.images, labels=split.labels)
    return folder / "data.npz"


def _features_in(store):
    pieces = store.files.sizes(names.FEATURES, deep=True)
    return sum(len(from_bytes(store.require(name))["features"]) for name in pieces)


def head_rows(split, folder, device):
    """The dataset holds just the images of `split`, so another seed divides nearly the same images anew."""
    file, home, data = folder / "heads.yaml", folder / "heads", _save(split, folder)
    one_pass = pass_seconds("resnet18", split.images[:1000], device)

    def run(*grid):
        common = {"backbone": "resnet18", "dataset": str(data), "size": 500}
        file.write_text(json.dumps({"grid": [common | each for each in grid]}))
        expected = wall_seconds(list(doubledip.plan(file, home=home)["core_seconds"]))[0]
        stored = _features_in(Workspace(home).store)
        seconds = run_python("-m", "doubledip", "run", file, "--home", home)
        return seconds, expected, _features_in(Workspace(home).store) - stored

    seconds, expected, passed = run({"defense": DEFENSES})
    rows = doubledip.results(file, home=home)
    figures = ", ".join(f"`{row.defense}` {row.acc:.1f} / {row.asr_any:.1f}" for row in rows.itertuples())
    quality = f"accuracy / ASR: {figures}; {passed:,} images passed; `plan` expected {expected:.0f} s"
    yield Comparison("`run`, four defenses, 500 + 500 images", "one pass", one_pass, seconds, quality, True)

    seconds, expected, passed = run({"defense": [*DEFENSES, "l1", {"dp": {"max_asr": 60}}]}, {"seed": 1})
    quality = f"{passed} images passed, which the new seed added; `plan` expected {expected:.0f} s"
    yield Comparison("`run`, a further defense, bound and seed", "one pass", one_pass, seconds, quality, True)


def quickstart_row(folder):
    home = folder / "quickstart"
    seconds = run_python("-m", "doubledip", "run", "quickstart", "--home", home)
    rows = doubledip.results("quickstart", home=home)
    quality = f"{len(rows)} rows; ASR {rows['asr_any'].min():.1f} to {rows['asr_any'].max():.1f}"
    return Comparison("`run quickstart`", "", None, seconds, quality)


def protect_rows(split, folder, device):
    data, one_pass = _save(split, folder), pass_seconds("dinov2", split.images, device)

    def protect(work, out, *options, program=("-m", "doubledip")):
        command = (*program, "protect", data, "--out", folder / out, "--format", "json", *options)
        printed, seconds = timed(python_output, *command)
        found = json.loads(printed)
        quality = f"cross-validated accuracy {found['acc']:.1f} at a proven ASR of {found['asr_proven']:.0f}"
        return Comparison(work, "one pass", one_pass, seconds, quality, True)

    yield protect("`protect`, 1,000 images", "first")
    yield protect("`protect`, held to float32", "exact", program=("-c", WITHOUT_BFLOAT16))
    protect("", "second", "--home", folder / "protect")
    yield protect(
        "`protect --home`, a further bound", "third", "--home", folder / "protect", "--max-asr", "55"
    )


def label_rows(data, folder, device, records):
    """One trial in this process, where what reaches the backbone can be counted.

    On two cores 200 + 200 records take hours, nearly all of them in `steal`, whose queries `records` scales.
    """
    grid = {"backbone": "resnet18", "dataset": str(data), "size": 200}
    attacks = [{name: {"records": records}} for name in ("gap", "bim", "distance", "steal")]
    settings = {"name": "labels", "grid": grid, "access": "labels", "smoothing": {"sigma": [0, 0.02]}}
    sweep = Sweep(settings | {"attacks": attacks}, Workspace(folder / "labels"), fetch=True)
    sweep.store.open(create=True)
    (trial,) = stage(sweep.inputs, sweep.state)
    gpu, cores = device.type != "cpu", torch.get_num_threads()
    batch = inference_batch(forward_seconds(trial.target), gpu=gpu)
    context = Context(device, sweep.store, batch=batch, workers=1 if gpu else cores)
    compute, passed, networks = Network.compute_trunk, Counter(), []

    def counting(network, images):
        networks[:] = [network]
        if not images.requires_grad:
            passed.update((context.activity, (digest(image), dtype_in_use())) for image in images.cpu())
        return compute(network, images)

    with patch.object(Network, "compute_trunk", counting):
        run_trial(context, trial)
    queries = torch.rand(64, batch, 3, 32, 32, device=device)
    with torch.no_grad():
        forward = replace(context, store=None).map(
            lambda n: compute(networks[0], queries[n])[0].cpu(), range(64)
        )
        each = timed(list, forward)[1] / (64 * batch)
    torch.set_num_threads(cores)
    rows = doubledip.results(settings | {"attacks": attacks}, home=folder / "labels")
    count = sum(times for (activity, _), times in passed.items() if activity.startswith("steal"))
    images = Counter(image for _, image in passed.elements())
    yield Comparison(
        f"`steal` with `access: labels`, sigmas 0 and 0.02, {records} + {records} records",
        f"its {count:,} images at our bare forward rate",
        count * each,
        rows["seconds_steal"].sum(),
        f"of the whole trial's {images.total():,} images, {images.total() - len(images):,} were repeats",
    )
