from pathlib import Path

import numpy as np
import pytest

from tests.support import learner_for, planted, prepared, saved
from trainshed.loadgen.settings import load_settings
from trainshed.recipe.loading import make_recipe
from trainshed.recipe.schema import Recipe
from trainshed.runtime.errors import InputError


def recipe(*overrides, family="dlrm"):
    data = {"train": "a.csv"} | ({} if family == "transformer" else {"label": "y"})
    return make_recipe({"name": "a", "data": data, "model": {"family": family}}, overrides, Path(), {(): "recipe"})


@pytest.mark.parametrize(
    ("family", "idle", "others"),
    [
        ("dlrm", "model.betas=[0.8, 0.9]", ["model.optimizer=adagrad"]),
        ("transformer", "model.epsilon=0.1", ["model.optimizer=sgd"]),
        ("dcn", "model.dropout=0.1", ["model.top=[]"]),
        ("transformer", "model.marian.n_best=true", []),
        ("transformer", "model.marian.model=mine.npz", []),
        ("trees", "model.tweedie_power=1.2", ["model.objective=poisson"]),
        ("trees", "retrain.replay=1", []),
        ("linear", "data.split.max_rows=10", []),
        ("linear", "data.split.test=0.3", ["data.test=b.csv"]),
        ("linear", "retrain.replay=1", ["data.split.days=7"]),
        ("linear", "data.delimiter=;", ["data.format=jsonl"]),
        ("linear", "schedule.timezone=Europe/Paris", ["schedule.every=1 day"]),
    ],
)
def test_a_setting_without_effect_is_refused(family, idle, others):
    recipe(*others, family=family)
    with pytest.raises(InputError, match=f"override {idle.partition('=')[0]}: .* would have no effect"):
        recipe(*others, idle, family=family)


@pytest.mark.parametrize(
    ("family", "overrides", "message"),
    [
        ("auto", ["train.learning_rate=0.1"], "name one as model.family"),
        ("trees", ["train.workers=2"], "has no use for it"),
        ("dlrm", ["model.objective=quantile"], "needs quantiles"),
        ("linear", ["model.objective=poisson", "model.optimizer=passive_aggressive"], "do not go with"),
        ("auto", ["decision={precision: 0.8, recall: 0.5}"], "give one of"),
        ("auto", ["model.quantiles=[10, 90]"], "less than 1"),
    ],
)
def test_what_a_family_cannot_do_is_refused(family, overrides, message):
    with pytest.raises(InputError, match=message):
        recipe(*overrides, family=family)


def test_a_stored_recipe_with_such_a_setting_still_opens():
    stored = recipe().model_dump(mode="json")
    stored["data"]["split"]["max_rows"] = 10
    assert Recipe.model_validate(stored).data.split.max_rows == 10


def test_keep_probability_is_refused_in_a_regression(tmp_path):
    code = "from trainshed import Strategy\nclass Mine(Strategy):\n    def keep_probability(self, label): return 0.5\n"
    model = {"strategy": f"{saved(tmp_path, code, 'mine.py')}:Mine"}
    with pytest.raises(InputError, match="keep_probability goes by class"):
        learner_for("linear", prepared(tmp_path, planted(300, task="regression")), model)


@pytest.mark.parametrize(
    ("flag", "others"),
    [
        ("max-latency", {"scenario": "Offline"}),
        ("count-queries", {"scenario": "Offline"}),
        ("duration", {"accuracy": True}),
        ("threads", {}),
        ("samples-per-query-multistream", {"scenario": "Server"}),
    ],
)
def test_a_load_tests_flag_without_effect_is_refused(flag, others):
    load_settings({"profile": "dlrm-kaggle-pytorch", **others})
    with pytest.raises(InputError, match=f"{flag}: it would have no effect"):
        load_settings({flag: 2, **others})


@pytest.mark.parametrize("scenario", ["MultiStream", "SingleStream"])
def test_a_run_over_max_latency_is_invalid(tmp_path, scenario):
    from trainshed.loadgen.harness import Harness

    rows = prepared(tmp_path, planted(300)).rows("train")

    def verdict(seconds):
        flags = {"scenario": scenario, "max_latency": seconds, "duration": 1, "count_queries": 1_000}
        harness = Harness(lambda own: np.zeros(len(own)), rows, np.arange(len(rows) + 1), load_settings(flags))
        return harness.run(tmp_path).is_valid

    assert verdict(60) and not verdict(1e-9)
