"""What bfloat16 changes: the tables under Precision in docs/speed.md. It needs a CPU with AVX512-BF16.

python tests/benchmarks/precision.py cifar10.npz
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


def trained(data, frozen, resolution, dtype):
    """The trials run in this process, where the precision can be set."""
    grid = {"backbone": "resnet18", "dataset": data, "size": 300, "frozen": frozen, "seed": [1, 2, 3]}
    settings = {"name": "precision", "grid": grid, "resolution": resolution, "attacks": ["entropy", "span"]}
    settings["training"] = {"epochs": 10}
    with (
        tempfile.TemporaryDirectory() as home,
        patch("doubledip.training.trainable.fast_dtype", lambda _: dtype),
    ):
        sweep = Sweep(settings, Workspace(home), fetch=True)
        sweep.store.open(create=True)
        for trial in stage(sweep.inputs, sweep.state):
            run_trial(Context(CPU, sweep.store, threads=CORES, workers=CORES), trial)
        rows = doubledip.results(settings, home=home)
    columns = {"Accuracy": "acc", "entropy": "asr_entropy", "span": "asr_span"}
    return {"Frozen": frozen, "px": resolution, "Trained in": str(dtype).removeprefix("torch.")} | {
        title: ", ".join(f"{each:.1f}" for each in rows[name]) for title, name in columns.items()
    }


def private_heads(data, members=500, tested=300, draws=20):
    """The accuracy on float32 features of `protect`'s heads, fitted on features of each precision."""
    arrays, frozen = np.load(data), BUILT_IN["dinov2"].layers - HEAD_LAYERS
    images, labels = arrays["images"][: members + tested], torch.tensor(arrays["labels"]).long()
    shape = Architecture(backbone="dinov2", classes=10, resolution=224, frozen=frozen)
    context, weights = Context(CPU, batch=1, threads=CORES, workers=CORES), fetch_weights("dinov2", None)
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
    file = str(Path(sys.argv[1]).absolute())
    print(table(trained(file, *model, dtype) for model in ((50, 64), ("scratch", 32)) for dtype in DTYPES))
    private_heads(file)
