import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import planted, prepared, saved
from trainshed.data.prepare.labels import infer_target
from trainshed.data.settings import DataSettings
from trainshed.kinds import preparation as prepare_module
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.frames import from_frame
from trainshed.runtime.columns.hashing import hash_texts
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Numeric
from trainshed.runtime.errors import InputError

MISSING, UNKNOWN = 0, 1


def with_ids(folder, train, valid=("v", "w"), parent=None, **settings):
    """Trained on exactly these ids."""
    for name, ids in (("train", train), ("valid", valid), ("test", valid)):
        saved(folder, "y,item\n" + "".join(f"{row % 2},{item}\n" for row, item in enumerate(ids)), f"{name}.csv")
    files = {split: str(folder / f"{split}.csv") for split in ("train", "valid", "test")}
    return prepared(folder, parent=parent, **{"categorical": ["item"], "min_count": 1, **files, **settings})


def indices(encoder, values):
    return encoder.encode(Cells(from_frame(pd.DataFrame({"item": values})))).ids[:, 0].tolist()


def test_ids_that_look_alike_stay_apart_and_never_pass_through_a_float(tmp_path):
    ids = ["007", "7", "NA", "16777217", "16777216", "9007199254740993", "9007199254740992"]
    data = with_ids(tmp_path, [*ids, ""])
    found = data.rows("train").ids[:, 0].tolist()
    assert len(set(found[:-1]) - {MISSING, UNKNOWN}) == len(ids)
    assert found[-1] == MISSING
    assert indices(data.encoder, [7, 9007199254740993]) == [found[1], found[5]]
    assert indices(data.encoder, [7.0, np.nan]) == [found[1], MISSING]
    assert indices(data.encoder, [7, "NA", " 007 "]) == [found[1], found[2], found[0]]


def test_an_unseen_id_is_unknown_and_saved_indices_are_never_refitted(tmp_path):
    data = with_ids(tmp_path, ["a", "b", "c"])
    a, _, c = data.rows("train").ids[:, 0]
    assert indices(Encoder.read(data.folder), ["c", "a", "d", None]) == [c, a, UNKNOWN, MISSING]


def test_only_training_rows_count_towards_the_minimum(tmp_path):
    data = with_ids(tmp_path, ["rare"] * 8 + ["common"] * 10, valid=["rare"] * 5, min_count=10)
    assert indices(data.encoder, ["rare", "common"]) == [UNKNOWN, 2]


def test_a_warm_start_appends_new_ids(tmp_path):
    parent = with_ids(tmp_path / "parent", ["b", "c"])
    child = with_ids(tmp_path / "child", ["a", "a", "c"], parent=parent.folder)
    assert indices(child.encoder, ["b", "c", "a"]) == [*indices(parent.encoder, ["b", "c"]), 4]


def test_scaling_comes_from_training_rows_only(tmp_path):
    frame = planted(1000)
    frame.loc[800:, "size"] += 1000
    feature = prepared(tmp_path, frame, time="at").encoder.features.numeric[0]
    assert (feature.column, round(feature.mean), feature.edges[-1] < 10) == ("size", 0, True)


def test_the_log_transform_is_finite_for_negative_numbers_and_gaps(tmp_path):
    data = prepared(tmp_path, planted(500).assign(visits=np.round(np.exp(planted(500)["size"] * 3))))
    assert data.encoder.features.numeric[1].is_logged
    rows = data.encoder.encode(Cells(from_frame(planted(5).assign(visits=[-3, -1, 0, None, 1e300]))))
    assert np.isfinite(rows.numbers).all()
    assert (rows.bins[:, 1] == 0).tolist() == [False, False, False, True, False]
    assert np.isfinite(Numeric.fit("x", np.array([5.0, 5.0])).scaled(np.array([5.0, 6.0]))).all()


def test_hashes_are_fixed_for_ever():
    """Also across processes: nothing here depends on PYTHONHASHSEED."""
    assert hash_texts(pa.array(["abc", "a text of several words"])).tolist() == [
        3758463171011763443,
        17200906917636163922,
    ]


@given(st.lists(st.text(max_size=30), min_size=1, max_size=20))
def test_a_hash_depends_on_its_own_text_alone(texts):
    hashes = hash_texts(pa.array(["x", *texts])[1:]).tolist()
    assert hashes == [hash_texts(pa.array([text])).item() for text in texts]
    assert len(set(hashes)) == len(set(texts))


def test_lists_are_the_same_as_text_or_as_arrays_and_survive_reordering(tmp_path):
    encoder = prepared(tmp_path, planted(500)).encoder
    texts = encoder.encode(Cells(from_frame(planted(4).assign(tags=["t1|t2", None, "new", "t2 | "]))))
    arrays = encoder.encode(Cells(from_frame(planted(4).assign(tags=[["t1", "t2"], [], ["new"], ["t2"]]))))
    missing = 2 * encoder.features.fields.index("tags")
    t1, t2 = texts.bag_ids[:2]
    assert texts.bag_ids.tolist() == arrays.bag_ids.tolist() == [t1, t2, missing, missing + 1, t2]
    assert texts[np.array([3, 0])].bag_ids.tolist() == [t2, t1, t2]
    assert texts[2:4].bag_ids.tolist() == [missing + 1, t2]


