"""Raw cells, and the ways in which programs and people spell them."""
