"""Other systems' configs as recipes."""
