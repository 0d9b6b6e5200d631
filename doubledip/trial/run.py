"""A whole trial, from the store and back into it."""

import os
import socket
from collections.abc import Sequence
from functools import cache

import numpy as np
import safetensors.numpy

from doubledip.keys import key
from doubledip.trial import cost
from doubledip.trial.context import Context
from doubledip.trial.examination import Examiner
from doubledip.trial.fitting import Trained, Workshop, subsets
from doubledip.trial.probing import References, Subject
from doubledip.trial.spec import Fit, Trial, scores_name


def train_references(workshop: Workshop, stages: Sequence[Fit]) -> References | None:
    if not stages:
        return None
    trained = [workshop.trained(stage) for stage in stages]
    inside = np.concatenate([subsets(stage, workshop.split(stage.split)) for stage in stages])
    return References(cache(lambda: workshop.model(trained)), key([each.digest for each in trained]), inside)


def run_trial(context: Context, trial: Trial) -> None:
    """Store every row of the trial that is not stored yet."""
    workshop = Workshop(context, trial.target)
    backbone = cache(lambda: workshop.network.public_features())

    def subject(stage: Fit, trained: Trained, references: References | None = None) -> Subject:
        return Subject(
            model=cache(lambda: workshop.model([trained])),
            digest=trained.digest,
            split=workshop.split(stage.split),
            split_name=stage.split,
            forward_seconds=cost.forward_seconds(stage),
            trained_share=cost.trained_share(stage),
            references=references,
            backbone=backbone,
        )

    trained = workshop.trained(trial.target)
    (model,) = trained.models
    target = subject(trial.target, trained, train_references(workshop, trial.references))
    shadow = subject(trial.shadow, workshop.trained(trial.shadow)) if trial.shadow else None
    examiner = Examiner(context, trial.cell, target, trial.classes, shadow)
    placement = {
        "host": socket.gethostname(),
        "device": context.device.type,
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        "batch": context.batch,
    }
    for sigma, name in trial.rows.items():
        if (context.store.read_json(name) or {}).get("model") != trained.digest:
            findings = examiner.examine(sigma)
            context.store.write(scores_name(name), safetensors.numpy.save(findings.scores))
            row = {
                "metrics": findings.metrics | model.metrics,
                "details": findings.details,
                "curve": model.curve,
            }
            context.store.write_json(name, row | {"model": trained.digest, "placement": placement})
