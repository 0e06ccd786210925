import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "TRAINSHED_LOGIN", "TRAINSHED_HOME"):
    os.environ.pop(name, None)
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
# The tests write 1.3 GB and wait for each file to reach the disk, so they go to memory where it has room.
memory = os.statvfs("/dev/shm") if Path("/dev/shm").is_dir() else None
if memory and memory.f_bavail * memory.f_frsize > 6e9 and not memory.f_flag & os.ST_NOEXEC:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")

import trainshed  # noqa: E402, F401 (turns telemetry off)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The longest first, so that none is left to run alone at the end.
    items.sort(key=lambda item: item.path.parent.name != "servers")
    for item in items:
        if not (item.get_closest_marker("slow") or item.get_closest_marker("xdist_group")):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))  # to share fixtures
    # Each full collection would go through the millions of objects of Prefect, MLflow and torch.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    """One home and one real Prefect server for all tests, which keep apart by their recipes' names."""
    from trainshed.servers.prefect_api import find_api, wait_until_serving

    root = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_HOME", str(root))
        api = find_api()
    wait_until_serving(api.url, api.child)
    yield {
        "TRAINSHED_HOME": str(root),
        "PREFECT_HOME": str(root / "client"),
        "PREFECT_API_URL": api.url,
        "PREFECT_API_AUTH_STRING": api.login,
    }
    api.child.stop()


@pytest.fixture
def project(shared_home, tmp_path, monkeypatch):
    from tests.project import Project

    for name, value in shared_home.items():
        monkeypatch.setenv(name, value)
    return Project(tmp_path)


@pytest.fixture
def direct(monkeypatch):
    """For tests of what a run decides: its tasks are plain calls, and its plots are empty files."""
    from matplotlib.figure import Figure
    from prefect import Task

    monkeypatch.setattr(Task, "__call__", lambda task, *arguments: task.fn(*arguments))
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: path.touch())


@pytest.fixture
def outside_data():
    if not (folder := os.environ.get("TRAINSHED_TEST_DATA")) or not Path(folder).is_dir():
        pytest.skip("TRAINSHED_TEST_DATA is not set")
    return Path(folder).resolve()
