"""Metrics, comparisons, the gate and the checks of new data."""
