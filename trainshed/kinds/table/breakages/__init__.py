"""The ways in which an export breaks. Each is a guess from the shape of the rows, tested on the champion's loss."""
