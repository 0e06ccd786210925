"""From raw files to memory-mapped arrays, and the encoder that prediction shares."""
