"""The verb that attacks a model that was trained elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from doubledip.api.places import Places, open_workspace
from doubledip.auditing.results import Audit
from doubledip.auditing.run import run_audit
from doubledip.auditing.settings import audit_settings
from doubledip.spec.document import Overrides
from doubledip.storage.workspace import PathLike


def audit(
    model: Any,
    members: Any,
    nonmembers: Any,
    *,
    attacks: Sequence[Any] | str | None = None,
    out: PathLike | None = None,
    weights: PathLike | None = None,
    max_asr: float | None = None,
    access: str | None = None,
    trust_code: bool = False,
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> Audit:
    """Attack a model that exists already, and return its `verdict`, its `results` and each record's scores.

    `model` is a torch module, a function of images, `FILE.py:NAME`, a backbone's name, an ONNX file, a
    model's URI or an exported folder. `weights` is a checkpoint for a module, a file's model or a backbone.
    `members` and `nonmembers` are each a dataset's path or a tuple `(images, labels[, groups])`. `out` is a
    folder for the tables and the report. `max_asr` and `access` are as in `verdict`, and `trust_code` as in
    `load_model`.
    """
    folder, file = (Path(path) if path else None for path in (out, weights))
    return run_audit(
        model,
        members,
        nonmembers,
        audit_settings(attacks, overrides, max_asr=max_asr, access=access),
        weights=file,
        out=folder,
        trust_code=trust_code,
        workspace=open_workspace(places),
    )
