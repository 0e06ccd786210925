"""Opening a data file of any supported format as a stream of Arrow blocks."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa

from trainshed.data.files import format_of, is_table
from trainshed.data.formats.compression import CODECS, codec_of, ending_of, is_packed_otherwise
from trainshed.data.formats.delimited import Opener
from trainshed.data.formats.parallel_text import SideBySide
from trainshed.runtime.errors import InputError
from trainshed.runtime.formats import FORMATS
from trainshed.runtime.reading import ReadSettings


class TableFile(Protocol):
    @property
    def skipped(self) -> int: ...

    @property
    def passed_over(self) -> Mapping[str, int]:
        """What else the reader left out, as in `Manifest.passed_over`."""

    def blocks(self) -> Iterator[pa.Table]: ...

    def place(self, row: int) -> str:
        """Where a person finds the row, such as "line 3"."""


def members(path: Path) -> tuple[list[str], list[str]]:
    """The tables inside a zip archive, and its other files. Any other file has one table, with an empty name."""
    if path.suffix.lower() != ".zip":
        return [""], []
    with zipfile.ZipFile(path) as archive:
        files = [name for name in sorted(archive.namelist()) if not name.endswith("/")]
    files = [name for name in files if not Path(name).name.startswith(".")]
    tables = [name for name in files if format_of(name) and not name.lower().endswith(".txt")]
    if not files:
        raise InputError("the archive is empty")
    return tables or files, [name for name in files if tables and name not in tables]


def _open(path: Path, member: str) -> IO[bytes]:
    if is_packed_otherwise(name := member or path.name):
        raise InputError(f"{ending_of(name)} files are not read; unpack {name}, or use {', '.join(CODECS)} or .zip")
    if member:
        with zipfile.ZipFile(path) as archive:
            stream = archive.open(member)
    else:
        stream = path.open("rb")
    return io.BufferedReader(pa.CompressedInputStream(stream, codec)) if (codec := codec_of(name)) else stream


def _open_for_seeking(opener: Opener) -> IO[bytes]:
    if (stream := opener()).seekable():
        return stream
    with stream:
        return io.BytesIO(stream.read())


def open_table(path: Path, member: str, settings: ReadSettings, partners: Sequence[str] = ()) -> TableFile:
    opener, name = partial(_open, path, member), member or path.name
    if partners:
        return SideBySide({str(file): partial(_open, Path(file), "") for file in (str(path), *partners)}, settings)
    is_named = not settings.format or (settings.format == "parallel" and is_table(name))
    if not (title := format_of(name) if is_named else settings.format):
        opener().close()  # a packing that is not read is the likelier cause
        raise InputError(f"the name does not tell the format; set data.format to one of {', '.join(FORMATS)}")
    module, reader = reader_of(title)
    make = getattr(import_module(module), reader)  # only now, as numba takes half a second to load
    file: TableFile = make(partial(_open_for_seeking, opener) if FORMATS[title].seeks else opener, settings)
    return file


def reader_of(title: str) -> tuple[str, str]:
    module, _, name = FORMATS[title].reader.partition(":")
    return f"{__package__}.{module}", name
