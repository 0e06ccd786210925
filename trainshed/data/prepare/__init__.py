"""From selected rows to an encoder and memory-mapped arrays."""
