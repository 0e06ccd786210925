"""Trainshed's own source as data: it keys caches, and travels inside exported models."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from trainshed.runtime.storage import fingerprint

_ROOT = Path(__file__).parent
_OWN_IMPORT = re.compile(r"^ *from trainshed((?:\.\w+)+) import", re.MULTILINE)
_OTHER_FAMILY = re.compile(r"^from trainshed\.models\.(\w+)\.", re.MULTILINE)


@cache
def code_digest(*modules: str) -> str:
    """Of the modules and all that they import from Trainshed.

    A digest of all the source would have each edit or upgrade compile every kernel, for a minute, and parse every file.
    """
    found: dict[str, str] = {}
    waiting = [module.removeprefix("trainshed") for module in modules]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = _ROOT.joinpath(*name.split(".")).with_suffix(".py").read_text(encoding="utf-8")
            waiting += _OWN_IMPORT.findall(found[name])
    return fingerprint(found)


def bundle(folder: Path, predictor: str) -> tuple[Path, str]:
    """Copy `runtime` and a family's package into one that is named after their digest, so that versions never collide.

    Returns the package, and the name in it of the family's `predictor` module.
    """
    family, _, module = predictor.rpartition(".")
    sources = {Path("__init__.py"): "", Path("plugins.py"): (_ROOT / "plugins.py").read_text("utf-8")}
    roots = {"runtime": _ROOT / "runtime", "family": Path(import_module(family).__path__[0])}
    # A blend brings the families of its members.
    imported = _OTHER_FAMILY.findall((roots["family"] / f"{module}.py").read_text("utf-8"))
    roots |= {f"models/{name}": _ROOT / "models" / name for name in imported if family != f"trainshed.models.{name}"}
    for name, root in roots.items():
        sources |= {name / file.relative_to(root): file.read_text("utf-8") for file in sorted(root.rglob("*.py"))}
    package = folder / f"trainshed_{fingerprint({str(file): text for file, text in sources.items()})[:16]}"
    for file, text in sources.items():
        (package / file).parent.mkdir(parents=True, exist_ok=True)
        text = text.replace(f"from {family}.", "from trainshed.family.").replace(
            "from trainshed.", f"from {package.name}."
        )
        (package / file).write_text(text, encoding="utf-8")
    return package, f"{package.name}.family.{module}"
