"""What a file's name says about its compression."""

from pathlib import PurePath

CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}  # by Arrow's names
_OTHER_PACKINGS = (".xz", ".lzma", ".lzo", ".snappy", ".deflate", ".7z", ".rar", ".tar", ".tgz")


def codec_of(name: str) -> str | None:
    return CODECS.get(PurePath(name).suffix.lower())


def ending_of(name: str) -> str:
    """`.csv` for both `a.csv` and `a.CSV.gz`."""
    path = PurePath(name.lower())
    return PurePath(path.stem).suffix if codec_of(name) else path.suffix


def is_packed_otherwise(name: str) -> bool:
    return ending_of(name) in _OTHER_PACKINGS
