"""`trainshed init`: a commented recipe from a look at the data."""

import logging
import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import yaml

from trainshed.data.ingest import ingest_all
from trainshed.data.settings import is_vowpal_name
from trainshed.kinds.registry import kind_of
from trainshed.models.registry import TABULAR
from trainshed.recipe.loading import make_recipe
from trainshed.runtime.errors import InputError
from trainshed.runtime.roles import ROLES
from trainshed.runtime.storage import publishing

log = logging.getLogger(__name__)

_MOST_FILES = 20


def write_recipe(data: str, label: str, output: Path | None, overrides: Sequence[str]) -> Path:
    named = next(part for part in reversed(Path(data).absolute().parts) if re.match(r"[^*?.\[]", part))
    name = re.sub(r"[^A-Za-z0-9]+", "-", re.split(r"[*?.\[]", named)[0]).strip("-").lower()[:100] or "model"
    is_sparse = is_vowpal_name(data) or any(word.startswith(("data.sparse=", "data.format=vw")) for word in overrides)
    has_events = any(word.startswith(("data.user=", "data.format=movielens")) for word in overrides)
    family = "recommender" if has_events else "linear" if is_sparse else "auto"
    fields = {"name": name, "data": {"train": data, "label": label}, "model": {"family": family}}
    recipe = make_recipe(fields, overrides, Path.cwd(), {(): "init"})
    output = output or Path(f"{recipe.name}.yaml")
    if output.exists():
        raise InputError(f"{output} exists; name another file with -o")
    with tempfile.TemporaryDirectory() as scratch:
        sources = ingest_all(recipe.data, Path(scratch) / "ingested", _MOST_FILES)
        preparation = kind_of(recipe.data).preparation
        found = preparation.suggestions(preparation.select(sources, recipe.data, None, time.time()), recipe.data)

    settings = recipe.model_dump(mode="json", exclude_defaults=True)
    section = settings["data"]
    for split in ("train", "valid", "test"):
        if paths := [os.path.relpath(path, output.absolute().parent) for path in section.get(split, [])]:
            section[split] = paths[0] if len(paths) == 1 else paths
    listed = {column for columns in recipe.data.declared_roles.values() for column in columns}
    giveaways = [column for column in found.giveaways if column not in listed]
    for column in giveaways:
        log.warning("%s alone gives away the label, so the recipe ignores it", column)
    left_out = found.left_out | dict.fromkeys(giveaways, "gives away the label, unless it is known at prediction time")
    roles = {
        ROLES[role].setting: kept
        for role, columns in found.roles.items()
        if (kept := [column for column in columns if column not in left_out])
    }
    section |= {"task": found.task, **roles}
    if ignored := [*section.get("ignore", []), *left_out]:
        section["ignore"] = ignored
    notes = {
        "train": "files, folders or globs, relative to this recipe",
        "task": "binary, multiclass or regression",
        "ignore": "; ".join(f"{column} {reason}" for column, reason in left_out.items()),
    }
    lines = [
        _line("name", recipe.name, "the MLflow experiment, the model and the Prefect deployments"),
        "data:",
    ]
    lines += [f"  {_line(key, section.pop(key), notes.get(key))}" for key in ("train", "label", "task")]
    if "time" not in section:
        lines.append(
            f"  # {_line('time', roles.get('dates', ['COLUMN'])[0], 'hold out the newest rows, not a random share')}"
        )
    lines += [f"  {_line(key, value, notes.get(key))}" for key, value in section.items()]
    lines += ["model:", f"  {_line('family', recipe.model.family, ', '.join(TABULAR))}"]
    lines += [f"  {_line(key, value)}" for key, value in settings["model"].items()]
    lines += [_line(key, value) for key, value in settings.items() if key not in ("name", "data", "model")]
    if "decision" not in settings and found.task == "binary":
        lines.append(
            "# decision: {precision: 0.8}  # or recall, threshold or metric: f1; by default a threshold of 0.5"
        )
    if "schedule" not in settings:
        lines.append('# schedule: {cron: "0 3 * * *", timezone: UTC}  # retrains while `trainshed up` runs')
    with publishing(output) as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return output


def _line(key: str, value: object, note: str | None = None) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=100).strip()[1:-1]
    return f"{key}: {text.replace(chr(10), chr(10) + '  ')}" + (f"  # {' '.join(note.split())}" if note else "")
