"""The local Prefect and MLflow servers, and the worker."""
