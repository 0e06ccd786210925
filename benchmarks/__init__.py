"""Speed and quality measurements. `make bench` runs them all."""
