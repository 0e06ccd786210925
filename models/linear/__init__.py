"""A linear model over ids and binned numbers."""
