"""Finding a recipe's files and telling whether they changed, without parsing them."""

import fnmatch
import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import xxhash

from trainshed.data.delta import Partition
from trainshed.data.folders import partition_of, survey
from trainshed.data.formats.compression import CODECS, ending_of, is_packed_otherwise
from trainshed.data.places import ParallelFiles, SqlSource
from trainshed.data.remote.mirrors import local_pattern
from trainshed.data.settings import DataSettings
from trainshed.runtime.errors import FileError, InputError, listing
from trainshed.runtime.formats import FORMATS
from trainshed.runtime.storage import Record, fingerprint, publishing, stored_as

Split = Literal["train", "valid", "test", "users", "items"]  # the last two are a recommender's tables
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
TABLES: tuple[Split, ...] = ("users", "items")

# Some file systems keep times this coarsely: a younger file could change again and look the same.
_CLOCK_SECONDS = 2


class DataFile(Record):
    path: str
    split: Split = stored_as("side", "split")
    digest: str
    state: str
    partners: list[str] = []  # parallel text's target and alignment, which the digest and state also cover
    partition: Partition = {}  # whose values the digest also covers

    @property
    def changed_at(self) -> int:
        """In nanoseconds, as the file was when it was listed."""
        return int(self.state.split("-")[1] or 0)

    @property
    def has_changed(self) -> bool:
        return file_state(*map(Path, [self.path, *self.partners])) != self.state


def format_of(name: str) -> str | None:
    ending = ending_of(name)
    return next((title for title, entry in FORMATS.items() if ending in entry.endings), None)


def is_table(name: str) -> bool:
    """As against text with a sentence a line, which may have any other name."""
    return format_of(name) not in (None, "tsv") and ending_of(name) != ".txt"


def check_output_packing(path: Path) -> None:
    if is_packed_otherwise(path.name) or ending_of(path.name) == ".zip":
        raise InputError(f"{path}: to compress the output, end its name in one of {', '.join(CODECS)}")


def output_format(path: Path) -> str:
    check_output_packing(path)
    if (kind := format_of(path.name)) not in ("csv", "tsv", "jsonl", "parquet") or path.is_dir():
        raise InputError(f"{path}: name the output file .csv, .tsv, .jsonl or .parquet")
    return str(kind)


def expand(source: str | SqlSource) -> list[Path]:
    """The files that a name, folder or glob stands for, or a remote source's copies."""
    return [file for file, reason in survey(local_pattern(source)).items() if reason is None]


def passed_over(sources: Iterable[str | SqlSource]) -> dict[str, int]:
    """What the folders and globs hold that is not read, in the form of `Manifest.passed_over`."""
    surveys = [survey(local_pattern(source)) for source in sources]
    read = {file for found in surveys for file, reason in found.items() if reason is None}
    paths: dict[str, dict[Path, None]] = defaultdict(dict)
    for path, reason in (entry for found in surveys for entry in found.items()):
        if reason and path not in read:
            paths[reason][path] = None
    return {f"{reason} ({listing((path.name for path in group), 3)})": len(group) for reason, group in paths.items()}


def _by_stars(pattern: str) -> dict[tuple[str, ...], Path]:
    """Each file by what the glob's stars stand for in it, or by its place in the folder."""
    if (path := Path(pattern := local_pattern(pattern))).exists():
        return {file.relative_to(path).parts: file for file in expand(pattern)}
    pieces = (fnmatch.translate(piece).removesuffix(r"\z") for piece in re.split(r"(?:\*+/(?=\*)|\*\*/|\*)+", pattern))
    stars = re.compile("(.*)".join(pieces))
    return {match.groups(): file for file in expand(pattern) if (match := stars.fullmatch(str(file)))}


def _paired(files: ParallelFiles, setting: str) -> dict[Path, list[Path]]:
    """A file whose partner has not come yet waits for it."""
    found = [_by_stars(pattern) for pattern in files.places]
    whole = [key for key in found[0] if all(key in matches for matches in found)]
    for matches, pattern in zip(found, files.places, strict=True):
        if not matches:
            raise InputError(f"{setting}: no file matches {pattern}")
    if not whole:
        raise InputError(f"{setting}: no file of {files.source} has its partner in {files.target}")
    if len({matches[whole[0]] for matches in found}) < len(found):
        raise InputError(f"{setting}: {found[0][whole[0]]} is paired with itself; a TSV file needs only its name")
    return {found[0][key]: [matches[key] for matches in found[1:]] for key in whole}


