"""An environment that has a list of requirements and what they need, and nothing else."""

import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement


def _with_dependencies(requirements):
    found, pending, seen = {}, [Requirement(line) for line in requirements], set()
    while pending:
        if (wanted := pending.pop()) in seen:
            continue
        seen.add(wanted)
        installed = distribution(wanted.name)
        assert installed.version in wanted.specifier, wanted
        found[installed.name] = installed
        for needed in map(Requirement, installed.requires or []):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                pending.append(needed)
    return found.values()


def python_with_only(requirements, folder):
    """Links to this environment's files, since torch alone is a download of 3 GB."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for installed in _with_dependencies(requirements):
        for file in installed.files:
            if file.parts[0] != ".." and not (link := packages / file).is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.locate())
    return folder / "bin/python"
