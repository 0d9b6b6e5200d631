"""Rows that were stored by an earlier version of their method.

Changing a method, a default or a user's file changes a row's name in the store, so the old row can no longer
be found from the settings. The manifest therefore lists, under the settings as typed, where each row was put.
"""

from dataclasses import asdict, dataclass

from doubledip.data.scanning import VERSION as READER_VERSION
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.sweep import format1
from doubledip.sweep.inputs import Inputs


@dataclass(frozen=True)
class RowNames:
    """Where a row, its model and its split lie in the store, and the data that they are of."""

    row: str
    model: str
    split: str
    fingerprint: str
    reader_version: int = READER_VERSION

    @classmethod
    def of(cls, trial: Trial, sigma: Sigma) -> "RowNames":
        return cls(trial.rows[sigma], trial.target.name, trial.target.split, trial.fingerprint)


class History:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def earlier(self, trial: Trial, sigma: Sigma) -> list[RowNames]:
        """Where an outdated version of the row may lie, the latest first."""
        found = [RowNames(**each) for each in self.inputs.earlier.rows.get(_slot(trial, sigma), ())]
        found += [RowNames(*each, reader_version=1) for each in format1.rows(self.inputs, trial, sigma)]
        # A row of other images is no version of this one, unless only the way of reading them has changed.
        return [
            each
            for each in found
            if each.row != trial.rows[sigma]
            and (each.fingerprint == trial.fingerprint or each.reader_version != READER_VERSION)
        ]

    def remember(self, trial: Trial, sigma: Sigma, outdated: RowNames | None) -> None:
        """Note where the row is about to be stored, and keep its outdated version in sight until then."""
        versions = [RowNames.of(trial, sigma), *([outdated] if outdated else [])]
        self.inputs.manifest.rows[_slot(trial, sigma)] = [asdict(each) for each in versions]


def _slot(trial: Trial, sigma: Sigma) -> str:
    return f"{trial.typed} {sigma}"
