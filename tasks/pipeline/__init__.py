"""The stages of `train` and `retrain`."""
