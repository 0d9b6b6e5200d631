"""Measure and limit what a small image classifier reveals about its training set."""

from typing import TYPE_CHECKING, Any

from doubledip.environment import opt_out
from doubledip.errors import InputError

if TYPE_CHECKING:
    from doubledip.api import (
        audit,
        export,
        load_model,
        model_uris,
        plan,
        predict,
        records,
        report,
        results,
        resume,
        run,
        status,
        submit,
        ui,
    )

__all__ = [
    "InputError",
    "audit",
    "export",
    "load_model",
    "model_uris",
    "plan",
    "predict",
    "records",
    "report",
    "results",
    "resume",
    "run",
    "status",
    "submit",
    "ui",
]

opt_out()


def __getattr__(name: str) -> Any:
    """The verbs load on first use, which keeps `doubledip --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'doubledip' has no attribute {name!r}")
    from doubledip import api

    return getattr(api, name)