def test_inferred_roles_leave_out_row_ids_and_absolute_time(tmp_path):
    frame = pd.concat([planted(300, day=day) for day in range(4)], ignore_index=True)
    frame = frame.assign(
        row=frame.index + 1,
        uuid=[f"u{index}" for index in frame.index],
        day_number=frame.index // 300,
        running_total=frame.index // 3 * 1.5,
        created_ts=pd.to_datetime(frame["at"]).astype("datetime64[s]").astype(int),
        store_id=frame.index % 7,
        postcode=[f"{index % 9:05}" for index in frame.index],
        version=1,
    )
    data = prepared(tmp_path, frame, time="at")
    assert data.encoder.features.roles == {
        "numeric": ["day_number", "size", "visits"],
        "categorical": ["postcode", "shop", "store_id"],
        "date": ["at", "created_ts"],
        "multi_valued": ["tags"],
        "sparse": [],
        "text": [],
        "free_text": [],
    }
    assert set(data.encoder.features.left_out) == {"row", "uuid", "running_total", "version"}
    assert {feature.part for feature in data.encoder.features.calendar} == {"hour", "weekday"}
    assert data.contents.giveaways == []


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_column_that_gives_away_the_label_is_pointed_out(tmp_path, task):
    frame = planted(task=task)
    leaks = {
        "binary": lambda: frame.y * 30 + frame["size"],
        "multiclass": lambda: frame.y + "!",
        "regression": lambda: frame.y * 2,
    }
    assert prepared(tmp_path, frame.assign(leak=leaks[task]())).contents.giveaways == ["leak"]


@pytest.mark.parametrize(
    ("labels", "settings", "task", "classes"),
    [
        ({"0": 5, "1": 9}, {}, "binary", ["0", "1"]),
        ({"1": 9, "-1": 5}, {}, "binary", ["-1", "1"]),
        ({"Yes": 9, "no": 5, "NO": 1}, {}, "binary", ["no", "Yes"]),
        ({"stay": 9, "churn": 2}, {}, "binary", ["stay", "churn"]),
        ({"stay": 9, "churn": 2}, {"positive": "stay"}, "binary", ["churn", "stay"]),
        ({"-1": 5, "0": 5, "1": 5}, {}, "multiclass", ["-1", "0", "1"]),
        ({"10": 5, "2": 5, "3.0": 5}, {}, "multiclass", ["2", "3", "10"]),
        ({"none": 5, "mild": 5, "severe": 5}, {}, "multiclass", ["mild", "none", "severe"]),
        ({"1": 5, "2": 5, "3": 5}, {"task": "regression"}, "regression", []),
        ({"0.5": 1, "1.5": 1, "2": 1}, {}, "regression", []),
    ],
)
def test_the_task_and_classes_follow_from_the_labels(labels, settings, task, classes):
    target = infer_target(labels, DataSettings(train="x", label="y", **settings))
    assert (target.task, target.classes) == (task, classes)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"size": None}, {"numeric": ["size"]}, "column 'size' is empty"),
        ({"y": None}, {}, "column 'y' is empty"),
        ({"y": 1}, {}, "nothing to learn"),
        ({}, {"label": "shoop"}, "no column 'shoop' .did you mean 'shop'"),
        ({"w": -1}, {"weight": "w"}, "line 2: .*a weight must be zero or more"),
        ({"at": "2024-01-01"}, {"time": "at"}, "three or more different times"),
    ],
)
def test_data_that_cannot_train_is_refused(tmp_path, change, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, planted(200).assign(**change), **settings)


def test_prepared_data_is_rebuilt_for_other_contents_settings_or_code(tmp_path, monkeypatch):
    first = prepared(tmp_path, planted(200)).folder
    assert prepared(tmp_path, planted(200)).folder == first
    assert prepared(tmp_path, min_count=3).folder != first
    changed = prepared(tmp_path, planted(200, seed=1)).folder
    assert changed != first
    monkeypatch.setattr(prepare_module, "code_digest", lambda module: "another version")
    assert prepared(tmp_path).folder != changed


def test_a_number_is_also_an_id_only_where_its_values_say_more_than_their_order(tmp_path):
    random = np.random.default_rng(0)
    disk, smooth = random.integers(60, size=(2, 9000))
    idle = (61.8 + random.laplace(0, 0.2, 9000)).round(1)  # with bins of one value
    label = 100 + random.normal(size=60)[disk] + smooth / 20 + random.normal(size=9000)
    frame = pd.DataFrame({"y": label, "disk": disk, "smooth": smooth, "idle": idle})
    assert prepared(tmp_path, frame).encoder.features.exact == ["disk"]
