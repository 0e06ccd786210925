"""From a recipe file and `key=value` overrides to checked settings with absolute paths."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from trainshed.data.files import SPLITS, TABLES, format_of, is_table
from trainshed.data.places import ParallelFiles, SqlSource, is_url
from trainshed.data.settings import is_vowpal_name
from trainshed.models.registry import FAMILIES
from trainshed.recipe.idle import idle_settings
from trainshed.recipe.schema import Recipe
from trainshed.recipe.yaml_text import Key, YamlError, parse
from trainshed.runtime.errors import InputError, suggestion
from trainshed.runtime.reading import ReadSettings
from trainshed.runtime.settings import Settings, as_list
from trainshed.runtime.storage import fingerprint
from trainshed.runtime.user_code import pinned

MAX_BYTES = 1 << 20


def read_yaml(path: Path, allows_repeats: bool = False) -> tuple[Any, dict[Key, int]]:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB for a recipe")
        return parse(content.decode("utf-8-sig"), allows_repeats)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: the text is in another encoding; save it as UTF-8") from None
    except YamlError as error:
        raise InputError(f"{path}, line {error.line}: {error}") from None


def load_recipe(path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    fields, lines = read_yaml(path := Path(path))
    if not isinstance(fields, dict):
        raise InputError(f"{path}: a recipe has the keys name, data and model; `trainshed init` writes one")
    places = {key: f"{path}, line {line}" for key, line in lines.items()} | {(): str(path)}
    return make_recipe(fields, overrides, path.absolute().parent, places)


def make_recipe(fields: dict[str, Any], overrides: Sequence[str], folder: Path, places: dict[Key, str]) -> Recipe:
    """`places` says where each key was written, for error messages."""
    written = dict(section) if isinstance(section := fields.get("model"), dict) else {}
    before = _connections(fields)
    places = places | apply_overrides(fields, overrides)
    if not _connections(fields) <= before:  # or whoever can fill in a run form could send a password elsewhere
        raise InputError("override data: a database, its query and data.credentials can be named in the recipe alone")
    try:
        recipe = Recipe.model_validate(fields)
    except ValidationError as error:
        raise InputError(explain(error, places)) from None
    for dotted, reason in idle_settings(recipe):
        raise InputError(
            f"{_place_of(tuple(dotted.split('.')), places)}: {dotted}: it would have no effect, as {reason}"
        )
    code = {key: reference for key in recipe.model.CODE if (reference := getattr(recipe.model, key))}
    for key, reference in code.items():
        if reference != written.get(key):  # whoever can fill in a run form must not choose what a worker imports
            raise InputError(f"override model.{key}: code can be named in the recipe alone")
        code[key] = pinned(reference, folder)
    return _with_absolute_paths(recipe.model_copy(update={"model": recipe.model.model_copy(update=code)}), folder)


def _connections(fields: dict[str, Any]) -> set[str]:
    data = fields["data"] if isinstance(fields.get("data"), dict) else {}
    sources = [
        source
        for split in SPLITS
        for source in as_list(data.get(split))
        if isinstance(source, dict) and {"sql", "database"} & set(source)
    ]
    return {fingerprint(source) for source in [*sources, data.get("credentials")] if source}


def with_overrides(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    return make_recipe(
        recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True), overrides, Path("/"), {(): recipe.name}
    )


def imported_text(
    fields: dict[str, Any], overrides: Sequence[str], places: dict[Key, str], heading: list[str], idle: list[str]
) -> str:
    """Another system's config as a checked recipe, under a comment that names the keys without effect."""
    places = places | apply_overrides(fields, overrides)
    text = yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, width=110)
    make_recipe(parse(text)[0], [], Path.cwd(), places)
    notes = [*heading, *["These have no effect:"] * bool(idle), *(f"  {note}" for note in idle)]
    comment = "".join(f"# {' '.join(note.splitlines())}\n" for note in notes)
    return comment + re.sub(r"(?<=[ \[])'([\d.]+|true|false)'", r"\1", text)


def _with_absolute_paths(recipe: Recipe, folder: Path) -> Recipe:
    def pattern(given: str | ParallelFiles | SqlSource) -> str | ParallelFiles | SqlSource:
        if isinstance(given, str):
            return given if is_url(given) else _absolute(folder, given)
        return (
            places(given, "database") if isinstance(given, SqlSource) else patterns(given, *ParallelFiles.model_fields)
        )

    def patterns[Section: Settings](section: Section, *keys: str) -> Section:
        found = {key: getattr(section, key) for key in keys if getattr(section, key)}
        made = {key: list(map(pattern, as_list(value))) for key, value in found.items()}
        return section.model_copy(
            update={key: made[key] if isinstance(found[key], list) else made[key][0] for key in made}
        )

    def place(name: str) -> str:
        return name if ":/" in name else os.path.normpath(folder / Path(name).expanduser())

    def places[Section: Settings](section: Section, *keys: str) -> Section:
        return section.model_copy(update={key: place(name) for key in keys if (name := getattr(section, key))})

    tables = {str(split): patterns(table, "path") for split in TABLES if (table := getattr(recipe.data, split))}
    tables["vocabulary"] = patterns(recipe.data.vocabulary, "files")
    snapshots = [places(wanted, "folder") for wanted in recipe.train.snapshots]
    sections: dict[str, Settings | None] = {
        "data": patterns(recipe.data, *SPLITS).model_copy(update=tables),
        "train": places(recipe.train, "start_from").model_copy(update={"snapshots": snapshots}),
        "predict": recipe.predict and places(patterns(recipe.predict, "input"), "model", "output"),
        "model": recipe.model.with_paths(place),
    }
    return recipe.model_copy(update=sections)


