"""The verb that trains a classifier under a proven bound."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, Unpack

from doubledip.api.places import Places, open_workspace
from doubledip.data import describe, summary_lines
from doubledip.errors import InputError, suggest
from doubledip.protecting.inputs import open_public, open_test, open_training
from doubledip.protecting.settings import protect_settings
from doubledip.serving import folder
from doubledip.spec.document import Overrides
from doubledip.storage.workspace import PathLike
from doubledip.sweep.provenance import remember_logged_model


def protect(
    data: Any,
    out: PathLike,
    *,
    max_asr: float = 60,
    test: Any = None,
    public: Any = None,
    format: str | None = None,
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> Any:
    """Train a classifier on all of `data` so that no attack's ASR exceeds `max_asr`, and save it in `out`.

    `data` and `test` are each a folder, a manifest, an .npz file or a tuple `(images, labels[, groups])`.
    `public` holds images, with or without labels, that need no protection. The figures are written beside
    `out`, in a private report. The model is logged to MLflow if a workspace or a tracking server is named.

    Returns a dict with `asr_proven`, `epsilon`, `delta`, `unit`, `acc`, `balanced_acc`, `acc_baseline`,
    `model` and more, or text for the `format` "table" or "json". Raises SelfCheckFailed, and writes nothing,
    if an attack beats the proof.
    """
    if format not in (None, "table", "json"):
        raise InputError(f'--format: "{format}" is unknown; {suggest(str(format), ["table", "json"])}')
    settings, defense = protect_settings(max_asr, overrides)
    model, report = _destinations(Path(out))
    with tempfile.TemporaryDirectory() as scratch:
        dataset = open_training(data, settings, Path(scratch))
        print(*summary_lines(dataset.name, describe(dataset.catalog)), sep="\n", file=sys.stderr)
        test_set = open_test(test, dataset, settings, Path(scratch))
        public_set = None if public is None else open_public(public, dataset, Path(scratch))

    from doubledip.protecting.report import private_report
    from doubledip.protecting.run import run_protect

    named = any(places.values()) or any(map(os.environ.get, ("DOUBLEDIP_HOME", "MLFLOW_TRACKING_URI")))
    workspace = open_workspace(places) if named else None
    if workspace:
        from doubledip.protecting.mlflow_run import log_run, open_experiment, start_run

        experiment = open_experiment(workspace)
        workspace.create()
        workspace.store.open(create=True)
    store = workspace.store if workspace else None
    released, outcome = run_protect(dataset, test_set, public_set, settings, defense, store)
    folder.save(released, model)
    report.touch(mode=0o600)
    report.write_text(private_report(outcome, dataset.catalog, str(out), max_asr), encoding="utf-8")
    figures = outcome.figures() | {"model": str(out), "private_report": str(report)}
    lines = [
        *outcome.lines(),
        "",
        f"Model and its card: {out}",
        f"Private report, not to be shared: {report}",
    ]
    if workspace:
        params = {"backbone": settings.backbone, "defense": defense.label, "unit": outcome.unit}
        run_id = start_run(experiment, model.name)
        # Before the weights are uploaded, so that `clean` can always find them.
        remember_logged_model(workspace, run_id, dataset)
        figures["model_uri"] = log_run(experiment, run_id, model, params, figures)
        lines.append(f"In MLflow: {figures['model_uri']}")
    if format == "table":
        return "\n".join([*lines, ""])
    return json.dumps(figures, indent=1) + "\n" if format else figures


def _destinations(out: Path) -> tuple[Path, Path]:
    """The model's folder and the private report, checked before any time is spent on training."""
    folder.check_new(out)
    out = out.resolve()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise InputError(f"--out: {out.parent} cannot be written: {error.strerror}; name another") from None
    return out, out.with_name(f"{out.name}.private-report.html")
