"""Replaying a history through retraining, in a scratch home."""
