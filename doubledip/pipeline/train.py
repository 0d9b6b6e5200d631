"""Train: the paper's Stage 1, for a target model or for its reference models."""

from collections.abc import Sequence

import numpy as np
import torch

from doubledip.data import halves
from doubledip.defenses.base import Defense
from doubledip.errors import InputError
from doubledip.models.file_format import ModelFile, TrainedModel, from_bytes
from doubledip.models.network import Network
from doubledip.pipeline import cost
from doubledip.pipeline.context import Context, Step
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.split import Split
from doubledip.spec.keys import seed_of
from doubledip.spec.recipe import Recipe
from doubledip.training.runtime import Runtime
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer


def build_network(context: Context, spec: ModelSpec, base: bytes | None) -> Network:
    """`base` holds the pretrained weights that `spec.weights` names; None from scratch."""
    state = None if base is None else from_bytes(base)
    return Network(spec.architecture, state, context.device, base_key=spec.weights)


def train(context: Context, spec: ModelSpec, network: Network, split: Split) -> ModelFile:
    """The models of `spec`: from the store if it has them, and otherwise trained and stored."""
    if stored := context.read(spec.name):
        return ModelFile(stored)
    chosen = subsets(spec, split)
    used = np.flatnonzero(chosen.any(0))
    activity = "training reference models" if spec.references else "training"
    step = Step(context, spec.name, activity=activity, cost=cost.training_seconds(spec))
    torch.set_num_threads(context.threads)
    models = fit(
        network,
        split.images[used],
        split.labels[used],
        subsets=chosen[:, used],
        groups=split.groups_of(used),
        recipe=spec.recipe,
        defense=spec.defense,
        seeds=[seed_of(spec.name, number) for number in range(len(chosen))],
        runtime=step,
    )
    file = ModelFile.of(models)
    step.finish(file.payload)
    return file


def subsets(spec: ModelSpec, split: Split) -> np.ndarray:
    """bool [M, N]: which of the split's records each of the spec's models is trained on."""
    if not spec.references:
        return split.member[None]
    drawn = halves(len(split.labels), split.groups, max(spec.references) + 2, seed_of(spec.split))
    return drawn[list(spec.references)]


def fit(
    network: Network,
    images: np.ndarray,
    labels: np.ndarray,
    *,
    subsets: np.ndarray,
    groups: np.ndarray | None,
    recipe: Recipe,
    defense: Defense,
    seeds: Sequence[int],
    runtime: Runtime,
) -> list[TrainedModel]:
    """One model for each row of `subsets` [M, N], which marks the records that the model may depend on."""
    classes, count = torch.tensor(labels, dtype=torch.int64), network.architecture.classes
    sets = []
    for subset, seed in zip(subsets, seeds, strict=True):
        rows = torch.from_numpy(np.flatnonzero(subset))
        sets.append(TrainingSet(rows, torch.nn.functional.one_hot(classes[rows], count).float(), int(seed)))
    work = float(subsets.sum()) * defense.cost(network.head_only)
    models = defense.train(Trainer(network, images, classes, groups, recipe, runtime, work), sets)
    head = {"head.weight": (count, network.width), "head.bias": (count,)}
    if len(models) != len(sets) or any(
        name not in model.state or model.state[name].shape != shape
        for model in models
        for name, shape in head.items()
    ):
        raise InputError(f"{defense.name}: `train` must return a model for each set, whose state has {head}")
    runtime.report_progress(1.0)
    return models
