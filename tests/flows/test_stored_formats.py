"""What earlier releases stored, made here by those releases themselves, opens and goes on."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.project import COMMAND
from tests.support import planted, saved

pytestmark = pytest.mark.slow

# The commits in docs/formats.md, with families that each of them had.
CASES = [("3de0be7", "linear"), ("3de0be7", "dlrm"), ("08b29ed", "dcn")]


@pytest.fixture
def release(request, tmp_path_factory):
    archive = subprocess.run(["git", "archive", request.param], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("this clone lacks the history")
    subprocess.run(["tar", "-x"], cwd=(folder := tmp_path_factory.mktemp("release")), input=archive.stdout, check=True)
    return folder


@pytest.mark.parametrize(("release", "family"), CASES, indirect=["release"])
def test_an_earlier_releases_model_scores_the_same_and_is_continued_from(project, release, family):
    project.write_recipe(family)
    project.add_day(0)
    asked = saved(project.folder, planted(100, day=5, shops=range(30)))
    for arguments in (["train", project.recipe], ["predict", project.name, asked, "-o", "before.csv"]):
        subprocess.run(
            [*COMMAND, *arguments], cwd=project.folder, env=os.environ | {"PYTHONPATH": str(release)}, check=True
        )
    assert not (trainshed.load(project.name).data / "linear.json").exists()
    now = trainshed.predict(project.name, asked, explain=int(family == "linear"))
    np.testing.assert_allclose(now.probability, pd.read_csv(project.folder / "before.csv").probability, atol=1e-6)
    assert project.retrain().outcome == "skipped"
    project.add_day(1, shops=range(30))
    result = project.retrain("retrain.replay=0")
    assert (result.outcome, project.params(result)["start"], project.params(result)["rows.train"]) == (
        "promoted",
        "from version 1",
        "2400",
    )
