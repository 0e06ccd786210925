"""Data from other machines, copied into the home so that all later stages read local files."""
