"""Finding a sweep's experiment and runs by their tags, which stay when the user renames them."""

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from doubledip.spec.keys import key
from doubledip.tracking.runs import CONTENT, MODEL, ROW, Run

#: The experiment's tag that holds a hash of its sweep's name.
SWEEP = "doubledip.sweep"


def find_experiment(client: MlflowClient, sweep: str) -> Experiment | None:
    """One that release 0.1.0 made has no tag until it is next written to, and is found by its name."""
    if tagged := client.search_experiments(ViewType.ALL, filter_string=f"tags.`{SWEEP}` = '{key(sweep)}'"):
        return tagged[0]
    named = client.get_experiment_by_name(sweep)
    return None if named is None or SWEEP in named.tags else named


def find_runs(client: MlflowClient, experiment_id: str) -> dict[str, Run]:
    """By the identity of their rows."""
    runs: dict[str, Run] = {}
    token = None
    while True:
        page = client.search_runs([experiment_id], f"tags.`{ROW}` != ''", page_token=token)
        for run in page:
            tags, params = run.data.tags, run.data.params
            model = tags.get(MODEL), params.get("sigma"), params.get("smoothing.samples")
            runs[tags[ROW]] = Run(
                run.info.run_id, tags.get(CONTENT), run.info.status == "RUNNING", model, tags
            )
        if not (token := page.token):
            return runs
