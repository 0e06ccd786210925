"""What a column means is settled once, in training, and no cell or request settles it again."""

import json
from datetime import date, datetime, time

import numpy as np
import pandas as pd
import pytest

from tests.support import EVENTS, planted, planted_events, predictor_of, prepared, saved, trained
from trainshed.evaluation.metrics import evaluate
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.frames import from_frame
from trainshed.runtime.errors import InputError

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.logistic(size=3000)


def fitted(folder, frame=None, family="linear", **settings):
    """The predictor, and its figures on the test rows."""
    learner, _ = trained(family, data := prepared(folder, frame, **settings), folder / "checkpoints")
    test = data.rows("test")
    metrics = evaluate(learner.target, learner.scores("test"), test.labels, test.weights.astype(float))
    return predictor_of(family, learner, folder / "model"), metrics


def by_code(values):
    """Rows whose label follows from `code`, in the order of the values."""
    places = np.arange(3000) % len(values)
    labels = 1 * (np.linspace(-2, 2, len(values))[places] + NOISE > 0)
    return pd.DataFrame({"y": labels, "code": np.array(values, object)[places], "x": RANDOM.random(3000).round(4)})


def chances(model, values, column="code", **others):
    """The same through both ways in."""
    records = [{column: value, "x": 0.5, **others} for value in values]
    whole = model.predict(pd.DataFrame(records * 40, dtype=object)).probability[: len(values)].tolist()
    assert [model.predict_records([record])[0]["probability"] for record in records] == pytest.approx(whole)
    return whole


@pytest.mark.parametrize(
    ("trained_on", "asked"),
    [
        ([True, False, None], [[1, 0, None], [1.0, 0.0, np.nan], ["TRUE", "FALSE", ""], ["1.0", "0.0", "NaN"]]),
        (["009", "010", "0011"], [[9, 10, 11], ["9", "10", "11"], [9.0, 10.0, 11.0]]),
        (["yes", "no", "unsure"], [[True, False, "unsure"], ["Yes", "NO", " unsure"]]),
        (["1.50", "2.25", "other"], [[1.5, 2.25, "other"], ["1,5", "2,25", "other"]]),
        (["09:00", "-007", "14:30"], [["9:00", -7, "14:30:00"], [time(9), -7.0, time(14, 30)]]),
        (["EU", "NA", "AS"], [["EU", None, "AS"]]),
        (["a|b", "NA", "c|007"], [[["b", "a"], None, ["c", 7]], ["b|a", [], "['c', '7']"]]),
    ],
)
def test_a_known_value_scores_the_same_in_another_spelling(tmp_path, trained_on, asked):
    model, _ = fitted(
        tmp_path, by_code(trained_on), **{"multi_valued" if "a|b" in trained_on else "categorical": "code"}
    )
    expected = chances(model, trained_on)
    assert expected[0] < 0.25 and expected[-1] > 0.75
    for values in asked:
        assert chances(model, values) == pytest.approx(expected)


def test_spellings_that_training_had_side_by_side_stay_apart(tmp_path):
    model, _ = fitted(tmp_path, by_code(["09", "x", "009"]))
    low, high = chances(model, ["09", "009"])
    assert low < 0.25 and high > 0.75
    with pytest.raises(InputError, match=r"row 1: column 'code' holds 9, which could be more than one known id"):
        model.predict_records([{"code": 9, "x": 0.5}])


def test_a_recommenders_ids_survive_a_spreadsheet(tmp_path):
    events = planted_events(2000).assign(user=lambda rows: rows.user.str[1:].str.zfill(4))
    model, _ = fitted(tmp_path, events, "recommender", **EVENTS)
    lists = [model.predict(pd.DataFrame({"user": [user]})).item.tolist() for user in ("0009", 9, "stranger")]
    assert lists[0] == lists[1] != lists[2]


@pytest.mark.parametrize("first", [2**63 + 1, 2**53 + 1, 10**22])
def test_long_ids_are_exact_in_every_reader_or_refused(tmp_path, first):
    ids = [first + step for step in range(4)]
    lines = "\n".join(map(json.dumps, by_code([*ids, None]).to_dict("records")))
    model, _ = fitted(tmp_path, train=str(saved(tmp_path, lines, "a.jsonl")))
    expected = chances(model, list(map(str, ids)))
    assert (np.diff(expected) > 0.05).all() and chances(model, ids) == pytest.approx(expected)
    for rounded in (float(first), f"{first:.5E}"):
        with pytest.raises(InputError, match=r"column 'code' .* has lost digits in a float"):
            model.predict_records([{"code": rounded, "x": 0.5}])


def calendar_of(encoder, values):
    cells = Cells(from_frame(pd.DataFrame({"born_at": values, "x": 0.5})))
    ids = encoder.encode(cells).ids.tolist()
    cells.check()
    return ids


