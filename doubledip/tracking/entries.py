"""What MLflow should show for each row. Nothing here can be linked to a record."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from doubledip.keys import key
from doubledip.planning.state import Failure, State
from doubledip.reporting.rows import Row
from doubledip.sweep.spec import Sigma
from doubledip.trial.spec import Trial

#: Tags: which row a run is, which version of that row it shows in full, and which weights that measured.
ROW, CONTENT, MODEL = "doubledip.row", "doubledip.content", "doubledip.model"


@dataclass(frozen=True)
class Run:
    """A run as it was found."""

    id: str
    content: str | None
    running: bool


@dataclass(frozen=True)
class Entry:
    trial: Trial
    sigma: Sigma
    row: Row
    result: dict[str, Any] | None
    failure: Failure | None

    @cached_property
    def identity(self) -> str:
        """The attacks are left out, so that adding one extends the row's run."""
        columns = {name: value for name, value in self.row.params.items() if not name.startswith("training.")}
        return key(columns, self.trial.target.name, self.sigma and self.trial.cell.smoothing.samples)

    @cached_property
    def content(self) -> str:
        outcome = (self.trial.rows[self.sigma], self.result["model"]) if self.result else self.failure
        return key(self.row.params, outcome)

    @property
    def name(self) -> str:
        """The UI shows about twenty characters, so what usually differs comes first."""
        cell = self.trial.cell
        start = "NTL" if self.trial.target.architecture.frozen is None else f"TL-{cell.frozen}"
        defense = "" if cell.defense.name == "none" else f" {cell.defense.label}"
        rest = f"{cell.backbone} {cell.dataset} size={cell.size} seed={cell.seed}"
        return f"{start} σ={self.sigma}{defense} {rest}"

    @property
    def model(self) -> str:
        return self.result["model"] if self.result else "none"

    @property
    def params(self) -> dict[str, str]:
        cell = self.trial.cell
        settings = {
            f"training.{name}": "default" if value is None else value for name, value in cell.training
        }
        settings |= {"smoothing.samples": cell.smoothing.samples} if self.sigma else {}
        return {name: str(value) for name, value in (settings | self.row.params).items()}


def entries(state: State) -> Iterator[Entry]:
    """One for each row that has finished or failed."""
    for trial in state.trials:
        for sigma, name in trial.rows.items():
            result = state.results.get(name)
            failure = None if result else state.failures.get(trial.failure)
            if result or failure:
                yield Entry(trial, sigma, state.row(trial, sigma), result, failure)
