"""What the neural families need to predict."""
