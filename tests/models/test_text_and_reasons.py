"""Free text and explanations, for every family that takes a table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import planted, predictor_of, prepared, trained
from trainshed.evaluation.explanation import ColumnExplainer
from trainshed.models.linear.explanation import LinearExplainer
from trainshed.models.registry import TABULAR
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.phrases import is_free_text, phrases

FILLER = [f"word{at}" for at in range(60)]


def parts_of(*cells):
    bag = phrases(Coded.of(pa.array(cells, pa.string())))
    return [part.tolist() for part in np.split(np.array(bag.ids.texts.take(bag.ids.codes)), np.cumsum(bag.sizes)[:-1])]


def notes(rows, seed=0):
    """The label follows from a number, and from whether the note says "not good" or "good not"."""
    random = np.random.default_rng(seed)
    is_bad, size = random.random(rows) < 0.5, random.normal(size=rows).round(3)
    words = [" ".join(random.choice(FILLER, 3)) for _ in range(rows)]
    texts = [f"Not good, {rest}" if bad else f"good; not {rest}" for rest, bad in zip(words, is_bad, strict=True)]
    labels = 3 * is_bad - 1.5 + 1.5 * size + random.logistic(size=rows) > 0
    return pd.DataFrame({"y": 1 * labels, "note": texts, "size": size, "noise": random.normal(size=rows).round(3)})


def test_text_is_read_as_words_pairs_and_grams_in_any_script():
    english, chinese, hindi, thai, empty = parts_of("It's BAD!", "不好", "अच्छा नहीं", "ไม่ดีเลย", None)
    assert english[:5] == ["its", "bad", "!", "its bad", "bad !"] and {"#<ba", "#bad>"} < set(english)
    assert (chinese, hindi[:3], empty) == (["不", "好", "不 好"], ["अच्छा", "नहीं", "अच्छा नहीं"], [])
    assert "#ไม่" in thai


@given(st.lists(st.none() | st.text(max_size=30), min_size=1, max_size=5))
def test_a_cell_is_read_alike_whatever_stands_beside_it(cells):
    assert parts_of(*cells) == [parts_of(cell)[0] for cell in cells]


@pytest.mark.parametrize(
    ("cell", "is_text"),
    [
        ("the parcel {} was late", True),
        ("包裹迟到了{}天", True),
        ("พัสดุมาช้า{}", True),
        ("Ann Lee{}", False),
        ("3f2a-{}-9c1b-77aa", False),
        ("always the same few words", False),
    ],
)
def test_text_is_told_from_ids(cell, is_text):
    assert is_free_text(Coded.of(pa.array([cell.format(at) for at in range(200)]))) == is_text


@pytest.fixture(scope="module")
def noted(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("notes"), notes(3_000))


@pytest.mark.parametrize("family", TABULAR)
def test_a_family_learns_from_text_beside_numbers_and_both_lead_its_explanations(family, noted, tmp_path):
    learner, position = trained(family, noted, tmp_path / "run")
    predictor, fresh = predictor_of(family, learner, tmp_path / "model"), notes(100, seed=1)
    assert position.best_metrics["logloss"] < 0.5  # either alone gives over 0.55
    alone = [predictor.predict_records([row])[0]["probability"] for row in fresh[:3].to_dict("records")]
    np.testing.assert_allclose(alone, predictor.predict(fresh).probability[:3], atol=1e-5)
    explainer = ColumnExplainer(tmp_path / "model", predictor.logits)
    assert list(explainer.importance(noted.rows("test")))[2] == "noise"
    reasons = (LinearExplainer(tmp_path / "model") if family == "linear" else explainer).explain(fresh, 4)
    assert set(reasons.reason_1.str.partition("=")[0].value_counts().index[:2]) == {"note", "size"}
    assert reasons.reason_4.isna().all() and (reasons.reason_1 == "note").mean() > 0.25


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_contributions_go_to_the_users_columns_and_add_up(tmp_path, task):
    rows = planted(task=task).assign(visits=lambda rows: rows.visits.mask(rows.index % 50 == 0, 999_999))
    data = prepared(tmp_path, rows, crosses=[["shop", "at.hour"]])
    predictor = predictor_of("trees", trained("trees", data, tmp_path / "run", epochs=3)[0], tmp_path / "model")
    explainer, test = ColumnExplainer(tmp_path / "model", predictor.logits), data.rows("test")[:40]
    found = pd.DataFrame(explainer.contributions(test), columns=explainer.columns)
    assert sorted(found) == ["at", "shop", "size", "tags", "visits"] and found.abs().mean().idxmin() == "visits"
    if task != "multiclass":
        figures = predictor.logits(test)[:, 0] * data.encoder.features.target.scale
        assert np.ptp(figures - found.sum(axis=1)) < 1e-6
        assert np.corrcoef(found["size"], test.numbers[:, 0])[0, 1] > 0.9
    assert explainer.explain(rows[:0], 2).shape == (0, 4)
