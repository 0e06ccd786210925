"""The one training loop, its metrics, and the learners that model families build on."""
