"""The verbs. Each raises InputError on bad input, and imports only what it needs.

`overrides` is what `--set` gives: `{"grid.seed": [0, 1]}` or `["grid.seed=[0, 1]"]`. `places` are
`home`, `store` and `tracking_uri`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from doubledip.api.sweep import Places, Sweep, open_workspace
from doubledip.errors import InputError
from doubledip.storage.workspace import PathLike
from doubledip.sweep.document import Overrides

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame

    from doubledip.auditing.run import Audit
    from doubledip.serving.protected import ProtectedModel


def plan(sweep: PathLike, *, overrides: Overrides = (), **places: Unpack[Places]) -> DataFrame:
    """One line per trial, with its split, its status and the cost that is left. Downloads nothing."""
    return _frame(Sweep(sweep, overrides, places).plan())


def run(
    sweep: PathLike, *, overrides: Overrides = (), address: str | None = None, **places: Unpack[Places]
) -> DataFrame:
    """Run what is not finished yet and return the results. A failed trial shows in `status`."""
    return _run(Sweep(sweep, overrides, places, fetch=True), address, resume=False)


def resume(
    sweep: PathLike, *, overrides: Overrides = (), address: str | None = None, **places: Unpack[Places]
) -> DataFrame:
    """`run`, but only for a sweep that was started before."""
    return _run(Sweep(sweep, overrides, places, fetch=True), address, resume=True)


def submit(
    sweep: PathLike,
    *,
    overrides: Overrides = (),
    address: str | None = None,
    detach: bool = False,
    **places: Unpack[Places],
) -> str:
    """Run the sweep as a Ray job and return the job's id: at once if `detach`, or else when it has ended."""
    from doubledip.api import running

    ids: list[str] = []
    if (
        running.submit(
            Sweep(sweep, overrides, places, fetch=True), address, detach=detach, announce=ids.append
        )
        == 2
    ):
        raise InputError(f"job {ids[0]} refused the sweep; its log says why")
    return ids[0]


def status(sweep: PathLike, *, overrides: Overrides = (), **places: Unpack[Places]) -> DataFrame:
    """One line per trial: finished, running, waiting, or failed with its cause and traceback."""
    return _frame(Sweep(sweep, overrides, places).status())


def results(sweep: PathLike, *, overrides: Overrides = (), **places: Unpack[Places]) -> DataFrame:
    """One line per trial and sigma."""
    return _results(Sweep(sweep, overrides, places))


def model_uris(sweep: PathLike, *, overrides: Overrides = (), **places: Unpack[Places]) -> DataFrame:
    """The URI of each row's model, beside its accuracy and ASR."""
    return _frame(Sweep(sweep, overrides, places).models())


def records(sweep: PathLike, *, overrides: Overrides = (), **places: Unpack[Places]) -> DataFrame:
    """Every attacked record's scores. This says who is a member: it is as sensitive as the data."""
    return _frame(list(Sweep(sweep, overrides, places).records()))


def report(
    sweep: PathLike,
    *,
    out: PathLike = "report.html",
    max_asr: float = 55,
    figures: PathLike | None = None,
    figure_format: str = "svg",
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> Path:
    """Write the HTML report, and attach it to the sweep's MLflow experiment."""
    folder = Path(figures) if figures else None
    Sweep(sweep, overrides, places).report(
        Path(out), max_asr=max_asr, figures=folder, figure_format=figure_format
    )
    return Path(out)


def ui(*, port: int = 5000, **places: Unpack[Places]) -> None:
    """Serve the MLflow UI on loopback until interrupted."""
    from doubledip.tracking.server import serve

    serve(open_workspace(places), port)


def audit(
    model: Any,
    members: Any,
    nonmembers: Any,
    *,
    attacks: Sequence[Any] | str | None = None,
    out: PathLike | None = None,
    weights: PathLike | None = None,
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> Audit:
    """Attack a model that exists already. docs/audit.md lists what `model` and the two sets can be."""
    from doubledip.auditing.run import run_audit
    from doubledip.auditing.spec import audit_settings

    settings = audit_settings(attacks, overrides)
    folder, file = (Path(path) if path else None for path in (out, weights))
    return run_audit(
        model, members, nonmembers, settings, weights=file, out=folder, workspace=open_workspace(places)
    )


def load_model(model: PathLike, **places: Unpack[Places]) -> ProtectedModel:
    """A row's model, smoothing included, from its URI or an exported folder."""
    from doubledip.serving.protected import ProtectedModel

    return ProtectedModel(str(model), open_workspace(places))


def predict(model: PathLike, images: Any, **places: Unpack[Places]) -> ndarray:
    """A class for each image file, or each image of an array."""
    return load_model(model, **places).predict(images)


def export(model: PathLike, out: PathLike, *, scores: bool = False, **places: Unpack[Places]) -> Path:
    """Copy a row's model, weights and all, into a folder. Served, it gives probabilities only if `scores`."""
    from doubledip.serving import folder

    folder.export(str(model), Path(out), open_workspace(places), scores=scores)
    return Path(out)


def _run(sweep: Sweep, address: str | None, *, resume: bool) -> DataFrame:
    from doubledip.api import running

    running.run(sweep, address, resume=resume)
    return _results(sweep)


def _results(sweep: Sweep) -> DataFrame:
    from doubledip.reporting.tables import flat

    return _frame(flat(sweep.rows(), sweep.attacks))


def _frame(lines: list[dict[str, Any]]) -> DataFrame:
    import pandas

    return pandas.DataFrame(lines)
