"""Trainshed's own source as data: it keys caches, and travels inside exported models."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from trainshed.runtime.storage import fingerprint

_ROOT = Path(__file__).parent.parent
_PLUGIN = "trainshed.plugin"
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


@cache
def code_digest(*modules: str) -> str:
    return fingerprint(_sources(*modules))


def _plugin_sources(module: str) -> dict[str, str]:
    """All of the package that another distribution keeps a family in, as if it were `trainshed.plugin`."""
    package = module.rpartition(".")[0]
    root = Path(import_module(package).__path__[0])
    inner = re.compile(rf"^( *from ){re.escape(package)}((?:\.\w+)+ import)", re.MULTILINE)
    return {
        ".".join([_PLUGIN, *file.relative_to(root).with_suffix("").parts]): inner.sub(
            rf"\1{_PLUGIN}\2", file.read_text("utf-8")
        )
        for file in sorted(root.rglob("*.py"))
        if file.name != "__init__.py"
    }


def bundle(folder: Path, module: str) -> tuple[Path, str]:
    """Copy a module and all that it needs into a package named after their digest, so that versions never collide.

    Returns the package, and the module's name in it.
    """
    if module.startswith("trainshed."):
        sources = _sources(module)
    else:
        sources, module = _plugin_sources(module), f"{_PLUGIN}.{module.rpartition('.')[2]}"
        needed = {f"trainshed{match[2]}" for text in sources.values() for match in _OWN_IMPORT.finditer(text)}
        sources |= _sources(*sorted(needed - set(sources)))
    package = folder / f"trainshed_{fingerprint(sources)[:16]}"
    for name, text in sources.items():
        file = _file(name.removeprefix("trainshed."))
        (package / file).parent.mkdir(parents=True, exist_ok=True)
        for parent in file.parents:
            (package / parent / "__init__.py").touch()
        (package / file).write_text(_OWN_IMPORT.sub(rf"\1{package.name}\2 import", text), encoding="utf-8")
    return package, module.replace("trainshed", package.name, 1)
