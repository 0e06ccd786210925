"""Trainshed's own source as data: it keys caches, and travels inside exported models."""

import re
from functools import cache
from pathlib import Path

from trainshed.storage import fingerprint

_ROOT = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(r"^( *from )trainshed((?:\.\w+)+) import", re.MULTILINE)


def _file(module: str) -> Path:
    return Path(*module.split(".")).with_suffix(".py")


@cache
def _sources(*modules: str) -> dict[str, str]:
    """The modules and all that they import from Trainshed, as `from trainshed.a.b import name`."""
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found:
            found[module] = (_ROOT / _file(module)).read_text(encoding="utf-8")
            waiting += [f"trainshed{match[2]}" for match in _OWN_IMPORT.finditer(found[module])]
    return found


def code_digest(*modules: str) -> str:
    return fingerprint(_sources(*modules))


def bundle(folder: Path, *modules: str) -> Path:
    """Copy the modules into a package named after their digest, so that versions never collide."""
    package = folder / f"trainshed_{code_digest(*modules)[:16]}"
    for module, text in _sources(*modules).items():
        file = _file(module.removeprefix("trainshed."))
        (package / file).parent.mkdir(parents=True, exist_ok=True)
        for parent in file.parents:
            (package / parent / "__init__.py").touch()
        (package / file).write_text(_OWN_IMPORT.sub(rf"\1{package.name}\2 import", text), encoding="utf-8")
    return package
