"""What MLflow should show for each row. Nothing here can be linked to a record."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from doubledip.pipeline.findings import RISK, missing_attacks
from doubledip.pipeline.rows import Row
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.spec.keys import key
from doubledip.sweep.state import Failure, State

#: A run's tags: which row it is, a hash of all that it shows, and the digest of the weights that it measured.
ROW, CONTENT, MODEL = "doubledip.row", "doubledip.content", "doubledip.model"

#: A model as it is served: the digest of its weights, and the params `sigma` and `smoothing.samples`.
Served = tuple[str | None, str | None, str | None]


def served(digest: str, trial: Trial, sigma: Sigma) -> Served:
    return digest, str(sigma), str(trial.settings.smoothing.samples) if sigma else None


@dataclass(frozen=True)
class Run:
    """A run as it was found in MLflow."""

    id: str
    #: None until the run has been written in full.
    content: str | None
    running: bool
    model: Served


@dataclass(frozen=True)
class RunContent:
    """A row that has finished or failed, as its run should show it."""

    trial: Trial
    sigma: Sigma
    row: Row
    result: dict[str, Any] | None
    failure: Failure | None

    @cached_property
    def identity(self) -> str:
        """The attacks are left out, so that changing them extends the row's run."""
        columns = {name: value for name, value in self.row.params.items() if not name.startswith("training.")}
        return key(columns, self.trial.target.name, self.sigma and self.trial.settings.smoothing.samples)

    @cached_property
    def digest(self) -> str:
        outcome = (self.metrics, self.result["model"]) if self.result else self.failure
        return key(self.row.params, self.risk, outcome)

    @property
    def name(self) -> str:
        """The UI shows about twenty characters, so what usually differs comes first."""
        settings = self.trial.settings
        start = "NTL" if self.trial.target.architecture.frozen is None else f"TL-{settings.frozen}"
        defense = "" if settings.defense.name == "none" else f" {settings.defense.label}"
        rest = f"{settings.backbone} {settings.dataset} size={settings.size} seed={settings.seed}"
        return f"{start} σ={self.sigma}{defense} {rest}"

    @property
    def model(self) -> str:
        return self.result["model"] if self.result else "none"

    @property
    def metrics(self) -> dict[str, float]:
        """The row's, and `risk_weights` or `risk_labels` once every attack for that access has run."""
        details, metrics = self.row.details, self.row.metrics
        complete = [access for access in RISK if metrics and not missing_attacks(details, access)]
        return {f"risk_{access}": metrics[RISK[access]] for access in complete} | metrics

    @property
    def risk(self) -> str:
        """One line that says what the run's figures amount to."""
        if not self.result:
            return "not measured"
        row, metric = self.row, RISK[self.row.access]
        figure = f"{row.metrics[metric]:.1f} with {row.access}, by {row.details['behind'][metric]}"
        if missing := missing_attacks(row.details, row.access):
            return f"ASR at least {figure}; not run in full: {', '.join(missing)}"
        return f"ASR {figure}"

    @property
    def params(self) -> dict[str, str]:
        params: dict[str, object] = dict(self.row.params)
        for name, value in self.trial.target.recipe:
            params[f"training.{name}"] = "default" if value is None else value
        params |= {"smoothing.samples": self.trial.settings.smoothing.samples} if self.sigma else {}
        return {name: str(value) for name, value in params.items()}


def run_contents(state: State) -> Iterator[RunContent]:
    for trial in state.trials:
        for sigma, name in trial.rows.items():
            stored = state.finished.get(name)
            failure = None if stored else state.failures.get(trial.failure)
            if stored or failure:
                yield RunContent(
                    trial, sigma, state.row(trial, sigma), stored.result if stored else None, failure
                )