def births(folder, spell):
    times = pd.Series(pd.to_datetime(RANDOM.integers(-6e8, 9e8, 3000), unit="s"))
    return prepared(folder, by_code([1]).assign(born_at=spell(times)).drop(columns="code")).encoder


def milliseconds(times):
    return (times - pd.Timestamp(0)) // pd.Timedelta("1ms")


NEAR_1970 = pd.Series(pd.to_datetime(["1970-02-03 04:00", "1969-11-20 17:00", "1971-06-01 09:00", "1995-01-01 23:00"]))


def test_a_column_of_times_has_one_unit(tmp_path):
    encoder = births(tmp_path, milliseconds)
    expected = calendar_of(encoder, NEAR_1970.astype(str))
    assert calendar_of(encoder, milliseconds(NEAR_1970)) == expected
    assert [calendar_of(encoder, [own])[0] for own in milliseconds(NEAR_1970)] == expected


def test_times_in_another_form_are_read_by_those_of_training(tmp_path):
    encoder = births(tmp_path, lambda times: times)
    times = pd.Series(pd.date_range("1960-01-01", periods=30, freq="5555h"))
    days = (times - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    assert calendar_of(encoder, days) == calendar_of(encoder, milliseconds(times)) == calendar_of(encoder, times)
    mixed = pd.Series([date(1980, 5, 6), datetime(1980, 5, 6, 15), "1980-05-06 15:00"], dtype=object)
    assert calendar_of(encoder, mixed) == calendar_of(encoder, ["1980-05-06", "1980-05-06 15:00", "1980-05-06 15:00"])
    with pytest.raises(InputError, match="column 'born_at' holds 2865600, which is not a clear date"):
        calendar_of(encoder, [2865600])


def lines(rows=3000):
    x = np.random.default_rng(1).normal(size=(rows, 2)).round(3)
    return pd.DataFrame(
        {"y": (3 * x[:, 0] + x[:, 1] + 0.1 * RANDOM.normal(size=rows)).round(3), "x": x[:, 0], "z": x[:, 1]}
    )


@pytest.mark.parametrize("absurd", [[999_999], [-9999] * 8 + [1e12]])
def test_a_few_absurd_values_do_not_shape_the_encoder(tmp_path, absurd):
    frame = lines().assign(at=range(3000))
    clean = fitted(tmp_path / "clean", frame, time="at")[1]["rmse"]
    frame.loc[: len(absurd) - 1, "x"] = absurd
    assert fitted(tmp_path, frame, time="at")[1]["rmse"] < clean + 0.02 * len(absurd) + 0.05


@pytest.mark.parametrize(("uncounted", "settings"), [({"y": None}, {}), ({"w": 0, "y": 77}, {"weight": "w"})])
def test_rows_that_do_not_count_do_not_shape_the_encoder(tmp_path, uncounted, settings):
    frame = planted().assign(w=np.resize([1, 2], 3000))
    others = planted(seed=1).assign(size=lambda rows: rows["size"] * 1e4, visits=10**6, **{"w": 1, **uncounted})
    clean = prepared(tmp_path / "clean", frame, **settings).encoder.features
    found = prepared(tmp_path, pd.concat([frame, others]).astype({"y": "Int64"}), **settings).encoder.features
    assert (found.numeric, found.target.classes) == (clean.numeric, ["0", "1"])


def test_the_exact_name_wins(tmp_path):
    frame = lines().rename(columns={"x": "T"}).assign(t=RANDOM.random(3000))
    assert prepared(tmp_path, frame, ignore="t").encoder.features.columns == ["T", "z"]
    model, _ = fitted(tmp_path / "price", lines().rename(columns={"x": "price"}))
    asked = {"Price": -2.0, "price": 1.0, "Z": 0.0}
    assert model.predict_records([asked])[0]["prediction"] == pytest.approx(3, abs=0.3)
    assert model.predict(pd.DataFrame([asked])).prediction[0] == pytest.approx(3, abs=0.3)
    with pytest.raises(InputError, match="column 'price' could be 'Price' or 'PRICE'"):
        model.predict_records([{"Price": -2.0, "PRICE": 1.0, "z": 0.0}])


def test_a_column_that_training_ignored_never_stands_in_for_its_namesake(tmp_path):
    model, _ = fitted(tmp_path, lines().assign(X=RANDOM.random(3000)), ignore="X")
    with pytest.raises(InputError, match="no column 'x'"):
        model.predict_records([{"X": 1.0, "z": 0.0}])


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
def test_lists_of_numbers_are_numbers(tmp_path, name):
    vectors = RANDOM.normal(size=(3000, 4))
    frame = pd.DataFrame({"y": 1 * (vectors @ [4, -3, 0, 1] + NOISE > 0), "vector": vectors.tolist()})
    writers = {"a.parquet": frame.to_parquet, "a.csv": lambda path: frame.to_csv(path, index=False)}
    writers.get(name, lambda path: frame.to_json(path, orient="records", lines=True))(tmp_path / name)
    model, metrics = fitted(tmp_path, train=str(tmp_path / name))
    assert metrics["auc"] > 0.93 and model.encoder.features.roles["numeric"] == ["vector"]
    spellings = [[1.0, 0.5, 0, 0], np.array([1.0, 0.5, 0, 0]), "[1.  0.5 0.  0. ]", "1|0.5|0|0"]
    assert len(set(np.round(chances(model, spellings, "vector"), 6))) == 1
    with pytest.raises(InputError, match=r"column 'vector' holds .* which is not a list of 4 numbers"):
        model.predict_records([{"vector": [1.0, 2.0]}])


@pytest.mark.parametrize(
    ("word", "others"), [("None", ["1", "2", "3"]), ("N/A", ["1", "2", "3"]), ("none", ["0", "1"])]
)
def test_a_class_is_never_taken_for_a_gap(tmp_path, word, others):
    frame = planted().assign(y=np.resize([word] * len(others) + others, 3000))
    choice = rf"data.csv, line 2: column 'y' holds '{word}' in 1,500 rows.* data.task: multiclass.* data.no_label"
    with pytest.raises(InputError, match=choice):
        prepared(tmp_path, frame)
    assert set(prepared(tmp_path, task="multiclass").encoder.features.target.classes) == {word, *others}
    data = prepared(tmp_path, no_label=word)
    assert (data.encoder.features.target.classes, data.contents.passed_over) == (others, {"rows without a label": 1500})


@pytest.mark.parametrize(("task", "word"), [("binary", "Total"), ("binary", None), ("regression", "Grand total")])
def test_a_totals_row_is_refused_by_its_line(tmp_path, task, word):
    frame = planted(80, task=task)
    saved(tmp_path, pd.concat([frame, frame[["y", "size"]].sum().to_frame().T.assign(shop=word)]))
    with pytest.raises(InputError, match=r"data.csv, line 82: this row sums up the others"):
        prepared(tmp_path)
    data = prepared(tmp_path, bad_rows="skip")
    assert (data.encoder.features.target.task, data.contents.passed_over) == (task, {"bad rows": 1})


@pytest.mark.parametrize("shop", ["Total", "Mean Girls"])
def test_an_ordinary_last_row_is_no_totals_row(tmp_path, shop):
    frame = planted(task="regression")
    frame.loc[2999, "shop"] = shop
    assert prepared(tmp_path, frame).contents.passed_over == {}


def test_a_group_of_large_values_is_no_outlier(tmp_path):
    x = np.where(RANDOM.random(3000) < 0.03, RANDOM.uniform(20, 40, 3000), RANDOM.uniform(0, 2, 3000)).round(3)
    assert prepared(tmp_path, lines().assign(x=x, y=3 * x)).encoder.features.numeric[0].ceiling == np.inf


def test_an_absurd_label_is_passed_over_and_counted(tmp_path):
    frame = lines()
    frame.loc[[6, 70], "y"] = 999_999
    assert fitted(tmp_path, frame)[1]["rmse"] < 0.2
    assert prepared(tmp_path).contents.passed_over == {"rows with a label far beyond all others": 2}


@pytest.mark.parametrize("spell", [str, lambda row: str(tuple(row)), lambda row: str(list(np.array(row)))])
def test_floats_that_happen_to_be_whole_are_numbers_too(tmp_path, spell):
    frame = lines().assign(vector=list(map(spell, RANDOM.normal(0, 50, (3000, 3)).round().tolist())))
    assert prepared(tmp_path, frame).encoder.features.vectors == {"vector": 3}


def test_a_few_gaps_beside_two_words_are_no_third_class(tmp_path):
    data = prepared(tmp_path, planted().assign(y=["NA"] * 10 + ["cat"] * 990 + ["dog"] * 2000))
    assert (data.encoder.features.target.classes, data.contents.passed_over) == (
        ["dog", "cat"],
        {"rows without a label": 10},
    )


def test_a_misnamed_record_is_refused_in_a_frame_and_by_a_recommender(tmp_path):
    model, _ = fitted(tmp_path / "table", lines().rename(columns={"x": "price"}))
    with pytest.raises(
        InputError, match="row 2: column 'price' is empty just where the unknown 'unit_price' is filled"
    ):
        model.predict(pd.DataFrame([{"price": 1, "z": 0}, {"unit_price": 1, "z": 0}]))
    model, _ = fitted(tmp_path, planted_events(2000), "recommender", **EVENTS)
    with pytest.raises(InputError, match="no column 'item', but the unknown 'item_id'"):
        model.predict_records([{"user": "u1", "item_id": 5}])
