"""`clean`, from finding what stays to deleting the rest."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from requests import RequestException

from doubledip.cleaning import leftovers
from doubledip.cleaning.erasure import Erasure, waiting_erasures
from doubledip.cleaning.stays import Stays
from doubledip.cleaning.sweeps import stored_sweeps, sweep_to_delete
from doubledip.cleaning.tracked import Tracked
from doubledip.errors import InputError
from doubledip.storage import blobs, names
from doubledip.storage.lease import CLEANING, any_driver, lease
from doubledip.storage.workspace import Workspace
from doubledip.sweep.locate import SweepLike
from doubledip.tracking.database import follow_move
from doubledip.tracking.experiment import DONE, without_retries


def run_clean(workspace: Workspace, sweep: SweepLike | None, *, dry_run: bool) -> dict[str, Any]:
    store = workspace.store
    store.open(create=False)
    if store.format() is None:
        raise InputError(f"{store.location}: there is no store here; check --home and --store")
    # A driver that starts from now on sees this lease, and one that started earlier is seen here.
    with contextlib.nullcontext() if dry_run else lease(store, CLEANING) as claim, without_retries():
        if driver := any_driver(store):
            raise InputError(f"a sweep is running ({driver.owner}); wait for it to end, or stop it")
        try:
            cleaning = _Cleaning(workspace, sweep)
            summary = cleaning.summary()
            if claim:
                claim.check()
                cleaning.delete()
        except (MlflowException, RequestException) as error:
            raise InputError(
                f"--tracking-uri: MLflow failed, so nothing was deleted from the store: {str(error)[:200]}; "
                "run this again once it works"
            ) from None
        except OSError as error:
            raise store.unusable(error) from None
    return summary | {"dry_run": dry_run}


class _Cleaning:
    """All that is to be deleted. Finding it changes nothing."""

    def __init__(self, workspace: Workspace, sweep: SweepLike | None) -> None:
        self.workspace, self.store = workspace, workspace.store
        self.manifests = stored_sweeps(self.store)
        self.sweeps = {each.name for each in self.manifests.values()}
        self.whole = set() if sweep is None else {sweep_to_delete(sweep, self.store, self.manifests.values())}
        staying = [each for each in self.manifests.values() if each.name not in self.whole]
        self.stays = Stays(workspace, staying, one_sweep=sweep is not None)
        #: What is to be deleted from each tracking server that has not been named since.
        self.waiting = waiting_erasures(self.store)
        earlier = self.waiting.pop(workspace.server or "", Erasure())
        earlier.whole.difference_update(self.sweeps)  # A sweep of that name has been started anew.
        self.tracked = [Tracked(each, self.sweeps | earlier.sweeps) for each in self._mlflows()]

        contents = leftovers.Contents(self.store)
        registered = {run.digest for each in self.tracked for run in each.registered(outside=self.whole)}
        self.kept = self.stays.names({name for name, each in contents.digests.items() if each in registered})
        self.files = contents.leftovers(self.kept)
        self._choose_runs(contents, earlier)
        known = {model for needs, _ in self.stays.sweeps for model in needs.models}
        #: The digests of the models whose images are known.
        self.traced = {digest for name, digest in contents.digests.items() if name in known}
        labels = [label for each in staying for label in each.datasets]
        self.paths = self._orphans() + leftovers.cached_leftovers(workspace, self.stays.catalogs, labels)

    def _mlflows(self) -> Iterator[Workspace]:
        """The workspace's own database is cleaned even if a server is named."""
        own = Workspace(self.workspace.home, self.workspace.named_store, self.workspace.own_uri)
        if own.database.is_file():
            follow_move(own)
            yield own
        if self.workspace.server:
            yield self.workspace

    def _choose_runs(self, contents: leftovers.Contents, earlier: Erasure) -> None:
        kept = contents.digests_kept(self.kept)
        unneeded = {*contents.digests.values(), *contents.measured.values()} - kept
        withdrawn = {
            contents.digests[name] for name in self.stays.withdrawn_models() & contents.digests.keys()
        }
        erasure = Erasure(self.sweeps, self.whole, unneeded, (withdrawn - kept) | self.stays.withdrawn)
        # By server; None stands for the workspace's own database.
        servers = [None, *(server for each in self.manifests.values() for server in each.servers)]
        due = defaultdict[str | None, Erasure](
            Erasure, dict.fromkeys([*servers, self.workspace.server], erasure)
        )
        due[self.workspace.server] |= earlier
        for model in self.stays.withdrawn_logged():
            due[model.server] |= Erasure(runs={model.run_id})
        for each in self.tracked:
            each.choose(due.pop(each.server), kept)
        for server, left in due.items():
            if server and left:
                self.waiting[server] = self.waiting.get(server, Erasure()) | left

    def _orphans(self) -> list[Path]:
        experiments = [
            each for own in self.tracked if own.server is None for each in own.mlflow.experiments()
        ]
        return leftovers.orphaned_artifacts(
            self.workspace, {Path(e.artifact_location).name for e in experiments}
        )

    def summary(self) -> dict[str, Any]:
        folders = Counter(name.partition("/")[0] for name in self.files if not name.endswith(blobs.SHARED))
        runs = [run for each in self.tracked for run in each.doomed]
        weights = [path for each in self.tracked for shown in each.shown for path in shown.weights]
        withdrawn = {each.place: len(each.gone) for each in self.stays.comparisons if each.gone}
        return {
            "withdrawn": withdrawn,
            "store": dict(folders),
            "bytes": sum(self.files.values()),
            "weights": sum(not path.endswith(DONE) for path in weights),
            "files": list(map(str, self.paths)),
            "runs": [run.run.info.run_name for run in runs],
            "registered": [run.registered_as for run in runs if run.versions],
            "notes": list(dict.fromkeys(self._notes())),
        }

    def _notes(self) -> Iterator[str]:
        yield from self.stays.doubts(self.kept)
        for each in self.tracked:
            for run in each.registered(outside=self.whole):
                if run.digest and run.digest not in self.traced and run not in each.doomed:
                    yield f"{run.registered_as} is registered and stays, but its images are no longer known."
        for server in self.waiting:
            yield f"{server} has runs to delete too: run `doubledip clean --tracking-uri` with that address."
        if any(each.doomed and not each.mlflow.forgets for each in self.tracked):
            yield (
                "The deleted runs' files and weights are gone from the tracking server. It keeps their "
                "params and metrics until `mlflow gc` is run on it."
            )

    def delete(self) -> None:
        """MLflow comes first, since only the store can tell which of its runs must go."""
        for each in self.tracked:
            each.delete()
        for server, erasure in self.waiting.items():
            erasure.save(self.store, server)
        if self.workspace.server:
            self.store.delete(names.erasure(self.workspace.server))
        for path in self.paths:
            leftovers.delete_path(path)
        for model in self.stays.withdrawn_logged():
            self.store.delete(names.logged_model(model.run_id))
        leftovers.delete_from_store(self.store, self.files)
        for blob, manifest in self.manifests.items():
            if manifest.name in self.whole:
                self.store.delete(blob)
