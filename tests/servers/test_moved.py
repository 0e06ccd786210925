"""`up` in a copy of a project, whose Prefect still has the original's deployments."""

import subprocess

import pytest

from tests.project import contents
from tests.servers.site import Site

pytestmark = pytest.mark.slow


def test_a_copy_runs_its_own_recipes_and_stops_those_that_stayed_behind(tmp_path, monkeypatch):
    original, copy, outside = (tmp_path / name for name in ("original", "copy", "outside"))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "client"))
    monkeypatch.setenv("TRAINSHED_HOME", str(original / ".trainshed"))
    for folder in (original, original / "inner", outside):
        folder.mkdir()
    site, inner, left = sites = [Site(original), Site(original / "inner"), Site(outside)]
    for own in sites:
        own.write_recipe(schedule={"cron": "0 3 1 1 *"})
        own.add_day(0)

    def scheduled(own):
        return {run["parameters"].get("recipe") for run in own.flow_runs("Scheduled")}

    def active(own):
        return sum(schedule["active"] for schedule in own.deployment("retrain")["schedules"])

    def queue(own):
        body = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}}
        own.prefect(f"/deployments/{own.deployment('train')['id']}/create_flow_run", body)

    with site.up(inner.recipe, left.recipe):
        assert inner.ending(inner.press_run("retrain")) == "Promoted"
        for own in sites:
            queue(own)
            assert str(own.recipe) in scheduled(own)
    subprocess.run(["cp", "-a", original, copy], check=True)
    before = contents(original)
    monkeypatch.setenv("TRAINSHED_HOME", str(copy / ".trainshed"))
    for own, folder in ((site, copy), (inner, copy / "inner")):
        own.folder, own.recipe = folder, folder / "recipe.yaml"
    inner.add_day(1)
    with site.up() as addresses:
        assert [scheduled(own) for own in sites] == [{str(site.recipe)}, {str(inner.recipe)}, set()]
        assert [active(own) for own in sites] == [1, 1, 0]
        assert inner.ending(inner.press_run("retrain")) == "Promoted"
        assert inner.status().champion == 2

        monkeypatch.setenv("PREFECT_API_URL", f"{addresses.prefect}/api")
        assert not left.command("deploy", left.recipe, "--pool", "trainshed").returncode and active(left) == 1
        left.name = site.name
        left.write_recipe()
        refusal = left.command("deploy", left.recipe, "--pool", "trainshed").stderr
        assert f"belongs to {site.recipe}," in refusal and f"This is {left.recipe}," in refusal and active(site) == 1
    assert contents(original) == before
