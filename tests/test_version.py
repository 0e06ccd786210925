import subprocess
import sys
import tomllib
from pathlib import Path


def test_the_version_is_the_projects_and_loads_no_library():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    command = [sys.executable, "-X", "importtime", "-m", "trainshed", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"trainshed {project['version']}\n"
    assert not [name for name in ("pydantic", "numpy", "prefect", "mlflow", "torch") if f" {name}\n" in done.stderr]
