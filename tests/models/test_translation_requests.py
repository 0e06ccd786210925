import pandas as pd
import pytest

from tests.support import TEXT, learner_for, planted_text, predictor_of, prepared
from trainshed.runtime.errors import InputError


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    learner, _ = learner_for("transformer", prepared(folder, planted_text(400), **TEXT), {"ctranslate2": False})
    return predictor_of("transformer", learner, folder / "model")


@pytest.mark.parametrize("params", [None, {"top": 2}])
def test_each_empty_record_gets_an_empty_answer(predictor, params):
    for records in ([{}], [{"source": ""}, {}, {"source": None}, {"Source": " \u200b"}]):
        assert [own["translation"] for own in predictor.predict_records(records, params)] == [""] * len(records)


def test_a_record_with_a_mistyped_key_is_not_taken_for_an_empty_line(predictor):
    with pytest.raises(InputError, match="row 2: there is no key 'source', only 'sorce'"):
        predictor.predict_records([{"source": "cat"}, {"sorce": "dog"}])
    with pytest.raises(InputError, match="source"):
        predictor.predict(pd.DataFrame({"a first line, taken for a header": ["cat"]}))


@pytest.mark.parametrize("text", ["cat \ud83d", "\udc00"])
def test_a_lone_surrogate_is_refused(predictor, text):
    for rows in (text, ["dog", text], {"source": [text]}, pd.DataFrame({"source": pd.Series([7, text], dtype=object)})):
        with pytest.raises(InputError, match="source"):
            predictor.predict(rows)
    for params in (None, {"top": 2}):
        with pytest.raises(InputError, match="'source' holds text that is not valid Unicode"):
            predictor.predict_records([{"source": text}], params)
