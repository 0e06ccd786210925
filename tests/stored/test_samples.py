"""What a release stored opens whole in every later one. Never write an archive here anew to make these pass."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.stored.write import CASES, ROWS
from tests.support import example_for, saved
from trainshed.data.ingest import ingest_all
from trainshed.data.prepare.prepared import Prepared
from trainshed.kinds.registry import kind_of
from trainshed.recipe.loading import load_recipe
from trainshed.runs.job import Job
from trainshed.tracking.registry.model import RegisteredModel
from trainshed.training.checkpoints import Position, read_state

pytestmark = pytest.mark.parametrize("case", CASES)


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda file: file.name)
def archive(request, tmp_path_factory):
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("samples"), filter="data")
    return folder


@pytest.fixture
def samples(archive, case):
    if not (archive / case).exists():
        pytest.skip("the family is newer than this format")
    return archive


def test_a_model_gives_the_answers_that_it_gave(samples, case):
    found = trainshed.predict(samples / case / "model", samples / case / "asked.csv")
    pd.testing.assert_frame_equal(found, pd.read_json(samples / case / "answers.json"), check_dtype=False, atol=1e-4)


def test_a_recipe_means_what_it_meant_and_the_runs_records_open(samples, case):
    recipe, job = load_recipe(samples / case / "recipe.yaml"), Job.read(samples / case)
    for stored in (job.recipe, trainshed.load(samples / case / "model").origin.recipe):
        assert (stored.data_key, stored.train) == (recipe.data_key, recipe.train)
        assert stored.model.model_dump(exclude={"network"}) == recipe.model.model_dump(exclude={"network"})
    assert (
        RegisteredModel.model_validate_json((samples / case / "standing.json").read_text()).true_history()[-1].version
        == 1
    )


def test_a_checkpoint_validates_as_it_did_on_its_prepared_rows(samples, case):
    recipe, checkpoint = load_recipe(samples / case / "recipe.yaml"), samples / case / "checkpoint"
    learner = recipe.model.learner(Prepared(samples / case / "prepared"), recipe.train)
    learner.restore(read_state(checkpoint))
    # Another processor's rounding may reorder a few nearly equal items.
    stored, found = Position.read(checkpoint).best_metrics, learner.validate()
    assert {name: found[name] for name in stored} == pytest.approx(stored, rel=0.02, abs=0.02)


def test_a_warm_start_goes_on_from_a_model_and_its_checkpoint(samples, case, tmp_path):
    model = trainshed.load(samples / case / "model")
    if not model.family.CONTINUES:
        pytest.skip("it is built anew")
    new = saved(tmp_path, example_for(CASES[case][0], rows=ROWS, day=1)[0])
    recipe = load_recipe(samples / case / "recipe.yaml", [f"data.train=[{samples / case / 'data'}, {new}]"])
    selection = kind_of(recipe.data).preparation.select(
        ingest_all(recipe.data, tmp_path / "ingested"), recipe.data, model.lineage, 0, 1
    )
    selection.parent = model.lineage
    learner = recipe.model.learner(
        kind_of(recipe.data).preparation.prepare(selection, recipe.data, tmp_path, model.data), recipe.train
    )
    learner.restore(read_state(samples / case / ("refit" if model.lineage.refitted else "checkpoint")))
    assert selection.new_rows == ROWS
    assert np.isfinite(float(learner.step(learner.batch(0, 0, 0), 0)))