def load_reading(trained: ReadSettings, file: Path, overrides: Sequence[str]) -> ReadSettings:
    """How to read a file for prediction: as the training files were read, unless it is told or named otherwise."""
    is_named = format_of(file.name) and not any(ending in file.name.lower() for ending in trained.traits.borrows)
    fields = {
        "data": trained.model_dump(exclude={"max_rows", *(["format", "slots", "dense_slots"] if is_named else [])})
    }
    if trained.format == "parallel":
        fields["data"]["format"] = "parallel" if is_table(file.name) or format_of(file.name) == "tsv" else "lines"
    elif is_vowpal_name(file.name):
        fields["data"] |= {"format": "vw", "delimiter": None, "columns": None}
    places = {(): "predict"} | apply_overrides(fields, overrides)
    try:
        return _Reading.model_validate(fields).data
    except ValidationError as error:
        raise InputError(explain(error, places)) from None


class _Reading(Settings):
    data: ReadSettings


def _absolute(folder: Path, pattern: str) -> str:
    path = Path(pattern).expanduser()
    is_literal = (folder / path).exists()
    return os.path.normpath((folder if is_literal else Path(glob.escape(str(folder)))) / path)


def apply_overrides(fields: dict[str, Any], overrides: Sequence[str]) -> dict[Key, str]:
    places: dict[Key, str] = {}
    for override in overrides:
        dotted, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not dotted:
            raise InputError(f"override {override!r} should be key=value, such as train.epochs=5")
        try:
            # Only lists, mappings and quoted text are YAML: a glob or a cron expression needs no quotes.
            value = parse(text)[0] if text[:1] in "[{'\"" or text == "null" else text
        except YamlError as error:
            raise InputError(f"override {dotted}: {error}") from None
        *sections, name = dotted.split(".")
        section = fields
        for depth, part in enumerate(sections):
            if part not in section:
                places[tuple(sections[: depth + 1])] = f"override {dotted}"
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise InputError(f"override {dotted}: {part} is a value, not a section")
        section.pop(name, None)
        if value is not None:
            section[name] = value
        places[*sections, name] = f"override {dotted}"
    return places


def all_settings(model: type[BaseModel] = Recipe, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting by its dotted name; under `model`, those of every family."""
    for name, field in model.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        sections = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        for section in FAMILIES.values() if prefix + name == "model" else sections:
            yield from all_settings(section, f"{prefix}{name}.")
        if not sections and prefix + name != "model":
            yield prefix + name, field


def _place_of(key: Key, places: dict[Key, str]) -> str:
    return next(places[key[:length]] for length in range(len(key), -1, -1) if key[:length] in places)


def explain(error: ValidationError, places: dict[Key, str]) -> str:
    """The first fault. A misspelt key comes first, since it is also why a required one is missing."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = fault["loc"]
    place = _place_of(key, places)
    dotted = ".".join(map(str, key))
    cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
    match fault["type"]:
        case "extra_forbidden":
            return f"{place}: unknown key {dotted}{_intended(dotted)}"
        case "missing":
            return f"{place}: {dotted} is missing"
        case "model_type":
            cause = "should be a section of keys and values"
        case "string_pattern_mismatch":
            causes = dict.fromkeys(["name", "run"], "letters, digits, - and _") | {
                "train.device": "auto, cpu, cuda or cuda:N"
            }
            cause = f"should be {causes.get(dotted, 'some of the letters d, n and, after a block, a, each once')}"
    given = f" (got {fault['input']!r})" if isinstance(fault["input"], str | int | float) else ""
    given *= "://" not in given  # it may hold a password
    return f"{place}: {dotted}{': ' if dotted else ''}{cause}{given}"


def _intended(dotted: str) -> str:
    known = {name for name, _ in all_settings()} | set(Recipe.model_fields)
    if dotted in known:
        return " (it belongs to another model family)" if dotted.startswith("model.") else " (it has no effect here)"
    last = dotted.rpartition(".")[2].lower().replace("-", "_")
    elsewhere = sorted(name for name in known if name.rpartition(".")[2] == last)
    return f" (did you mean {elsewhere[0]!r}?)" if elsewhere else suggestion(dotted, known)
