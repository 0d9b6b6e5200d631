"""How much disk space the unfinished trials of a sweep will take."""

import math

from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.split import MOST_TEST_IMAGES, STARTS
from doubledip.storage import names
from doubledip.sweep.inputs import Inputs
from doubledip.sweep.state import State

#: A weight takes 4 bytes; the rest allows for the statistics of normalisation layers and the file's index.
BYTES_PER_WEIGHT = 4.2
#: A row's scores, figures and pages, in the store and in MLflow.
ROW_BYTES = 100_000


def disk_needed(inputs: Inputs, state: State) -> list[int]:
    """Bytes for each trial, at most. What several trials share is counted for the first of them."""
    blobs: list[dict[str, float]] = []
    for trial in state.trials:
        data = inputs.data(trial.settings)
        image = math.prod(data.shape) * 3 * (2 if data.catalog and data.catalog.bits > 8 else 1)
        sizes: dict[str, float] = {trial.rows[sigma]: ROW_BYTES for sigma in state.missing(trial)}
        for spec in state.untrained(trial):
            sizes[spec.name] = _model_bytes(spec)
            sizes[spec.split] = (2 * spec.size + STARTS) * image
            if spec.head_only:
                sizes[f"{trial.features}/{spec.split}"] = 2 * spec.size * spec.facts.width * BYTES_PER_WEIGHT
            if spec.weights:
                sizes[spec.weights] = spec.facts.parameters * BYTES_PER_WEIGHT
        if sizes and data.catalog and data.catalog.test:
            sizes[names.test_set(data.fingerprint)] = min(len(data.catalog.test), MOST_TEST_IMAGES) * image
        blobs.append(sizes)
    counted = state.store.names(names.SPLITS) | state.store.names(names.WEIGHTS)
    needed = []
    for sizes in blobs:
        needed.append(round(sum(size for name, size in sizes.items() if name not in counted)))
        counted.update(sizes)
    return needed


def _model_bytes(spec: ModelSpec) -> float:
    """Only trained layers are stored. The last layers hold most of a body's weights, so all of them count."""
    parameters = spec.facts.parameters
    head = spec.architecture.classes * spec.facts.width
    return max(1, len(spec.references)) * (head + (0 if spec.head_only else parameters)) * BYTES_PER_WEIGHT
