import pytest

from tests.support import saved
from trainshed.recipe.importers.paddlerec import import_paddlerec
from trainshed.runtime.errors import InputError

SLOTS = "logid time userid gender age occupation movieid title genres label"
CONFIG = f"""workspace: mine
mode: r
dataset: [{{name: d, data_path: a, sparse_slots: {SLOTS}}}]
hyper_parameters: {{sparse_feature_dim: 8, fc_sizes: [8]}}
runner: [{{name: r, class: train}}]
phase: [{{name: p, dataset_name: d, model: "{{workspace}}/model.py"}}]
"""
MOVIE_MODEL = """
users, movies, label = self._sparse_data_var[2:6], self._sparse_data_var[6:9], self._sparse_data_var[-1]
cost = square_error_cost(5 * cos_sim(tower(users), tower(movies)), label)
"""
FIELDS = "click " + " ".join(f"user_{number}" for number in range(12))


@pytest.fixture(autouse=True)
def where_paddlerec_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mine": "models/rank/flen", SLOTS: FIELDS}, r"line 6: phase\.0\.model names models/rank/flen/model\.py"),
        ({"mine": "paddlerec.models.multitask.esmm"}, "only PaddleRec's movie recommender"),
        ({"mine": "other"}, r"other/model\.py, which is another model"),
        ({SLOTS: FIELDS}, "sparse_slots has click before its end"),
        ({", fc_sizes: [8]": ""}, "fc_sizes is missing"),
        ({"[8]": "[8], dropout_rate: 0.5"}, "dropout_rate is not a parameter of the movie models"),
        ({"data_path": "data_converter: reader.py, data_path"}, "data_converter names Python code"),
    ],
)
def test_a_config_for_another_model_or_reader_is_refused(tmp_path, changes, message):
    saved(tmp_path, "label = self._sparse_data_var[0]\n", "other/model.py")
    config = CONFIG
    for old, new in changes.items():
        config = config.replace(old, new)
    with pytest.raises(InputError, match=message):
        import_paddlerec(saved(tmp_path, config, "config.yaml"), None)


def test_the_model_is_the_one_that_the_config_names(tmp_path):
    config = saved(tmp_path, CONFIG, "config.yaml")
    assert "only: rank" in import_paddlerec(config, None)
    assert "only: recall" in import_paddlerec(
        saved(tmp_path, CONFIG.replace("/model", "/recall/model"), "b.yaml"), None
    )
    saved(tmp_path, MOVIE_MODEL, "mine/model.py")
    assert "only: recall" in import_paddlerec(config, None) and "only:" not in import_paddlerec(config, "both")
