"""At prediction too, a file as people save it gives the clean file's answers, or names the setting that it needs."""

import json

import pandas as pd
import pytest

import trainshed
from tests.forms import CLEAN, NEEDS_A_SETTING, OTHER_CELLS, SAME_CELLS, in_zones, respelt
from tests.project import Project
from tests.support import saved

pytestmark = pytest.mark.xdist_group("forms")


@pytest.fixture(scope="module")
def model(shared_home, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in shared_home.items():
            patch.setenv(name, value)
        project = Project(tmp_path_factory.mktemp("model"))
        project.add_day(0, CLEAN)
        return trainshed.load(project.train().model_uri).folder


@pytest.mark.parametrize("form", SAME_CELLS | OTHER_CELLS)
def test_the_answers_are_the_clean_files(model, form, tmp_path):
    (SAME_CELLS | OTHER_CELLS)[form](tmp_path)
    found = trainshed.predict(model, tmp_path).dropna(ignore_index=True).astype({"prediction": int})
    pd.testing.assert_frame_equal(found, trainshed.predict(model, CLEAN))


@pytest.mark.parametrize("form", NEEDS_A_SETTING)
def test_the_error_names_the_setting_that_settles_it(model, form, tmp_path):
    write, settings = NEEDS_A_SETTING[form]
    write(tmp_path)
    ((key, value),) = settings.items()
    with pytest.raises(trainshed.InputError, match=rf"data\.csv, line \d+: .*data\.{key}"):
        trainshed.predict(model, tmp_path)
    found = trainshed.predict(model, tmp_path, [f"data.{key}={json.dumps(value)}"])
    pd.testing.assert_frame_equal(found, trainshed.predict(model, CLEAN))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (respelt("01/02/%Y %H:%M"), "data.day_first"),
        (CLEAN.assign(size="1,234"), "data.decimal"),
        (in_zones(*["%Y-%m-%d %H:%M:%S %Z"] * 3), "EST.*offset"),
    ],
    ids=["day or month", "thousands or decimals", "abbreviated zones"],
)
def test_what_is_ambiguous_is_never_guessed(model, rows, message, tmp_path):
    with pytest.raises(trainshed.InputError, match=f"line 2: .*{message}"):
        trainshed.predict(model, saved(tmp_path, rows))
