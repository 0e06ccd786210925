"""Registered models: their versions, champion and history."""
