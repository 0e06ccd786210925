"""Folders and globs as tables: which files belong to one, and which columns their folders' names hold."""

import glob
import re
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from trainshed.data.delta import LOG, Partition, live_parts
from trainshed.data.formats.compression import ending_of

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "")
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", "._COPYING_")
_MARKER = re.compile(r"_SUCCESS|_(committed|started).*|_(common_)?metadata|~\$.*|.*\.crc")  # these hold no rows


def partition_of(file: Path) -> Partition:
    """From a Delta table's log, or else from the folders such as `region=north` directly above the file."""
    table = next((folder for folder in file.parents if (folder / LOG).is_dir()), None)
    if table and file in (parts := live_parts(table)):
        return parts[file]
    folders = takewhile(bool, (_PARTITION.fullmatch(folder.name) for folder in file.absolute().parents))
    pairs = [match.groups() for match in folders if match]
    return {unquote(name): None if value in _NO_VALUE else unquote(value) for name, value in reversed(pairs)}


def survey(pattern: str) -> dict[Path, str | None]:
    """What a name, folder or glob matches, in order, each with the reason if it is passed over."""
    if (path := Path(pattern)).is_file():
        return {path: None}
    if path.is_dir():
        pattern = _all_in(path)
    live_parts.cache_clear()  # a table may have a new version

    @cache
    def delta_table(folder: Path) -> Path | None:
        return folder if (folder / LOG).is_dir() else None if folder == folder.parent else delta_table(folder.parent)

    if path.is_dir() and (table := delta_table(path)):
        live_parts(table)  # which raises if the parts are elsewhere
    named = Path(pattern).parts
    wants_underscores = any(part.startswith("_") and glob.has_magic(part) for part in named)
    found: dict[Path, str | None] = {}
    for match in _matches(pattern):
        if LOG in match.parts or _MARKER.fullmatch(match.name):
            continue
        if match.is_dir():
            found[match] = "folders that the glob does not reach into"
        elif table := delta_table(match.parent):
            found[match] = None if match in live_parts(table) else "files outside the Delta table's newest version"
        elif not wants_underscores and any(_is_hidden(part) and glob.escape(part) not in named for part in match.parts):
            found[match] = "files under a name that begins with _"
        elif match.name.endswith(_UNFINISHED):
            found[match] = "unfinished files"
        elif match.is_file():
            found[match] = "empty parts" if match.name.startswith("part-") and not match.stat().st_size else None
    return dict(sorted(found.items(), key=lambda item: _in_counting_order(str(item[0]))))


def _all_in(folder: Path) -> str:
    return f"{glob.escape(str(folder))}/**/*"


def _matches(pattern: str) -> Iterator[Path]:
    """Files, and the folders whose files are not among them. Python's glob leaves out names that begin with a dot."""
    for path in map(Path, glob.glob(pattern, recursive=True)):  # noqa: PTH207 (the pattern is absolute)
        if not path.is_dir():
            yield path
        elif pattern.endswith(("**/*", "**")):
            continue
        elif _holds_parts(path):
            yield from _matches(_all_in(path))
        else:
            yield path


def _holds_parts(folder: Path) -> bool:
    is_named = _PARTITION.fullmatch(folder.name) or ending_of(folder.name) in (".parquet", ".csv", ".json")
    return bool(is_named) or (folder / LOG).is_dir() or (folder / "_SUCCESS").exists()


def _is_hidden(name: str) -> bool:
    """Spark's rule."""
    return name.startswith("_") and "=" not in name


def _in_counting_order(name: str) -> list[str | int]:
    """day_9 before day_10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", name))]
