"""Running and timing whole commands."""

import os
import site
import subprocess
import sys
import tempfile
import threading
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks.support.clicks import FOLDER
from trainshed.home import Home

TRAINSHED = [sys.executable, "-m", "trainshed"]
_FBGEMMS_TORCH = "torch==2.14.1"  # TorchRec's kernels do not load under our own torch


def _environment(name: str, create: Callable[[Path], object], *pip_options: str) -> Path:
    """Made once, with what `peers/NAME.txt` lists."""
    folder = FOLDER / f"peers-{name}"
    if not (folder / "installed").exists():
        create(folder)
        wanted = Path(__file__).parents[1] / "peers" / f"{name}.txt"
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *pip_options, "-r", wanted], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def peer_python() -> Path:
    """An environment of the peers' own, which borrows what it can from this one, so both sides run the same."""

    def create(folder: Path) -> None:
        venv.create(folder, symlinks=True, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", _FBGEMMS_TORCH], check=True)
        next(folder.glob("lib/*/site-packages")).joinpath("base.pth").write_text(site.getsitepackages()[0])

    return _environment("requirements", create, "--no-deps")


def older_peer_python(name: str = "older") -> Path:
    """For the peers that have no build for our Python."""
    python = os.environ.get("TRAINSHED_PEER_PYTHON", "python3.12")
    return _environment(name, lambda folder: subprocess.run([python, "-m", "venv", folder], check=True))


@dataclass
class Timing:
    seconds: float
    megabytes: float  # peak resident memory
    own_megabytes: float  # the same without mapped files, which the system can drop
    output: str


def timed(*command: str | Path, cwd: Path | None = None, environment: dict[str, str] | None = None) -> Timing:
    started = time.perf_counter()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | (environment or {})
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=errors, text=True)
        peak = [0, 0]

        def watch() -> None:  # the system's own figure would include this process's, from the fork
            with suppress(psutil.Error):
                while not time.sleep(0.1):
                    memory = psutil.Process(process.pid).memory_info()
                    peak[:] = max(peak[0], memory.rss), max(peak[1], memory.rss - memory.shared)

        threading.Thread(target=watch, daemon=True).start()
        output = process.communicate()[0]
        seconds = time.perf_counter() - started
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{command} failed:\n{errors.read().decode()[-3000:]}")
    return Timing(seconds, peak[0] / 2**20, peak[1] / 2**20, output)


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def press_run(flow: str, name: str) -> None:
    """What the button in Prefect's UI does, until the run shows as ended."""
    with httpx.Client(base_url=f"{Home.current().addresses().prefect}/api", timeout=60) as api:
        deployment = api.get(f"/deployments/name/{flow}/{name}").json()["id"]
        run = api.post(f"/deployments/{deployment}/create_flow_run", json={}).raise_for_status().json()["id"]
        while (state := api.get(f"/flow_runs/{run}").json().get("state_type")) != "COMPLETED":
            assert state not in ("FAILED", "CRASHED")
            time.sleep(0.1)


@contextmanager
def servers_up(folder: Path, *recipes: Path) -> Iterator[None]:
    """An empty home with both servers and a worker up."""
    os.environ.update(TRAINSHED_HOME=str(folder / "home"), PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="ERROR")
    command = [*TRAINSHED, "up", *recipes, "--prefect-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as servers:
        try:
            assert any(line.startswith("Ready") for line in servers.stdout)
            yield
        finally:
            servers.terminate()
