"""From raw cells to the arrays that a model takes."""
