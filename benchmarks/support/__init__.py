"""What the benchmarks share: their data, timing and targets."""
