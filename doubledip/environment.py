"""Process-wide state that Ray and MLflow depend on: environment variables and signal handlers."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any


def opt_out() -> None:
    """No usage reports and no chatter. This must run before Ray, MLflow or ONNX Runtime is imported."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1")
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
    }.items():
        os.environ.setdefault(name, value)


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def handling(handlers: Mapping[signal.Signals, Any]) -> Iterator[None]:
    """Only the main thread gets signals, so elsewhere this does nothing."""
    main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, handler or signal.SIG_DFL)
        for number, handler in handlers.items()
        if main
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
