"""A request that a model can answer, and that holds nothing from its data."""

from typing import Any

from trainshed.runtime.encoding.features import Features


def made_up_row(features: Features) -> dict[str, Any]:
    if features.translates:
        return {"source": "An example."}
    by_role = {"numeric": 0.0, "date": "2000-01-01 00:00:00", "sparse": ["example:1"]}
    row: dict[str, Any] = {name: by_role.get(role, "example") for role, own in features.roles.items() for name in own}
    return row | {name: [0.0] * size for name, size in features.vectors.items()}
