"""Training with gradients, on a CPU or a GPU."""
