"""One folder for each model family: its settings, learner and predictor."""
