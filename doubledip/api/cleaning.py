"""The verb that deletes."""

import json
from collections.abc import Iterator
from typing import Any, Unpack

from rich.filesize import decimal

from doubledip.api.places import Places, open_workspace
from doubledip.errors import InputError, suggest
from doubledip.sweep.locate import SweepLike


def clean(
    sweep: SweepLike | None = None,
    *,
    dry_run: bool = False,
    format: str | None = None,
    **places: Unpack[Places],
) -> Any:
    """Delete what no sweep needs, and all that came from images that have left their dataset.

    Given a `sweep`, it deletes all of that one instead, but for what another sweep shares. It deletes from
    the store, the cache and MLflow, and with `dry_run` only says what it would delete.

    Returns a dict, or text for the `format` "table" or "json". It counts the `withdrawn` images of each
    dataset, the files in each folder of the `store`, their `bytes` and MLflow's `weights` files. It lists
    MLflow's `runs` and `registered` models, other `files`, and `notes` on what was not checked or deleted.
    """
    if format not in (None, "table", "json"):
        raise InputError(f'--format: "{format}" is unknown; {suggest(str(format), ["table", "json"])}')
    from doubledip.cleaning.run import run_clean

    summary = run_clean(open_workspace(places), sweep, dry_run=dry_run)
    if format == "table":
        return "".join(f"{line}\n" for line in _lines(summary))
    return json.dumps(summary, indent=1) + "\n" if format else summary


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    verb = "Would delete" if summary["dry_run"] else "Deleted"
    for place, count in summary["withdrawn"].items():
        yield f"{place} has lost {count} of its images."
    if summary["store"]:
        counts = ", ".join(f"{folder} {count}" for folder, count in summary["store"].items())
        yield f"{verb} {decimal(summary['bytes'])} from the store, in these files: {counts}"
    if summary["weights"]:
        yield f"{verb} {summary['weights']} of MLflow's weights files."
    titles = {"runs": "from MLflow", "registered": "from MLflow's registry", "files": "from the workspace"}
    for kind, title in titles.items():
        if summary[kind]:
            yield f"{verb} {title}:"
            yield from (f"  {each}" for each in summary[kind])
    if not any(summary[kind] for kind in ("store", "weights", *titles)):
        yield "There is nothing to delete."
    yield from summary["notes"]
