"""Continuous training: from a recipe and raw files to a model that keeps itself fresh."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainshed.api import (
        backtest,
        convert,
        crossvalidate,
        init,
        join,
        load,
        loadtest,
        predict,
        promote,
        release,
        retrain,
        rollback,
        score,
        status,
        test,
        train,
        tune,
    )
    from trainshed.models.linear.strategy import Strategy
    from trainshed.runtime.errors import InputError

__all__ = [
    "InputError",
    "Strategy",
    "backtest",
    "convert",
    "crossvalidate",
    "init",
    "join",
    "load",
    "loadtest",
    "predict",
    "promote",
    "release",
    "retrain",
    "rollback",
    "score",
    "status",
    "test",
    "train",
    "tune",
]

# Libraries read these as they are imported. A user's own value wins.
for _name, _value in {
    "GOMP_SPINCOUNT": "10000",  # on a busy machine, torch's threads would spin through each other's turns
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",  # would upload the working directory's project files
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # would print a password, and break --json
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # tasks retry, and look before they create anything again
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'trainshed' has no attribute {name!r}")
    return getattr(import_module("trainshed.models.linear.strategy" if name == "Strategy" else "trainshed.api"), name)
