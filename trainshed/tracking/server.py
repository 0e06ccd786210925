"""MLflow's server as one lean process, on the home's store."""

import os
from typing import Any

from trainshed.home import Home
from trainshed.tracking.relocation import artifacts_beside, settle


def application() -> Any:
    home = Home.current()
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=home.mlflow_store,
        _MLFLOW_SERVER_ARTIFACT_ROOT=artifacts_beside(home.mlflow_file).as_uri(),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_ENABLE_AI_GATEWAY="false",
        MLFLOW_SERVER_DISABLE_SECURITY_MIDDLEWARE="true",  # the guard is stricter: this admits any local port's pages
    )
    from mlflow.server.asgi import app  # reads the environment as it is imported
    from mlflow.server.handlers import initialize_backend_stores

    with home.lock("mlflow-schema"):
        initialize_backend_stores(home.mlflow_store, home.mlflow_store, os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"])
    settle(home)
    return app
