"""A name belongs to one recipe, wherever that recipe goes."""

import shlex
import shutil

import pytest
import yaml

import trainshed
from tests.support import planted, saved

pytestmark = pytest.mark.usefixtures("direct")


@pytest.fixture
def live(project):
    project.folder = project.folder / "first"
    project.add_day(0)
    project.recipe = project.recipe.rename(project.folder / "recipe.yaml")
    assert project.retrain().outcome == "promoted"
    return project


def variant(project, file, **data):
    fields = yaml.safe_load(project.recipe.read_text())
    return saved(project.folder, yaml.safe_dump(fields | {"data": fields["data"] | data}), file)


def refusal(run, recipe):
    with pytest.raises(trainshed.InputError, match="belongs to") as caught:
        run(recipe)
    return str(caught.value)


def test_another_recipe_is_refused_until_a_person_hands_the_name_over(live):
    theirs = saved(live.folder, planted(day=1, seed=5), "../second/data/day-00.csv")
    others = [
        variant(live, "other-label.yaml", label="visits"),
        variant(live, "other-files.yaml", train=str(theirs)),
        variant(live, "../second/recipe.yaml"),  # the same text, beside other files
    ]
    for run, other in zip((trainshed.train, trainshed.retrain, trainshed.retrain), others, strict=True):
        message = refusal(run, other.resolve())
        assert f"belongs to {live.recipe}," in message and f"This is {other.resolve()}," in message
    assert "given in Python" in refusal(trainshed.retrain, yaml.safe_load(others[1].read_text()))
    assert len(live.runs()) == 1 and "unchanged" in live.retrain().reason

    trainshed.release(*shlex.split(message.partition("trainshed release ")[2]))
    assert trainshed.retrain(other).outcome == "promoted"
    assert f"belongs to {other.resolve()}," in refusal(trainshed.retrain, live.recipe)


def test_a_name_that_an_override_gave_is_taken_too(project):
    name = f"name={project.name}-b"
    project.add_day(0)
    project.train(name)
    saved(project.folder, planted(day=1, seed=5), "second/data/day-00.csv")
    other = variant(project, "second/recipe.yaml")
    assert f"belongs to {project.recipe}," in refusal(lambda recipe: trainshed.retrain(recipe, [name]), other)


@pytest.mark.slow
def test_a_frame_is_refused_under_a_files_name_until_it_is_handed_over(live):
    def retrain(recipe):
        return trainshed.retrain(recipe, data=planted(day=1))

    mapping = yaml.safe_load(live.recipe.read_text())
    trainshed.release(*shlex.split(refusal(retrain, mapping).partition("trainshed release ")[2]))
    trainshed.promote(live.name, retrain(mapping).version)
    assert trainshed.retrain(mapping, {"train.epochs": 2}, data=planted(day=2)).version == 3


def test_a_recipe_keeps_its_name_when_it_is_renamed_moved_or_edited(live):
    twin = shutil.copy(live.recipe, live.folder / "twin.yaml")
    assert trainshed.retrain(twin).outcome == "skipped"
    saved(live.folder, planted(day=1, seed=5), "more/day.csv")
    assert str(live.recipe) in refusal(trainshed.retrain, variant(live, "twin.yaml", train="more"))

    live.recipe = live.recipe.rename(live.folder / "renamed.yaml")
    assert live.retrain().outcome == "skipped"
    live.folder = live.folder.rename(live.folder.with_name("moved"))
    live.recipe = live.folder / "renamed.yaml"
    (live.folder / "data/day-00.csv").unlink()
    live.add_day(1)
    assert live.params(live.retrain())["start"] == "from version 1"
    saved(live.folder, planted(day=2), "newer/day.csv")
    live.write_recipe(data={"train": "newer"})
    assert live.retrain().version == 3
