"""The machines and workers of one run."""