def partners_of(settings: DataSettings) -> dict[Path, list[Path]]:
    return {source: others for files in settings.pairs for source, others in _paired(files, "data").items()}


def unpaired(settings: DataSettings) -> list[Path]:
    paired = {path for source, others in partners_of(settings).items() for path in (source, *others)}
    patterns = (pattern for files in settings.pairs for pattern in files.places)
    return [file for pattern in patterns for file in expand(pattern) if file not in paired]


def list_files(settings: DataSettings) -> dict[Path, Split]:
    """A file that `train` matches but that is also given as `valid` or `test` is held out."""
    splits: dict[Path, Split] = {}
    for split in SPLITS:
        for pattern in getattr(settings, split):
            if not (
                found := list(_paired(pattern, f"data.{split}"))
                if isinstance(pattern, ParallelFiles)
                else expand(pattern)
            ):
                raise InputError(f"data.{split}: no file matches {pattern}")
            if split == "test" and (twice := [path for path in found if splits.get(path) == "valid"]):
                raise InputError(f"{twice[0]} is under both data.valid and data.test")
            splits |= dict.fromkeys(found, split)
    for split in TABLES:
        if (table := getattr(settings, split)) and table.path:
            if not (found := expand(table.path)):
                raise InputError(f"data.{split}: no file matches {table.path}")
            splits |= dict.fromkeys(found, split)
    if "train" not in splits.values():
        raise InputError("data.train: every file is also under data.valid or data.test")
    return splits


def file_state(*paths: Path) -> str:
    stats = map(Path.stat, paths)
    return "+".join(f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}-{stat.st_ino}" for stat in stats)


def identify(path: Path, split: Split, memory: Path, partners: Sequence[Path] = ()) -> DataFile:
    if partners:
        digests, states = zip(*(_digest(file, memory) for file in (path, *partners)), strict=True)
        digest, state = fingerprint(digests), "+".join(states)
        return DataFile(path=str(path), split=split, digest=digest, state=state, partners=list(map(str, partners)))
    (digest, state), partition = _digest(path, memory), partition_of(path)
    if values := {name: value for name, value in partition.items() if value is not None}:
        digest = fingerprint(digest, values)  # the same bytes in another partition are other rows
    return DataFile(path=str(path), split=split, digest=digest, state=state, partition=partition)


def without_digest(path: Path) -> DataFile:
    """For a file that is ingested once, into a cache of its own."""
    try:
        path.open("rb").close()
        return DataFile(path=str(path), split="test", digest="", state=file_state(path), partition=partition_of(path))
    except OSError as error:
        raise FileError(str(path), str(error.strerror)) from None


def _digest(path: Path, memory: Path) -> tuple[str, str]:
    """With the file's state. Its bytes are not read if `memory` has their digest for the file as it is now."""
    note = memory / fingerprint(str(path))
    try:
        state = file_state(path)
        with suppress(FileNotFoundError):
            known_state, digest = note.read_text().split()
            if known_state == state:
                return digest, state
        is_at_rest = time.time() - path.stat().st_ctime > _CLOCK_SECONDS
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
    except OSError as error:
        raise FileError(str(path), str(error.strerror)) from None
    if is_at_rest:
        with publishing(note) as draft:
            draft.write_text(f"{state} {digest}")
    return digest, state


def still_being_written(paths: list[Path], quiet_seconds: float) -> list[Path]:
    """Wait until each file has had time to be left alone for so long, and name those that were not."""
    states = {path: file_state(path) for path in paths}
    youngest = min(time.time() - path.stat().st_mtime for path in paths)
    time.sleep(min(max(quiet_seconds - youngest, 0), quiet_seconds))
    return [path for path in paths if not path.exists() or file_state(path) != states[path]]
