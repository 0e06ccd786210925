"""DLRM: embeddings, their pairwise dot products, and an MLP."""
