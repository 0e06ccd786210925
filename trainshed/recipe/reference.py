"""The reference page, made from the settings: `python -m trainshed.recipe.reference > docs/recipe.md`."""

import json
from itertools import groupby

from pydantic.fields import FieldInfo

from trainshed.models.registry import FAMILIES
from trainshed.recipe.loading import all_settings
from trainshed.settings import spell_duration

_INTRODUCTION = """# Recipe reference

Only `name`, `data.train`, `data.label` and `model.family` are needed. Paths are relative to the recipe, also in
overrides. An unknown or repeated key is an error. A recipe holds no secrets, and is limited to 1 MiB and 16 levels.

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
    families = [family for family, kind in FAMILIES.items() if name.removeprefix("model.") in kind.model_fields]
    owners = f"{', '.join(families)}: " if name.startswith("model.") else ""
    return f"| `{name}` | {shown.replace('|', chr(92) + '|')} | {owners}{field.description} |"


def page() -> str:
    settings = {name: field for name, field in all_settings() if name != "model.family"}
    sections = [_INTRODUCTION]
    for section, names in groupby(settings, lambda name: name.partition(".")[0]):
        choice = f"`model.family` is one of {', '.join(f'`{name}`' for name in FAMILIES)}.\n\n" * (section == "model")
        rows = "\n".join(_row(name, settings[name]) for name in names)
        sections.append(f"## {section}\n\n{choice}| Setting | Default | Meaning |\n|---|---|---|\n{rows}")
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(page())
