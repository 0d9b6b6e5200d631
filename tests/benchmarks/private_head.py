"""The accuracy of `dp` on DINOv2's features, beside tuned Opacus: the table in docs/protect.md.

python tests/benchmarks/private_head.py DATA CACHE [--bfloat16]

DATA holds cifar10.npz and gtsrb.npz, with `images` and `labels`, and MedMNIST's pneumoniamnist.npz.
CACHE is a folder that keeps their features.
"""

import argparse
import itertools
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from opacus import PrivacyEngine

from doubledip.defenses.dp import DP
from doubledip.defenses.privacy.head import STEPS, fit_head
from doubledip.defenses.privacy.sums import PrivateSums
from doubledip.models.backbones import backbone
from doubledip.models.bodies import preparation, pretrained_body
from doubledip.models.pixels import to_tensor
from doubledip.models.weights import fetch_weights

#: The dataset, its training images, public images, and the bound.
ROWS = [
    ("cifar10", 500, 0, 60),
    ("cifar10", 1000, 0, 60),
    ("cifar10", 1000, 0, 55),
    ("cifar10", 500, 0, 55),
    ("cifar10", 500, 700, 55),
    ("pneumoniamnist", 500, 0, 60),
    ("gtsrb", 500, 0, 60),
    ("gtsrb", 5000, 0, 60),
]
#: All settings were chosen on other seeds than SEEDS. Each seed's noise is drawn REPEATS times.
SEEDS, TUNING_SEEDS, REPEATS = range(5, 10), (100, 101), 3
LAYOUT = backbone("dinov2").layout_features


@cache
def features_and_labels(file, kept, dtype):
    data = np.load(file)
    parts = [""] if "images" in data else ["train_", "val_", "test_"]
    images, labels = (np.concatenate([data[part + name] for part in parts]) for name in ("images", "labels"))
    if not kept.exists():
        images = images if images.ndim == 4 else images[..., None].repeat(3, -1)
        prepare, body = (
            preparation("dinov2", 224),
            pretrained_body("dinov2", 224, fetch_weights("dinov2", None)),
        )
        body.to(dtype)
        with torch.no_grad():
            batches = (prepare(to_tensor(images[at : at + 8], "cpu")) for at in range(0, len(images), 8))
            torch.save(torch.cat([body(batch.to(dtype)).float() for batch in batches]), kept)
    return torch.load(kept), torch.tensor(labels.ravel(), dtype=torch.int64)


def ours(features, labels, classes, public, bound):
    sums = PrivateSums(np.arange(len(labels)), DP(max_asr=bound).noise())
    head = fit_head(features, torch.eye(classes)[labels], sums, LAYOUT, public if len(public) else None)
    return lambda queries: queries @ head.T


def opacus(features, labels, classes, public, bound, *, rate, clip, width):
    """Full-batch DP-SGD on the first `width` features, centred on the public images if there are any."""
    centre = public.mean(0) if len(public) else 0
    head, inputs = torch.nn.Linear(width, classes), (features - centre)[:, :width]
    for tensor in head.parameters():
        torch.nn.init.zeros_(tensor)
    model, optimizer, loss, _ = PrivacyEngine().make_private(
        module=head,
        optimizer=torch.optim.SGD(head.parameters(), rate / clip),
        criterion=torch.nn.CrossEntropyLoss(),
        data_loader=torch.utils.data.DataLoader(inputs, len(inputs)),
        noise_multiplier=DP(max_asr=bound).noise(1, STEPS),
        max_grad_norm=clip,
        poisson_sampling=False,
        grad_sample_mode="ghost",
    )
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(model(inputs), labels).backward()
        optimizer.step()
    return lambda queries: (queries - centre)[:, :width] @ head.weight.T + head.bias


def accuracy(method, features, labels, size, public, bound, seed):
    """On all the images that are neither trained on nor public."""
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(labels)))
    train, free, test = order.tensor_split([size, size + public])
    model = method(features[train], labels[train], int(labels.max()) + 1, features[free], bound)
    return 100 * float((model(features[test]).argmax(1) == labels[test]).float().mean())


def on_published_test(file, features, labels, seed, size=500, bound=60):
    """Trained on MedMNIST's other splits, and tested on its test split, which comes last."""
    start = len(labels) - len(np.load(file)["test_labels"])
    train = np.random.default_rng(seed).permutation(start)[:size]
    model = ours(features[train], labels[train], 2, [], bound)
    return 100 * float((model(features[start:]).argmax(1) == labels[start:]).float().mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--bfloat16", action="store_true", help="three times faster on a CPU that has it")
    given = parser.parse_args()
    given.cache.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    dtype = torch.bfloat16 if given.bfloat16 else torch.float32
    grid = [
        partial(opacus, rate=rate, clip=clip, width=width)
        for rate, clip, width in itertools.product((2, 4, 8, 16, 32, 64), (0.3, 1), (LAYOUT, 2 * LAYOUT))
    ]
    print(
        "| data | images | public | proven ASR | doubledip | lowest to highest seed | tuned Opacus | with |"
    )
    for name, *row in ROWS:
        file = given.data / f"{name}.npz"
        data = features_and_labels(file, given.cache / f"{name}.{dtype}.pt", dtype)

        def by_seed(method, seeds=SEEDS, repeats=REPEATS, arguments=(*data, *row)):
            return np.mean(
                [[accuracy(method, *arguments, seed) for seed in seeds] for _ in range(repeats)], 0
            )

        best = max(grid, key=lambda method: by_seed(method, TUNING_SEEDS, 1).mean())
        own = by_seed(ours)
        if name == "pneumoniamnist":
            found = [on_published_test(file, *data, seed) for seed in SEEDS for _ in range(REPEATS)]
            print(f"| {name}, on its published test split | {np.mean(found):.1f} |")
        cells = name, *row, f"{own.mean():.1f}", f"{own.min():.1f} to {own.max():.1f}"
        print(
            "|", *(f"{cell} |" for cell in (*cells, f"{by_seed(best).mean():.1f}", best.keywords)), flush=True
        )


if __name__ == "__main__":
    main()
