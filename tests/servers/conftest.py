import pytest

from tests.servers.site import Site


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    """Creating the two databases is the slow part of a start, so a module's tests share them."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def site(module_home, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(module_home))
    monkeypatch.setenv("PREFECT_HOME", str(module_home / "client"))
    site = Site(tmp_path)
    site.add_day(0)
    return site
