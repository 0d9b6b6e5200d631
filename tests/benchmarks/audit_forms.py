"""One fine-tuned ResNet-18, audited as a checkpoint, as ONNX and through a wrapper.

    python tests/benchmarks/audit_forms.py DATA.npz [--attacks A,B] [--forms checkpoint onnx wrapper]

DATA.npz holds `images` and `labels`. The model is trained as an ordinary torchvision script would do it.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms

import doubledip

SIZE, SIDE, EPOCHS = 500, 64, 4
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def fine_tune(images, labels, classes):
    torch.manual_seed(0)
    net = torchvision.models.resnet18()
    # These are torchvision's own weights.
    net.load_state_dict(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict())
    net.fc = nn.Linear(512, classes)
    steps = transforms.Compose(
        [transforms.Resize(SIDE), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    )
    data = [(steps(Image.fromarray(image)), int(label)) for image, label in zip(images, labels, strict=True)]
    optimizer = torch.optim.SGD(net.parameters(), lr=0.001, momentum=0.9)
    for _ in range(EPOCHS):
        for batch, targets in torch.utils.data.DataLoader(data, 32, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(batch), targets).backward()
            optimizer.step()
    return net.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--attacks")
    parser.add_argument("--forms", nargs="+", default=["checkpoint", "onnx", "wrapper"])
    options = parser.parse_args()
    data = np.load(options.data)
    order = np.random.default_rng(0).permutation(len(data["labels"]))
    members, others = (
        (data["images"][part], data["labels"][part]) for part in order[: 2 * SIZE].reshape(2, -1)
    )
    net = fine_tune(*members, int(data["labels"].max()) + 1)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, onnx = Path(scratch, "model.pth"), Path(scratch, "model.onnx")
        torch.save(net.state_dict(), checkpoint)
        torch.onnx.export(net, (torch.zeros(1, 3, SIDE, SIDE),), onnx, verbose=False)
        forms = {
            "checkpoint": ("resnet18", checkpoint, {"resolution": SIDE}),
            "onnx": (onnx, None, {"mean": MEAN, "std": STD}),
            "wrapper": (
                nn.Sequential(transforms.Resize(SIDE), transforms.Normalize(MEAN, STD), net),
                None,
                {},
            ),
        }
        for form in options.forms:
            model, weights, settings = forms[form]
            began = time.process_time()
            # Some datasets hold near-copies, which a random split puts on both sides.
            settings |= {"checks": False}
            found = doubledip.audit(
                model, members, others, weights=weights, attacks=options.attacks, overrides=settings
            )
            figures = (
                found.results.filter(regex=r"^(acc(_members)?|(asr|auc|seconds)(_[a-z]+)?)$").iloc[0].dropna()
            )
            print(form, f"{time.process_time() - began:.0f} s of CPU", found.rows[0].warnings)
            print(" ".join(f"{name}={value:.1f}" for name, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
