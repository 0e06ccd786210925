"""Linear models over ids, named values and binned numbers, trained in shards."""
