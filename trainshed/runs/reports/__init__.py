"""What a run tells people, in its log, Prefect and MLflow."""
