"""The work that a sweep has left, in the pieces that Ray Tune schedules."""

from dataclasses import dataclass, field

from doubledip.pipeline import cost
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.rows import grouped
from doubledip.pipeline.trial import Trial
from doubledip.sweep.state import State


@dataclass(frozen=True)
class Job:
    """Train one model, and finish every trial that is about it."""

    model: ModelSpec
    #: Empty for a job that only trains a model for another job.
    trials: tuple[Trial, ...]
    label: str
    seconds: float
    #: The users' own files that it needs.
    code: frozenset[str]
    #: Jobs that must finish first, since they train models that this one reads.
    prerequisites: tuple["Job", ...] = field(default=(), repr=False)


def jobs_left(state: State) -> list[Job]:
    unfinished = [trial for trial in state.trials if state.missing(trial)]
    return [_job(state, trials) for trials in grouped(unfinished, lambda trial: trial.target.name).values()]


def _job(state: State, trials: list[Trial]) -> Job:
    target, label = trials[0].target, trials[0].label
    code = frozenset(file for trial in trials for file in trial.code)
    models = list({spec.name: spec for trial in trials for spec in state.untrained(trial)}.values())
    rows = [(trial, sigma) for trial in trials for sigma in state.missing(trial)]
    if target.head_only or all(spec.name == target.name for spec in models):
        seconds = cost.seconds(models, rows) + sum(map(state.feature_seconds, trials))
        return Job(target, tuple(trials), label, seconds, code)
    # Several long trainings are worth spreading over workers.
    first = [
        Job(spec, (), f"{label} ({_role(spec, target)})", cost.training_seconds(spec), code)
        for spec in models
    ]
    return Job(target, tuple(trials), label, cost.seconds([], rows), code, tuple(first))


def _role(spec: ModelSpec, target: ModelSpec) -> str:
    if spec.references:
        return f"reference model {spec.references[0] + 1}"
    return "target model" if spec.name == target.name else "shadow model"
