"""The experiment's saved view: its columns, its order and its chart, in the form that MLflow's UI stores."""

import json
from typing import Any

from doubledip.pipeline.findings import RISK, missing_attacks
from doubledip.pipeline.rows import varying
from doubledip.reporting.verdict import Verdict
from doubledip.tracking.runs import run_names

VIEW_KEY = "doubledip"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
#: The two columns that MLflow always shows. The second is cut down to its icon of the run's status.
NAME, CREATED = "attributes.`Run Name`", "runDateAndNestInfo"
#: Pixels. At MLflow's own widths, a laptop would cut off the names and show only the first few columns.
WIDTHS = {CREATED: 40, "tags.`verdict`": 90, "tags.`risk`": 100, "tags.`reason`": 230}
CHARACTER_WIDTH, PADDING, WIDEST_NAME = 6, 44, 260


def runs_link(experiment_id: str) -> str:
    """What follows the server's address. Without `workflowType`, MLflow would open its GenAI pages."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def view_link(experiment_id: str, *, chart: bool = False) -> str:
    return f"{runs_link(experiment_id)}&viewStateShareKey={VIEW_KEY}" + "&compareRunsMode=CHART" * chart


def saved_view(verdict: Verdict, created_at: int) -> str:
    """The value of `VIEW_TAG`."""
    rows, access = verdict.rows, verdict.access
    # Until every run has faced all the attacks, the column is the tag, which can say "at least".
    complete = not any(missing_attacks(row.details, access) for row in rows if row.status == "finished")
    risk = f"risk_{access}" if complete else RISK[access]
    names = [("metrics", "acc"), ("metrics", risk) if complete else ("tags", "risk")]
    names += [("metrics", "asr_proven")] * any(row.defense == "dp" for row in rows)
    names += [("tags", "verdict"), *(("params", name) for name in varying(rows)), ("tags", "reason")]
    columns = [f"{kind}.`{name}`" for kind, name in names]
    widths = {
        column: PADDING
        + CHARACTER_WIDTH * max(len(name), *(len(str(r.params.get(name, ""))[:24]) for r in rows))
        for column, (_, name) in zip(columns, names, strict=True)
    }
    longest_name = max(len(name) for name in run_names(rows).values())
    widths |= WIDTHS | {NAME: PADDING + min(CHARACTER_WIDTH * longest_name, WIDEST_NAME)}
    floor = "" if complete else " (at least: some attacks have not run)"
    title = f"ASR with the {access}{floor} against accuracy. Lower right is better"
    state = {
        "selectedColumns": columns,
        "columnOrder": [NAME, CREATED, *columns],
        "columnWidths": widths,
        "orderByKey": "metrics.`acc`",
        "orderByAsc": False,
        "runsHiddenMode": "SHOW_ALL",
        **_chart(title, risk),
    }
    name = f"Verdict at ASR {verdict.max_asr:g}"
    return json.dumps({"name": name, "createdAt": created_at, "state": json.dumps(state)})


def _chart(title: str, risk: str) -> dict[str, Any]:
    """MLflow adds a chart of its own for every metric. Those follow in a section that starts folded."""
    chart = {
        "uuid": "plane",
        "type": "SCATTER",
        "metricSectionId": "headline",
        "xaxis": {"key": "acc", "type": "METRIC"},
        "yaxis": {"key": risk, "type": "METRIC"},
        "runsCountToCompare": 1000,
        "deleted": False,
        "isGenerated": False,
    }
    section = {"isReordered": False, "deleted": False}
    sections = [
        {"uuid": "headline", "name": title, "display": True, "isGenerated": False}
        | {"columns": 1, "cardHeight": 380},
        {"uuid": "metrics", "name": "Model metrics", "display": False, "isGenerated": True},
    ]
    return {
        "compareRunCharts": [chart],
        "compareRunSections": [section | each for each in sections],
        "isAccordionReordered": True,
    }
