"""Put into the store all that the trials read, so that workers need no files and no internet."""

import sys
from dataclasses import asdict

from doubledip.data import Dataset, partition
from doubledip.errors import InputError
from doubledip.pipeline.split import Split
from doubledip.pipeline.trial import Trial
from doubledip.spec import code
from doubledip.spec.keys import seed_of
from doubledip.storage import names
from doubledip.sweep.inputs import Data, Inputs
from doubledip.sweep.provenance import Provenance
from doubledip.sweep.state import State


def stage(inputs: Inputs, state: State) -> list[Trial]:
    """Returns the trials that are left to run."""
    store, trials = state.store, state.trials
    unfinished = [trial for trial in trials if state.missing(trial)]
    _check(inputs, unfinished)
    try:
        # MLflow's models are rebuilt from the weights and the code, so finished trials need them too.
        for name, backbone in {
            t.target.weights: t.settings.backbone for t in trials if t.target.weights
        }.items():
            if not store.digest(name):
                store.write(name, inputs.read_weights(backbone))
        for file in {file for trial in trials for file in trial.code}:
            store.write_json(names.code(file), asdict(code.registered(file)))
        for data in inputs.datasets.values():
            if data.catalog and not store.digest(names.catalog(data.fingerprint)):
                store.write(names.catalog(data.fingerprint), data.catalog.to_bytes())
        splits = {spec.split: (trial, spec is trial.shadow) for trial in unfinished for spec in trial.models}
        for name in splits.keys() - store.collect(names.SPLITS, splits, store.digest):
            store.write(name, _cut(inputs, *splits[name], name).to_bytes())
        for data in {t.fingerprint: inputs.data(t.settings) for t in unfinished}.values():
            if data.catalog and data.catalog.test and not store.digest(names.test_set(data.fingerprint)):
                test = _dataset(inputs, data).test
                assert test, "the catalog has one"
                store.write(names.test_set(data.fingerprint), Split.of_test_set(test).to_bytes())
        _remember(inputs, state)
    except OSError as error:
        raise store.unusable(error) from None
    return unfinished


def _remember(inputs: Inputs, state: State) -> None:
    """Save the manifest, with where each row and model will lie and which data it is of."""
    manifest, earlier, server = inputs.manifest, inputs.earlier, inputs.workspace.server
    for trial in state.trials:
        used = [manifest.provenance.setdefault(trial.fingerprint, Provenance())]
        for spec in trial.models:
            used[0].models[spec.name] = [spec.split, *([spec.weights] if spec.weights else [])]
        for sigma in trial.rows:
            old = outdated.names if (outdated := state.outdated(trial, sigma)) else None
            state.history.remember(trial, sigma, old)
            if old:
                new = Provenance(reader_version=old.reader_version)
                used.append(manifest.provenance.setdefault(old.fingerprint, new))
                used[-1].models.setdefault(old.model, [old.split])
        if dataset := inputs.data(trial.settings).dataset:
            for each in used:
                each.locate(dataset)
    if server and server not in manifest.servers:
        manifest.servers.append(server)
    if manifest.displaces(earlier):
        print(
            f'The name "{manifest.name}" was last used by {earlier.file}. The two sweeps share one MLflow '
            "experiment; to keep them apart, give this one a `name` of its own.",
            file=sys.stderr,
        )
    manifest.save(state.store, earlier)


def _check(inputs: Inputs, trials: list[Trial]) -> None:
    """The checks that need torch or ART, which `plan` leaves out to stay quick."""
    # `plan` has checked the resolution of every other kind of backbone.
    for backbone, resolution in {(t.settings.backbone, t.settings.resolution) for t in trials}:
        if resolution is None or not backbone.startswith("timm/"):
            continue
        from doubledip.models.weights import check_resolution

        try:
            check_resolution(backbone, resolution)
        except InputError as error:
            raise inputs.sweep.error("resolution", error) from None
    for attack in {attack.label: attack for trial in trials for attack in trial.settings.attacks}.values():
        try:
            attack.check()
        except InputError as error:
            raise inputs.sweep.error("attacks", error) from None


def _dataset(inputs: Inputs, data: Data) -> Dataset:
    if data.dataset is None:
        problem = f"these images of {data.name} are not in the store; run or submit where the data is"
        raise inputs.sweep.error("dataset", problem)
    return data.dataset


def _cut(inputs: Inputs, trial: Trial, shadow: bool, name: str) -> Split:
    settings = trial.settings
    dataset = _dataset(inputs, inputs.data(settings))
    parts = partition(dataset.catalog, settings.size, settings.seed, shadow=shadow)
    return Split.cut(dataset, parts, canaries=settings.canaries, seed=seed_of(name))
