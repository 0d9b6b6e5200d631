"""What bfloat16 changes: the tables under Precision in docs/speed.md. It needs a CPU with AVX512-BF16.

python tests/benchmarks/precision.py cifar10.npz [training] [attacks] [protect]
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from pages import table

import doubledip
from doubledip.defenses.dp import DP
from doubledip.defenses.privacy.head import fit_head
from doubledip.defenses.privacy.sums import PrivateSums
from doubledip.models.backbones import backbone
from doubledip.models.catalog import BUILT_IN, HEAD_LAYERS, Architecture
from doubledip.models.network import Network
from doubledip.models.weights import fetch_weights
from doubledip.pipeline.context import Context
from doubledip.pipeline.run_trial import run_trial
from doubledip.pipeline.stored_features import load_features
from doubledip.storage.workspace import Workspace
from doubledip.sweep.staging import stage
from doubledip.sweep.sweep import Sweep

CPU, CORES = torch.device("cpu"), torch.get_num_threads()
DTYPES = (torch.float32, torch.bfloat16)


def measured(data, module, dtype, grid, **settings):
    """The rows of trials that run in this process, where the precision of `module` can be set."""
    grid = {"backbone": "resnet18", "dataset": data, "size": 300, "seed": [1, 2, 3]} | grid
    settings |= {"name": "precision", "grid": grid, "training": {"epochs": 10}}
    with tempfile.TemporaryDirectory() as home, patch(f"{module}.fast_dtype", lambda _: dtype):
        sweep = Sweep(settings, Workspace(home), fetch=True)
        sweep.store.open(create=True)
        for trial in stage(sweep.inputs, sweep.state):
            run_trial(Context(CPU, sweep.store, batch=32, threads=CORES, workers=CORES), trial)
        return doubledip.results(settings, home=home), doubledip.records(settings, home=home)


def figures(rows, attacks):
    columns = {"Accuracy": "acc"} | {attack: f"asr_{attack}" for attack in attacks}
    return {title: ", ".join(f"{each:.1f}" for each in rows[name]) for title, name in columns.items()}


def training(data):
    for frozen, resolution in ((50, 64), ("scratch", 32)):
        for dtype in DTYPES:
            settings = {"resolution": resolution, "attacks": ["entropy", "span"]}
            rows, _ = measured(data, "doubledip.training.trainable", dtype, {"frozen": frozen}, **settings)
            line = {"Frozen": frozen, "px": resolution, "Trained in": str(dtype).removeprefix("torch.")}
            yield line | figures(rows, settings["attacks"])


def attacks(data):
    """Both precisions attack the same heads, with the same noise."""
    few = {"records": 12}
    smoothed = {"gap": {}, "entropy": {}, "lira": {}, "bim": few, "distance": few}
    for sigma, chosen in ((0.02, smoothed), (0, {"hsj": few | {"queries": 300}})):
        settings = {"resolution": 48, "smoothing": {"sigma": sigma}}
        settings["attacks"] = [{name: options} for name, options in chosen.items()]
        found = [measured(data, "doubledip.models.rough", dtype, {}, **settings) for dtype in DTYPES]
        for name in chosen:
            line = {"Attack": name, "sigma": sigma}
            for dtype, (rows, _) in zip(DTYPES, found, strict=True):
                line[str(dtype).removeprefix("torch.")] = ", ".join(f"{x:.1f}" for x in rows[f"auc_{name}"])
            exact, rounded = (records[name][records["sigma"] == sigma] for _, records in found)
            ratio = (rounded / exact)[exact > 0].median()
            yield line | {"Distances": f"× {ratio:.3f}" if name in ("bim", "hsj") else ""}


def private_heads(data, members=500, tested=300, draws=20):
    """The accuracy on float32 features of `protect`'s heads, fitted on features of each precision."""
    arrays, frozen = np.load(data), BUILT_IN["dinov2"].layers - HEAD_LAYERS
    images, labels = arrays["images"][: members + tested], torch.tensor(arrays["labels"]).long()
    shape = Architecture(backbone="dinov2", classes=10, resolution=224, frozen=frozen)
    context = Context(CPU, batch=1, threads=CORES, workers=CORES)
    weights = fetch_weights("dinov2", None)
    exact, rough = (
        load_features(context, Network(shape, weights, CPU, dtype=dtype), some, "", lambda _: None)
        for dtype, some in zip(DTYPES, (images, images[:members]), strict=True)
    )
    print(f"mean cosine {torch.cosine_similarity(exact[:members], rough).mean():.4f}")
    for dtype, features in zip(DTYPES, (exact[:members], rough), strict=True):
        right = []
        for _ in range(draws):
            sums = PrivateSums(np.arange(members), DP(max_asr=60).noise())
            head = fit_head(
                features, torch.eye(10)[labels[:members]], sums, backbone("dinov2").layout_features
            )
            right.append(
                100
                * ((exact[members:] @ head.T).argmax(1) == labels[members : members + tested]).float().mean()
            )
        print(f"{dtype}: accuracy {np.mean(right):.1f} ± {np.std(right) / draws**0.5:.1f}")


if __name__ == "__main__":
    file, parts = str(Path(sys.argv[1]).absolute()), sys.argv[2:] or ["training", "attacks", "protect"]
    if "training" in parts:
        print(table(training(file)))
    if "attacks" in parts:
        print(table(attacks(file)))
    if "protect" in parts:
        private_heads(file)
