"""Text as every database takes it. PostgreSQL enforces the limits that SQLite ignores."""

import re

# The narrowest of MLflow's columns for a tag, a parameter or a description.
MOST_CHARACTERS = 5_000
MOST_KEY_CHARACTERS = 250


def storable(text: str, most: int | None = MOST_CHARACTERS) -> str:
    """Without NULs and lone surrogates. A long one loses its middle, so that a path keeps its file's name."""
    text = re.sub("[\0\ud800-\udfff]", "\ufffd", text)
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
