"""Translation with Marian's transformer."""
