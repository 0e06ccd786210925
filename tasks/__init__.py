"""Prefect tasks, one stage a file. They hand each other small references, never data."""
