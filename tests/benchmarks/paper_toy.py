"""Run every paper sweep to the end at a toy size, with generated images and random weights.

    python tests/benchmarks/paper_toy.py

It shows that the sweeps run, and nothing of their numbers. It needs about 25 GB of disk for VGG-19.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
from facenet_pytorch import InceptionResnetV1

import doubledip
from doubledip.sweep.grid import shipped_sweeps

NETWORKS = {"vgg19": "vgg19", "resnet18": "resnet18", "swin_t": "swin_tiny_patch4_window7_224"}


def main(folder):
    images = np.random.default_rng(0).integers(0, 256, (64, 8, 8, 3), np.uint8)
    np.savez(folder / "toy.npz", images=images, labels=np.arange(64) % 2)
    toy = {
        "size": 8,
        "records": 1,
        "training.epochs": 1,
        "smoothing.samples": 1,
        "smoothing.candidates": [0.02],
    }
    toy |= {f"datasets.{name}": folder / "toy.npz" for name in ("cifar10", "gtsrb", "celeba")}
    toy["attacks"] = [{"bim": 1}, {"hsj": 10}, "entropy"]
    for name in (*NETWORKS, "facenet"):
        network = timm.create_model(NETWORKS[name]) if name in NETWORKS else InceptionResnetV1()
        safetensors.torch.save_file(network.state_dict(), folder / f"{name}.safetensors")
        toy[f"weights.{name}"] = folder / f"{name}.safetensors"
    finished = True
    for sweep in sorted(name for name in shipped_sweeps() if name.startswith("paper/")):
        # One name makes them one experiment, so that each model is uploaded once.
        results = doubledip.run(
            sweep, home=folder / "home", overrides=toy | {"name": "toy", "resolution": 80}
        )
        print(sweep, results["status"].value_counts().to_dict(), flush=True)
        finished &= set(results["status"]) == {"finished"}
    return finished


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
