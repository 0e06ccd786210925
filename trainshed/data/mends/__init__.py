"""Reading on where files have a few bad rows, or other columns than before."""
