"""Named arrays in a safetensors file."""

import errno
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

Arrays = dict[str, NDArray[Any]]

_KINDS = {"F": "f", "I": "i", "U": "u"}


class Extent(NamedTuple):
    dtype: str
    shape: list[int]
    start: int  # bytes from the file's beginning
    end: int


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def named_under(prefix: str, arrays: Arrays) -> Arrays:
    """The reverse of `prefixed`."""
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def save_arrays(arrays: Arrays, path: Path) -> None:
    # The library writes an array's memory as it lies, whatever its strides say.
    in_order = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        save_file(in_order, path)
    except SafetensorError as error:
        if f"os error {errno.ENOSPC}" in str(error):
            raise OSError(errno.ENOSPC, "No space left on device", str(path)) from error
        raise


def extents(path: Path) -> dict[str, Extent]:
    """The file is its header's length, the header, and the arrays' raw bytes."""
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(length))
    return {
        name: Extent(
            "?" if entry["dtype"] == "BOOL" else f"<{_KINDS[entry['dtype'][0]]}{int(entry['dtype'][1:]) // 8}",
            entry["shape"],
            *(8 + length + offset for offset in entry["data_offsets"]),
        )
        for name, entry in header.items()
    }


def map_arrays(path: Path) -> Arrays:
    """Copy-on-write, so that opening a model takes no time, however large its table. The library's loader copies."""
    content = np.asarray(np.memmap(path, np.uint8, "c"))
    return {name: content[at.start : at.end].view(at.dtype).reshape(at.shape) for name, at in extents(path).items()}
