"""The reference page, made from the settings: `python -m trainshed.recipe.reference > docs/recipe.md`."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from pydantic.fields import FieldInfo

from trainshed.data.settings import DataSettings
from trainshed.models.registry import FAMILIES
from trainshed.recipe.loading import all_settings
from trainshed.runtime.settings import spell_duration

_OWN_DATA_SETTINGS = set(DataSettings.__annotations__)
_INTRODUCTION = """# Recipe reference

A recipe needs `name`, `data.train` and `data.label`, and `model.family` is `auto` by default. A recommender needs
`data.user` and `data.item` in place of the label. A dotted name stands for nested keys, so `data.split.test` is written
`data: {split: {test: 0.2}}`.
`data.items` has the same settings as `data.users`, and `train.snapshots` is a list. Paths are relative to the recipe,
also in overrides. An unknown or repeated key is an error. Keep secrets out of a recipe, since it is logged.

Any setting can be overridden for one run: `trainshed train r.yaml train.epochs=5 'data.ignore=[a, b]'`. The value
`null` restores the default.

A duration is a number and a unit, from seconds to weeks: `90 days`, `2h`. A period counts `updates`, `examples` or
`epochs`; that of checkpoints may also be `seconds`, `minutes` or `hours`.

`python -m trainshed.recipe.reference` writes this page from the settings themselves."""


def _row(name: str, field: FieldInfo) -> str:
    default = field.default
    if field.is_required():
        shown = "required"
    elif default in (None, [], {}):
        shown = ""
    else:
        text = spell_duration(default) if hasattr(default, "total_seconds") else default
        shown = f"`{text if isinstance(text, str | tuple) else json.dumps(text)}`"
    return f"| `{name}` | {shown.replace('|', chr(92) + '|')} | {field.description} |"


def _table(title: str, settings: Iterable[tuple[str, FieldInfo]]) -> str:
    rows = "\n".join(_row(name, field) for name, field in settings)
    return f"{title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}"


def _model_tables() -> list[str]:
    """A setting stands once, under all the families that have it in the same form."""
    owners: dict[str, list[str]] = defaultdict(list)
    fields = {}
    for family, kind in FAMILIES.items():
        for name, field in all_settings(kind, "model."):
            if name != "model.family":
                owners[row := _row(name, field)].append(f"`{family}`")
                fields[row] = name, field
    groups = dict.fromkeys(", ".join(families) for families in owners.values())
    return [
        _table(f"## model: {group}", [fields[row] for row in owners if ", ".join(owners[row]) == group])
        for group in groups
    ]


def page() -> str:
    sections = [_INTRODUCTION]
    for section, settings in groupby(all_settings(), lambda setting: setting[0].partition(".")[0]):
        # The two tables have the same settings.
        shown = [(name, field) for name, field in settings if not name.startswith("data.items.")]
        # The files and the label come before the roles and the ways to read a file, which are inherited.
        shown.sort(key=lambda setting: setting[0].partition("data.")[2].partition(".")[0] not in _OWN_DATA_SETTINGS)
        sections += _model_tables() if section == "model" else [_table(f"## {section}", shown)]
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(page())
