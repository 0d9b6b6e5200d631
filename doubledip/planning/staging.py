"""Put into the store all that the trials read, so that workers need no files and no internet."""

from doubledip.data import partition
from doubledip.errors import InputError
from doubledip.keys import seed_of
from doubledip.models.catalog import BUILT_IN
from doubledip.planning.inputs import Inputs
from doubledip.storage.store import Store
from doubledip.trial.spec import Trial
from doubledip.trial.split import Split


def stage(inputs: Inputs, trials: list[Trial], unfinished: list[Trial]) -> None:
    store = inputs.workspace.store
    if unfinished:
        _check(inputs, unfinished)
    try:
        # MLflow's models are rebuilt from the weights, so finished trials need them too.
        for name, backbone in {t.target.weights: t.cell.backbone for t in trials if t.target.weights}.items():
            if not store.digest(name):
                _stage_weights(inputs, store, backbone, name)
        for data in inputs.datasets.values():
            if data.catalog and not store.digest(f"catalogs/{data.fingerprint}"):
                store.write(f"catalogs/{data.fingerprint}", data.catalog.to_bytes())
        splits = {fit.split: (trial, fit is trial.shadow) for trial in unfinished for fit in trial.fits}
        intact = store.collect("splits", splits, store.digest)
        for name in splits.keys() - intact:
            store.write(name, _cut(inputs, *splits[name], name).to_bytes())
        inputs.manifest.save(store)
    except OSError as error:
        raise store.unusable(error) from None


def _check(inputs: Inputs, trials: list[Trial]) -> None:
    """The checks that need torch or ART, which `plan` leaves out to stay quick."""
    # The built-in backbones work at any resolution above their least, which `plan` checks.
    others = {(t.cell.backbone, t.cell.resolution) for t in trials if t.cell.backbone not in BUILT_IN}
    for backbone, resolution in others:
        if resolution is None:
            continue
        from doubledip.models.weights import check_resolution

        try:
            check_resolution(backbone, resolution)
        except InputError as error:
            raise inputs.sweep.error("resolution", error) from None
    for attack in {attack.label: attack for trial in trials for attack in trial.cell.attacks}.values():
        try:
            attack.check()
        except InputError as error:
            raise inputs.sweep.error("attacks", error) from None


def _stage_weights(inputs: Inputs, store: Store, backbone: str, name: str) -> None:
    import safetensors.torch

    from doubledip.models.weights import fetch_weights

    file = inputs.weights_file(backbone)
    try:
        state = fetch_weights(backbone, file)
    except InputError as error:
        raise inputs.sweep.error(f"weights.{backbone}" if file else "backbone", error) from None
    store.write(name, safetensors.torch.save(state))


def _cut(inputs: Inputs, trial: Trial, shadow: bool, name: str) -> Split:
    cell = trial.cell
    dataset = inputs.data(cell).dataset
    if dataset is None:
        problem = (
            f"these images of {cell.dataset} are not in the store; run or submit the sweep where the data is"
        )
        raise inputs.sweep.error("dataset", problem)
    parts = partition(dataset.catalog, cell.size, cell.seed, shadow=shadow)
    return Split.cut(dataset, parts, canaries=cell.canaries, seed=seed_of(name))
