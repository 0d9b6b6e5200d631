"""Deciding which of the store's models and inputs stay."""

from collections.abc import Collection, Iterator

from doubledip.cleaning.needs import Needs
from doubledip.cleaning.withdrawal import Comparison, Withdrawals
from doubledip.errors import InputError
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.sweep.manifest import Manifest
from doubledip.sweep.provenance import LoggedModel, logged_models


class Stays:
    """With `one_sweep`, some other sweep is being deleted, and these keep all that they have ever had."""

    def __init__(self, workspace: Workspace, manifests: Collection[Manifest], *, one_sweep: bool) -> None:
        self.one_sweep, self.logged = one_sweep, logged_models(workspace)
        withdrawals = Withdrawals(workspace)
        self.sweeps = [
            (self._needs(workspace, m), [] if one_sweep else withdrawals.of_sweep(m)) for m in manifests
        ]
        self._logged_data = {
            each.run_id: None if one_sweep else withdrawals.compare(each.fingerprint, each.provenance)
            for each in self.logged
        }
        self.comparisons = [each for _, compared in self.sweeps for each in compared]
        self.comparisons += filter(None, self._logged_data.values())
        #: The images that have left some dataset, and the fingerprints of the versions that had them.
        self.gone = frozenset[bytes]().union(*(each.gone for each in self.comparisons if each.gone))
        self.withdrawn = {each.fingerprint for each in self.comparisons if each.gone}
        #: The catalogs of the datasets that are in use, as they are today.
        self.catalogs = [each.catalog for each in withdrawals.today.values() if each]
        self.catalogs += [each for needs, _ in self.sweeps for each in needs.catalogs]

    def _needs(self, workspace: Workspace, manifest: Manifest) -> Needs:
        needs = Needs(workspace, manifest)
        try:
            needs.find()
        except InputError as error:
            if not self.one_sweep or manifest.format1_datasets:
                raise InputError(
                    f'nothing was deleted, since sweep "{manifest.name}" cannot be planned: {error}. '
                    "Run it again once that is put right, or delete it with `doubledip clean stored:NAME`"
                ) from None
        return needs

    def _is_withdrawn(self, data: Comparison) -> bool:
        """Data that is not here is judged by another copy of it. One that still has every image stays."""
        return data.fingerprint in self.withdrawn if data.gone is None else bool(data.gone)

    def withdrawn_logged(self) -> list[LoggedModel]:
        def withdrawn(data: Comparison | None) -> bool:
            return bool(data and (data.images & self.gone if data.gone is None else data.gone))

        return [each for each in self.logged if withdrawn(self._logged_data[each.run_id])]

    def withdrawn_models(self) -> set[str]:
        known = (each for needs, _ in self.sweeps for each in needs.models.items())
        return {model for model, (fingerprint, _) in known if fingerprint in self.withdrawn}

    def names(self, registered: set[str]) -> set[str]:
        """The `registered` models, which are in MLflow's registry, stay unless they are withdrawn."""
        kept, leaving = registered - self.withdrawn_models(), self.withdrawn_logged()
        kept |= {names.catalog(each.fingerprint) for each in self.logged if each not in leaving}
        for needs, compared in self.sweeps:
            withdrawn = {each.fingerprint for each in compared if self._is_withdrawn(each)}
            wanted = (
                needs.models.keys() if self.one_sweep else needs.models.keys() & (needs.used | registered)
            )
            kept |= needs.names({model for model in wanted if needs.models[model][0] not in withdrawn})
        return kept

    def doubts(self, kept: Collection[str]) -> Iterator[str]:
        """Where withdrawn images may remain."""
        for data in self.comparisons:
            if names.catalog(data.fingerprint) not in kept or self._is_withdrawn(data):
                continue
            if shared := len(data.images & self.gone):
                yield f"{data.place} has {shared} of the withdrawn images too, and its models stay."
            elif data.gone is None:
                yield f"{data.place} could not be checked for withdrawn images, and its models stay."
