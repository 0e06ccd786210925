"""A blend of unlike members, or on large data the one family that suits it."""
