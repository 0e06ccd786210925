"""Storing a download as the file that its name promises, whatever `Content-Encoding` it came in."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import publishing

_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "zstd": "zstd", "br": "brotli", "bzip2": "bz2"}
_SUFFIXES = {".gz": ("gzip", b"\x1f\x8b"), ".zst": ("zstd", b"\x28\xb5\x2f\xfd"), ".bz2": ("bz2", b"BZh")}


def _is_the_files_own(draft: Path, codec: str) -> bool:
    """Some servers announce a `.gz` file's compression as an encoding, and some compress it once more."""
    promised, magic = _SUFFIXES.get(draft.suffix.lower(), ("", b""))
    with pa.input_stream(draft, compression=codec) as inner:
        return codec == promised and inner.read(len(magic)) != magic


def store(chunks: Iterable[bytes], encodings: str, file: Path, url: str) -> None:
    codecs = [_CODECS[name] for name in encodings.lower().replace(",", " ").split() if name in _CODECS]
    with publishing(file) as draft:
        with draft.open("wb") as stream:
            stream.writelines(chunks)
        try:
            while codecs and not _is_the_files_own(draft, codec := codecs.pop()):
                with (
                    publishing(draft) as decoded,
                    pa.input_stream(draft, compression=codec) as inner,
                    decoded.open("wb") as stream,
                ):
                    shutil.copyfileobj(inner, stream, 1 << 20)
        except OSError as error:
            if error.errno:  # the disk's fault
                raise
            raise InputError(f"{url}: it is sent as {encodings}, but is not ({error})") from None
