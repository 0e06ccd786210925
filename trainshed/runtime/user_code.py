"""A class of the user's own, named in a recipe as `file.py:Class`."""

import hashlib
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from trainshed.runtime.errors import InputError, suggestion

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)(#(?P<digest>\w+))?")


def _parts(reference: str) -> re.Match[str]:
    if not (match := _REFERENCE.fullmatch(reference)):
        raise ValueError("should be a file and a class, such as strategy.py:MyStrategy")
    return match


CodeReference = Annotated[str, AfterValidator(lambda reference: _parts(reference).string)]


def _read(file: Path) -> tuple[bytes, str]:
    try:
        code = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    return code, hashlib.sha256(code).hexdigest()[:12]


def pinned(reference: str, folder: Path) -> str:
    """With an absolute path and the file's digest, so that editing the file counts as changing the recipe."""
    parts = _parts(reference)
    file = (folder / parts["file"]).absolute()
    return f"{file}:{parts['name']}#{_read(file)[1]}"


def class_name(reference: str) -> str:
    return _parts(reference)["name"]


def source_of(reference: str) -> bytes:
    parts = _parts(reference)
    code, digest = _read(Path(parts["file"]))
    if parts["digest"] not in (None, digest):
        raise InputError(f"{parts['file']} changed during the run; run it again")
    return code


def load_class(reference: str, base: type[Any]) -> Any:
    parts, code = _parts(reference), source_of(reference)
    file, name = parts["file"], parts["name"]
    module = sys.modules[f"user_code_{parts['digest']}"] = ModuleType(f"user_code_{parts['digest']}")
    module.__file__ = file
    try:
        exec(compile(code, file, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(f"{file}, line {line}: {type(error).__name__}: {error}") from None
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{file} has no class {name} that derives from {base.__name__}")
    return found


def check_methods(found: type[Any], base: type[Any], reference: str) -> None:
    file, methods = _parts(reference)["file"], [method for method in vars(base) if not method.startswith("_")]
    for method in set(vars(found)) - set(methods):  # a misspelt one would silently never be called
        if not method.startswith("_") and callable(getattr(found, method)):
            hint = suggestion(method, methods)
            raise InputError(
                f"{file}: {method} is none of {base.__name__}'s methods{hint}; a helper's name starts with _"
            )
