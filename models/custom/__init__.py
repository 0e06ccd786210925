"""A torch module of the user's own, over the same encoded rows and embedding table as the click models."""
