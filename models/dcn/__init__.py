"""DCN-V2: cross layers over all fields, then an MLP."""
