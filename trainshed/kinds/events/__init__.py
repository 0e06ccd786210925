"""Users who meet items."""
