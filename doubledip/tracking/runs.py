"""What MLflow should show for each row. Nothing here can be linked to a record."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from doubledip.defenses.dp import DP
from doubledip.pipeline.findings import RISK, AttackerAccess, missing_attacks, rounded_up
from doubledip.pipeline.rows import Row, varying
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.reporting.pooling import DIGITS, pool
from doubledip.spec.keys import key
from doubledip.sweep.state import Failure, State

#: A run's tags: which row it is, a hash of all that it shows, and the digest of the weights that it measured.
ROW, CONTENT, MODEL = "doubledip.row", "doubledip.content", "doubledip.model"
#: The tags of a run's name, and of the name that doubledip last gave it.
RUN_NAME, NAME = "mlflow.runName", "doubledip.name"
#: The metrics that are logged first, and with the run's model too.
HEADLINE = ("acc", "risk_weights", "risk_labels", "asr_proven", "balanced_acc", "acc_baseline")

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
    tags: dict[str, str]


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
        return key(self.row.params, self.risk(self.row.access), outcome)

    @property
    def model(self) -> str:
        return self.result["model"] if self.result else "none"

    @property
    def metrics(self) -> dict[str, float]:
        """The row's, and `risk_weights` or `risk_labels` once every attack for that access has run."""
        details, metrics = self.row.details, self.row.metrics
        complete = [access for access in RISK if metrics and not missing_attacks(details, access)]
        metrics = metrics | {f"risk_{access}": metrics[RISK[access]] for access in complete}
        names = dict.fromkeys([*(name for name in HEADLINE if name in metrics), *metrics])
        return {name: rounded(name, metrics[name]) for name in names}

    def risk(self, access: AttackerAccess) -> str:
        """Its ASR as text, which can say that a figure from too few attacks is only a floor."""
        if not self.result:
            return "not measured"
        floor = "at least " if missing_attacks(self.row.details, access) else ""
        return f"{floor}{round(self.row.metrics[RISK[access]], DIGITS):.1f}"

    @property
    def tags(self) -> dict[str, str]:
        """New figures may overturn a verdict, so the run has none until the whole sweep is judged again."""
        settings, placement = self.trial.settings, (self.result or {}).get("placement", {})
        tags = {
            "verdict": "undecided",
            "reason": "the sweep has not ended",
            "risk": self.risk(self.row.access),
            "status": self.row.status,
            MODEL: self.model,
            "doubledip.attacks": ", ".join(attack.label for attack in settings.attacks),
            "doubledip.records": str(settings.records),
            "mlflow.source.name": "doubledip run",
            "mlflow.source.type": "LOCAL",
        }
        tags |= {f"doubledip.{name}": str(value) for name, value in placement.items()}
        return tags | ({"doubledip.error": self.failure.cause[:4000]} if self.failure else {})

    @property
    def params(self) -> dict[str, str]:
        """The result columns, and the recipe that the model really followed."""
        target, params = self.trial.target, dict[str, object](self.row.params)
        # A private head has an optimiser of its own, which takes nothing else from its recipe.
        own_optimiser = isinstance(target.defense, DP) and target.head_only
        for name, value in target.recipe:
            if name in target.recipe.model_fields_set or not own_optimiser:
                params[f"training.{name}"] = "default" if value is None else value
        params |= {"smoothing.samples": self.trial.settings.smoothing.samples} if self.sigma else {}
        return {name: str(value) for name, value in params.items()}


def rounded(metric: str, value: float) -> float:
    """Two decimals, or three significant digits below 1. A proven bound is rounded up."""
    if metric == "epsilon" or metric.endswith("_proven"):
        return rounded_up(value, 2)
    return round(round(value, DIGITS), 2) if abs(value) >= 1 else float(f"{value:.3g}")


def row_key(row: Row) -> Hashable:
    return frozenset(row.params.items())


def run_names(rows: Sequence[Row]) -> dict[Hashable, str]:
    """By `row_key`, the name of each row's setting, and its seed if the sweep has several."""
    seeds = "seed" in varying(rows)
    return {
        row_key(row): setting.name + f", seed {row.params['seed']}" * seeds
        for setting in pool(rows)
        for row in setting.rows
    }


def run_contents(state: State) -> Iterator[RunContent]:
    for trial in state.trials:
        for sigma, name in trial.rows.items():
            stored = state.finished.get(name)
            failure = None if stored else state.failures.get(trial.failure)
            if stored or failure:
                yield RunContent(
                    trial, sigma, state.row(trial, sigma), stored.result if stored else None, failure
                )
