import importlib.resources
import json
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import saved
from trainshed.recipe.loading import load_recipe
from trainshed.recipe.reference import page
from trainshed.recipe.schema import Recipe
from trainshed.runtime.errors import InputError

LEAST = "name: m\ndata:\n  train: a.csv\n  label: y\nmodel:\n  family: dlrm\n"


def load(folder, text, *overrides):
    return load_recipe(saved(folder, text, "r.yaml"), overrides)


def test_values_mean_what_their_setting_expects(tmp_path):
    text = LEAST.replace("label: y", "label: no\n  positive: 007\n  day_first: no\n  time: t\n  window: 2d")
    recipe = load(tmp_path, "\ufeff" + text + "train:\n  learning_rate: 1e-3\n  seed: 010\ngate:\n")
    assert (recipe.data.label, recipe.data.positive, recipe.data.day_first) == ("no", "007", False)
    assert (recipe.train.learning_rate, recipe.train.seed, recipe.data.window) == (0.001, 10, timedelta(days=2))
    assert recipe.data.train == [str(tmp_path / "a.csv")]
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


def test_overrides_set_add_and_remove(tmp_path):
    overrides = [
        "train.epochs=3",
        "data.ignore=[a, b]",
        "data.train=*.csv",
        "schedule.cron=*/5 * * * *",
        "data.id=null",
    ]
    recipe = load(tmp_path, LEAST.replace("label: y", "label: y\n  id: user"), *overrides)
    assert (recipe.train.epochs, recipe.data.ignore, recipe.data.id) == (3, ["a", "b"], None)
    assert (recipe.data.train, recipe.schedule.cron) == ([str(tmp_path / "*.csv")], "*/5 * * * *")


CUT_OFFS = ["data.time=t", "data.split.valid_from=2024-01-01", "data.split.test_from=2024-02-01"]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (
            LEAST + "train:\n  learning_rat: 0.1\n",
            [],
            r"r.yaml, line 8: unknown key train.learning_rat .*'train.learning_rate'",
        ),
        (LEAST + "  epochs: 3\n", [], r"line 7: unknown key model.epochs .*'train.epochs'"),
        (LEAST + "  l2: 3\n", [], r"line 7: .*another model family"),
        (LEAST.replace("label", "lable"), [], r"line 4: unknown key data.lable .*'data.label'"),
        (LEAST.replace("  label: y\n", ""), [], r"line 2: data: label is missing"),
        (LEAST.replace("dlrm", "dlmr"), [], r"line 5: .*did you mean 'dlrm'"),
        (LEAST.replace("name: m", "name: ../m'"), [], r"line 1: name: should be letters"),
        (LEAST + "name: n\n", [], r"line 7: name is set twice, first on line 1"),
        (LEAST + "train:\n\tepochs: 3\n", [], r"line 8: .*not tabs"),
        (LEAST + "train: 3\n", [], r"line 7: train: should be a section"),
        (LEAST + "schedule: {cron: 61 3 * * *}\n", [], r"line 7: schedule.cron: is not a cron"),
        (LEAST + "schedule: {every: 1h, timezone: Berlin}\n", [], r"not a time zone"),
        (LEAST + "x: " + "[" * 100_000, [], r"limit of 16 levels"),
        (LEAST + "x: &a [*a]", [], r"limit of 16 levels"),
        (LEAST + "#" * (1 << 20), [], r"limit of 1 MiB"),
        ("- a\n", [], r"a recipe has the keys"),
        (LEAST, ["train.epochs=0"], r"override train.epochs: train.epochs: should be greater than 0"),
        (LEAST, ["epochs=3"], r"override epochs: unknown key epochs .*'train.epochs'"),
        (LEAST, ["epochs"], r"should be key=value"),
        (LEAST, ["train.validate_every=5 seconds"], r"a number and a unit: updates, epochs, examples"),
        (LEAST, ["data.numeric=[y]"], r"'y' is under both label and numeric"),
        (LEAST, ["data.label_delay=1d"], r"label_delay needs data.time"),
        (LEAST, ["model.family=linear", "train.device=cuda"], r"runs on the CPU"),
        (LEAST, [*CUT_OFFS, "schedule.every=1d"], r"no new row would ever train"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named_with_its_place(tmp_path, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, *overrides)


@given(st.text("abc:- \n\t[]{}&*!'\"#,?|0.", max_size=40), st.text("train.epochs=[]{1", max_size=16))
def test_any_text_gives_a_recipe_or_an_input_error(tmp_path_factory, text, override):
    try:
        assert load(tmp_path_factory.mktemp("recipe"), LEAST + text, *filter(None, [override])).name == "m"
    except InputError as error:
        assert "r.yaml" in str(error) or "override" in str(error)


def test_only_what_shapes_the_model_changes_its_key(tmp_path):
    key = load(tmp_path, LEAST).learning_key
    assert load(tmp_path, LEAST, "schedule.every=1h", "train.device=cpu", "data.train=b.csv").learning_key == key
    assert load(tmp_path, LEAST, "model.dropout=0.3").learning_key != key


def test_every_shipped_recipe_loads():
    files = [file for file in importlib.resources.files("trainshed.configs").iterdir() if file.name.endswith(".yaml")]
    names = [load_recipe(file).name for file in files]
    assert len(set(names)) == len(files) >= 2, json.dumps(names)


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs/recipe.md").read_text() == page() + "\n"
    assert "None" not in page()
