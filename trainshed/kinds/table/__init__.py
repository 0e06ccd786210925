"""Rows with a label."""
