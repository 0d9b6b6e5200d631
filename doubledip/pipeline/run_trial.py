"""A sweep's work on one worker: the pipeline, from the store and back into it."""

import os
import socket
import time
from dataclasses import replace

import numpy as np
import safetensors.numpy

from doubledip.attacks.gap import Gap
from doubledip.models.file_format import ModelFile
from doubledip.models.network import Network
from doubledip.pipeline.attack import run_attack
from doubledip.pipeline.attacked import AttackedModel, References
from doubledip.pipeline.context import Context
from doubledip.pipeline.evaluate import Evaluator
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.split import Split
from doubledip.pipeline.stored_features import load_features
from doubledip.pipeline.train import build_network, train
from doubledip.pipeline.trial import Trial
from doubledip.storage import names


def train_stored(context: Context, spec: ModelSpec) -> ModelFile:
    """Train a model whose inputs are in the store."""
    return train(context, spec, *_inputs(context, spec))


def run_trial(context: Context, trial: Trial) -> None:
    """Store every row of the trial that is not stored yet."""
    started = time.time()
    network, split = _inputs(context, trial.target)
    store = context.store
    assert store
    _load_features(context, trial, network, split)
    file = train(context, trial.target, network, split)
    target, shadow = AttackedModel.of(trial.target, network, file, split), None
    if trial.references:
        target = replace(target, references=References.train(context, trial.references, network, split))
    if spec := trial.shadow:
        others = Split.from_bytes(store.require(spec.split))
        _load_features(context, trial, network, others)
        shadow = AttackedModel.of(spec, network, train(context, spec, network, others), others)
    defense, (model,) = trial.target.defense, file.models
    bare = target.without_answer() if defense.changes_answers else None
    evaluator = Evaluator(context, trial.settings, target, trial.classes, trial.target.traits, shadow, bare)
    # A verdict may rest on a proof, so only doubledip's own defenses can claim one.
    claims = {name: value for name, value in model.metrics.items() if not (defense.file and "proven" in name)}
    placement = {
        "host": socket.gethostname(),
        "device": context.device.type,
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        "batch": context.batch,
    }
    training_seconds = time.time() - started
    for sigma, name in trial.rows.items():
        if (store.read_json(name) or {}).get("model") != file.digest:
            begun = time.time()
            found = evaluator.evaluate(sigma)
            chosen = found.metrics.get("sigma_chosen", sigma)
            found.metrics.update(_test_metrics(context, trial, network, target, chosen))
            store.write(names.scores(name), safetensors.numpy.save(found.scores))
            store.write_json(
                f"{names.findings(file.digest)}/{names.hash_of(name)}", found.details["findings"]
            )
            row = {"metrics": claims | found.metrics, "details": found.details, "curve": model.curve}
            timing = {"started": started, "seconds": training_seconds + time.time() - begun}
            store.write_json(name, row | {"model": file.digest, "placement": placement, "timing": timing})


def _test_metrics(
    context: Context, trial: Trial, network: Network, target: AttackedModel, sigma: Sigma
) -> dict[str, float]:
    """The accuracy on the dataset's published test set, if it has one. `gap` scores a right answer as 1."""
    name = names.test_set(trial.fingerprint)
    if not (payload := context.read(name)):
        return {}
    test = Split.from_bytes(payload)
    if not sigma:
        _load_features(context, trial, network, test)
    tested, records = replace(target, split=test, split_name=name), np.arange(len(test.labels))
    measured, _ = run_attack(context, tested, Gap(), trial.settings, float(sigma), records)
    return {"acc_test": 100 * float(measured["score"].mean())}


def _load_features(context: Context, trial: Trial, network: Network, split: Split) -> None:
    if network.head_only:
        context.activity = "computing features"
        load_features(context, network, split.images, trial.fingerprint, lambda share: None)


def _inputs(context: Context, spec: ModelSpec) -> tuple[Network, Split]:
    assert context.store, "a trial reads its inputs from the store"
    base = context.store.require(spec.weights) if spec.weights else None
    return build_network(context, spec, base), Split.from_bytes(context.store.require(spec.split))
