"""The baseline: the sweep script that a researcher would write with Ray Tune, PyTorch, ART and MLflow.

python plain.py RECORDS.npz OUT_FOLDER RECORDS
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn

RESOLUTION, EPOCHS, FROZEN, SIGMAS, SAMPLES, HSJ_ITERATIONS = 224, 30, [40, 50, 60], [0, 0.02], 4, 10


class Model(nn.Module):
    def __init__(self, frozen, name="resnet18.tv_in1k", resolution=RESOLUTION):
        super().__init__()
        self.net, self.resolution = timm.create_model(name, pretrained=True, num_classes=10), resolution
        self.register_buffer("mean", torch.tensor(self.net.pretrained_cfg["mean"])[:, None, None])
        self.register_buffer("std", torch.tensor(self.net.pretrained_cfg["std"])[:, None, None])
        for parameter in list(self.net.parameters())[:frozen]:
            parameter.requires_grad_(False)

    def forward(self, images):
        images = nn.functional.interpolate(images.float(), self.resolution, mode="bilinear")
        return self.net((images - self.mean) / self.std)


class Smooth(nn.Module):
    def __init__(self, model, sigma):
        super().__init__()
        self.model, self.sigma = model, sigma

    def forward(self, images):
        copies = images.repeat(SAMPLES, 1, 1, 1)
        scores = self.model(copies + self.sigma * torch.randn_like(copies)).softmax(1)
        return scores.unflatten(0, (SAMPLES, -1)).mean(0).clamp_min(1e-30).log()


def train(model, images, targets, epochs=EPOCHS):
    model = model.to(images.device)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, targets), 32, shuffle=True)
    optimizer = torch.optim.SGD(
        [p for p in model.parameters() if p.requires_grad], 0.01, 0.9, weight_decay=1e-4
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()
    for _ in range(epochs):
        for batch, wanted in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), wanted).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def predict(model, images):
    return torch.cat([model(batch) for batch in images.split(64)])


def smallest_bim(classifier, images, labels):
    """Bisect each record's budget on a log scale, to about 1%, with ten BIM steps each time."""
    from art.attacks.evasion import BasicIterativeMethod

    low, high = (np.full((len(labels), 1, 1, 1), size, np.float32) for size in (1e-4, 0.1))
    for _ in range(9):
        size = np.sqrt(low * high)
        attack = BasicIterativeMethod(
            classifier, size, size / 4, max_iter=10, batch_size=len(size), verbose=False
        )
        flipped = classifier.predict(attack.generate(images, labels)).argmax(1) != labels
        high[flipped], low[~flipped] = size[flipped], size[~flipped]
    return high.ravel()


def trial(config):
    import mlflow
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import PyTorchClassifier

    torch.manual_seed(0)
    np.random.seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data, out = np.load(config["data"]), Path(config["out"])
    images = torch.tensor(data["images"], device=device).permute(0, 3, 1, 2) / 255
    labels, size = data["labels"], len(images) // 2
    trained = train(Model(config["frozen"]), images[:size], torch.tensor(labels[:size], device=device))
    mlflow.set_tracking_uri(f"sqlite:///{out}/mlflow.db")
    mlflow.set_experiment("plain")
    for sigma in SIGMAS:
        model = Smooth(trained, sigma).eval() if sigma else trained
        scores = predict(model, images).log_softmax(1).cpu().numpy()
        right = scores.argmax(1) == labels
        chosen = np.r_[: config["records"], size : size + config["records"]]
        chosen = chosen[right[chosen]]  # A misclassified record is at distance 0.
        records = images[chosen].cpu().numpy()
        classifier = PyTorchClassifier(
            model, nn.CrossEntropyLoss(), records.shape[1:], 10, clip_values=(0, 1)
        )
        moved = HopSkipJump(classifier, max_iter=HSJ_ITERATIONS, verbose=False).generate(
            records, labels[chosen]
        )
        found = {
            "acc": 100 * right[size:].mean(),
            "records": chosen.tolist(),
            "entropy": scores[chosen, labels[chosen]].tolist(),
            "hsj": np.linalg.norm((moved - records).reshape(len(records), -1), axis=1).tolist(),
            "bim": smallest_bim(classifier, records, labels[chosen]).tolist(),
        }
        (out / f"{config['frozen']}-{sigma}.json").write_text(json.dumps(found))
        with mlflow.start_run():
            mlflow.log_params({"frozen": config["frozen"], "sigma": sigma})
            mlflow.log_metrics({"acc": found["acc"]})
            mlflow.log_dict(found, "scores.json")
            mlflow.pytorch.log_model(
                model, name="model", serialization_format="pickle", pip_requirements=["torch"]
            )


def main(data, out, records):
    # Only to start Ray without its requests for cloud metadata.
    from doubledip.runner.cluster import connect

    with connect(None):
        import mlflow
        import ray
        from ray import tune

        mlflow.MlflowClient(f"sqlite:///{out}/mlflow.db").create_experiment("plain", f"{out}/artifacts")
        grid = {"frozen": tune.grid_search(FROZEN), "data": data, "out": out, "records": int(records)}
        # One trial at a time on the whole machine, so that no core waits for a last trial.
        has = ray.cluster_resources()
        whole = tune.with_resources(trial, {"cpu": has["CPU"], "gpu": min(1, has.get("GPU", 0))})
        results = tune.Tuner(
            whole, param_space=grid, run_config=tune.RunConfig(storage_path=out, verbose=0)
        ).fit()
    for error in results.errors:
        raise error


if __name__ == "__main__":
    main(*sys.argv[1:])
