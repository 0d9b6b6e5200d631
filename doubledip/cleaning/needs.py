"""What in the store a sweep still shows, or would read if it were run again."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from doubledip.data import Catalog
from doubledip.errors import InputError
from doubledip.pipeline.trial import Trial
from doubledip.spec import code
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.sweep.grid import SweepFile
from doubledip.sweep.history import History
from doubledip.sweep.inputs import Inputs, dataset_label
from doubledip.sweep.manifest import Manifest
from doubledip.sweep.state import State
from doubledip.sweep.trials import plan_trial


class Needs:
    """Rows, scores, attacks and findings are not listed here: they stay for as long as their model does."""

    def __init__(self, workspace: Workspace, manifest: Manifest) -> None:
        self.workspace, self.manifest = workspace, manifest
        #: Every model that the sweep is known to have had, with its data's fingerprint and its other inputs.
        self.models = {
            model: (fingerprint, inputs)
            for fingerprint, provenance in manifest.provenance.items()
            for model, inputs in provenance.models.items()
        }
        #: Those of them that it still uses.
        self.used: set[str] = set()
        #: The names of its trials' rows, failures and code, by their model.
        self.outcomes: dict[str, set[str]] = {}
        #: The catalogs of its datasets as they are on this machine today.
        self.catalogs: list[Catalog] = []

    def find(self) -> None:
        """The last start counts, and so does the sweep's file, since `--set` may have narrowed that start."""
        last, written = self.manifest.sweep, self.manifest.written
        self._add(last, stored=True, last_start=True, own=True)
        if written:
            with suppress(InputError):  # It may run only with `--set`.
                self._add_file(written)
        if path := self.manifest.file:
            try:
                if (today := SweepFile.read(path, shown_as=last.file, folder=Path(last.folder))) != written:
                    self._add_file(today)
            except InputError:
                if not written:  # Nothing else tells what the file asked for.
                    raise

    def names(self, models: Collection[str]) -> set[str]:
        """The blobs that the sweep needs if, of its models, these stay."""
        found = {names.code(code.file_of(pinned)) for pinned in self.manifest.code.values()}
        for model in self.models.keys() & models:
            fingerprint, inputs = self.models[model]
            found |= {model, *inputs, names.catalog(fingerprint), names.test_set(fingerprint)}
            found |= self.outcomes.get(model, set())
        return found

    def _add_file(self, file: SweepFile) -> None:
        """Once with the data, weights and code of the last start, and once with those that it names today."""
        last = self.manifest.sweep
        own = file.header["name"] == last.header["name"]
        if (as_started := replace(file, header=file.header | last.header)) != last:
            self._add(as_started, stored=True, last_start=False, own=own)
        self._add(file, stored=False, last_start=False, own=own)

    def _add(self, sweep: SweepFile, *, stored: bool, last_start: bool, own: bool) -> None:
        """After `--set name=`, a file is not the sweep's `own`, and only the models that it began count."""
        inputs = Inputs(sweep, self.workspace, stored=stored, fetch=False, earlier=self.manifest)
        history, trials = History(inputs), list(self._trials(inputs, last_start=last_start))
        self.catalogs += [data.dataset.catalog for data in inputs.datasets.values() if data.dataset]
        state = State(self.workspace.store, trials, history)
        for trial in trials:
            weights = [trial.target.weights] if trial.target.weights else []
            if own or trial.target.name in self.models:
                self.models |= {
                    spec.name: (trial.fingerprint, [spec.split, *weights]) for spec in trial.models
                }
                self.used |= {spec.name for spec in trial.models}
                outcomes = self.outcomes.setdefault(trial.target.name, set())
                outcomes.update(trial.rows.values(), [trial.failure], map(names.code, trial.code))
            for sigma in trial.rows:
                for old in history.earlier(trial, sigma):
                    self.models.setdefault(old.model, (old.fingerprint, [old.split, *weights]))
                    if sigma in state.missing(trial):
                        self.used.add(old.model)

    def _trials(self, inputs: Inputs, *, last_start: bool) -> Iterator[Trial]:
        for typed, settings in inputs.sweep.trials(inputs.pin):
            staged = self.manifest.datasets.get(dataset_label(settings))
            # Nothing is stored of a dataset that has no catalog, as after a withdrawal.
            if inputs.stored and not (staged and inputs.stored_catalog(staged)):
                continue
            try:
                yield plan_trial(inputs, typed, settings)
            except InputError:
                if last_start:
                    raise
