"""Recipes: their settings, and reading them from YAML with errors that name the line."""
