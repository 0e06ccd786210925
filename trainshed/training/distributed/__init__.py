"""What several workers exchange, and how they start."""
