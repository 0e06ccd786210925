"""What a model needs to predict. It ships whole with each model, and imports nothing else of Trainshed."""
