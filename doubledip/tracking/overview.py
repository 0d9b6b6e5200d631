"""What MLflow shows of a sweep as a whole: each run's verdict, the saved view and the one current report."""

import contextlib
from collections.abc import Callable, Iterator
from importlib.metadata import version

from mlflow import MlflowException
from mlflow.entities import RunTag
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from doubledip.reporting.standings import standings
from doubledip.reporting.verdict import Verdict, judge
from doubledip.spec.keys import key
from doubledip.sweep.state import State
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.commands import model_commands, sweep_commands
from doubledip.tracking.experiment import Experiment
from doubledip.tracking.links import link_rows
from doubledip.tracking.notes import experiment_note, note_tags, run_note
from doubledip.tracking.runs import NAME, RUN_NAME, Run, row_key, run_contents, run_names
from doubledip.tracking.search import find_runs
from doubledip.tracking.view import VIEW_TAG, saved_view

REPORT_FILE = "report.html"
#: An experiment's tags: the run that holds its report, and a hash of what that report is about.
REPORT_RUN, REPORT_CONTENT = "doubledip.report_run", "doubledip.report_content"
LEFT_OUT = "outdated, or no longer in the sweep"


class Overview:
    def __init__(self, experiment: Experiment, sweep: Sweep) -> None:
        self.client, self.id, self.sweep = experiment.client, experiment.id, sweep

    def open(self, state: State) -> None:
        """Give a new experiment its view and its links, before any row has finished."""
        found = self.client.get_experiment(self.id)
        if VIEW_TAG not in found.tags:
            self._describe(judge(link_rows(state, {}), self.sweep.max_asr), None)

    def close(self, state: State) -> None:
        """Show the verdict of a sweep that has ended, at its own bound."""
        verdict = judge(link_rows(state, find_runs(self.client, self.id)), self.sweep.max_asr)

        def page() -> str:
            from doubledip.reporting.report import render_report

            return render_report(self.sweep.name, verdict, sweep_commands([self.sweep]))

        self.publish(state, verdict, page)

    def publish(self, state: State, verdict: Verdict, page: Callable[[], str]) -> None:
        """Make the runs, the view, the description and the report all give this verdict."""
        runs = find_runs(self.client, self.id)
        for run, tags in self._run_tags(state, verdict, runs):
            if changed := [
                RunTag(name, value) for name, value in tags.items() if run.tags.get(name) != value
            ]:
                self.client.log_batch(run.id, tags=changed)
        current = [runs[each.identity].id for each in run_contents(state) if each.identity in runs]
        everyone = [run.id for run in runs.values()]
        self._describe(verdict, self._attach_report(verdict, page, current or everyone, everyone))

    def _run_tags(
        self, state: State, verdict: Verdict, runs: dict[str, Run]
    ) -> Iterator[tuple[Run, dict[str, str]]]:
        names, rest = run_names(verdict.rows), dict(runs)
        of_row = {row_key(row): each for each in standings(verdict).values() for row in each.setting.rows}
        for content in run_contents(state):
            if run := rest.pop(content.identity, None):
                standing = of_row[row_key(content.row)].of_seed(content.row)
                if content.failure:
                    tags = {"verdict": "undecided", "reason": "its trial failed"}
                    note = [
                        "**undecided**: its trial failed. `traceback.txt`, among the artifacts, says why."
                    ]
                else:
                    tags = {"verdict": standing.outcome, "reason": standing.why}
                    commands = model_commands(f"runs:/{run.id}/model", content.trial, self.sweep.workspace)
                    note = run_note(self.id, standing, verdict, commands)
                tags |= {"max_asr": f"{verdict.max_asr:g}", "access": verdict.access}
                tags |= {"risk": content.risk(verdict.access)}
                yield run, tags | note_tags(run.tags, note) | _renamed(run, names[row_key(content.row)])
        for run in rest.values():
            # Its number may now be another setting's, and its verdict may have been overturned.
            name = run.tags.get(NAME, "")
            tags = _renamed(run, name.partition(" ")[2]) if name.startswith("#") else {}
            tags |= {"verdict": "undecided", "reason": LEFT_OUT}
            yield run, tags | note_tags(run.tags, [f"**undecided**: this run is {LEFT_OUT}."])

    def _attach_report(
        self, verdict: Verdict, page: Callable[[], str], holders: list[str], runs: list[str]
    ) -> str | None:
        """The UI shows only runs' artifacts, so the report goes with one of `holders`, which is returned."""
        if not holders:
            return None
        tags = self.client.get_experiment(self.id).tags
        earlier = tags.get(REPORT_RUN)
        holder = earlier if earlier in holders else holders[0]
        rows = [
            (row.params, row.status, row.metrics, row.details.get("findings"), row.model_uri)
            for row in verdict.rows
        ]
        content = key(rows, verdict.max_asr, verdict.access, version("doubledip"))
        if holder == earlier and tags.get(REPORT_CONTENT) == content and self._has_report(holder):
            return holder
        # Release 0.1.0 left a report on every run that had ever won. A deleted run may be gone for good.
        for run in [earlier] if earlier else runs:
            with contextlib.suppress(MlflowException):
                if self._has_report(run):
                    self._artifacts(run).delete_artifacts(REPORT_FILE)
        self.client.log_text(holder, page(), REPORT_FILE)
        self.client.set_experiment_tag(self.id, REPORT_RUN, holder)
        self.client.set_experiment_tag(self.id, REPORT_CONTENT, content)
        return holder

    def _artifacts(self, run: str) -> ArtifactRepository:
        location = self.client.get_run(run).info.artifact_uri
        return get_artifact_repository(location, tracking_uri=self.sweep.workspace.tracking_uri)

    def _has_report(self, run: str) -> bool:
        return any(file.path == REPORT_FILE for file in self._artifacts(run).list_artifacts())

    def _describe(self, verdict: Verdict, report_run: str | None) -> None:
        found = self.client.get_experiment(self.id)
        tags = {VIEW_TAG: saved_view(verdict, found.creation_time or 0)}
        tags |= note_tags(found.tags, experiment_note(self.id, verdict, report_run))
        for name, value in tags.items():
            if found.tags.get(name) != value:
                self.client.set_experiment_tag(self.id, name, value)


def _renamed(run: Run, name: str) -> dict[str, str]:
    """The tags that rename a run, unless the user has given it a name of their own."""
    return {NAME: name, RUN_NAME: name} if run.tags.get(RUN_NAME) == run.tags.get(NAME) else {}
