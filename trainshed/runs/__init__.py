"""A run's inputs, state, lock and outcome, apart from its tasks."""
