import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import planted, prepared, saved, selected, trained
from trainshed.models.registry import TABULAR
from trainshed.runtime.errors import InputError


def rows_of(folder, path, **settings):
    parts = selected(folder, train=str(path), format="slots", **settings)[0].parts()
    return [{name: cell for name, cell in row.items() if cell} for part in parts for row in part.table().to_pylist()]


def by_hand(text, dense=()):
    rows = []
    for line in filter(str.strip, text.splitlines()):
        slots = {}
        for token in line.split():
            slots.setdefault(token.partition(":")[0], []).append(token.partition(":")[2])
        spread = {f"{name}_{at}": value for name in dense for at, value in enumerate(slots.pop(name))}
        rows.append({name: "|".join(values) for name, values in slots.items()} | spread)
    return rows


@pytest.mark.parametrize(
    ("name", "dense", "count"),
    [
        ("criteo_dnn", {"dense_feature": 13}, 80),
        ("criteo_deepfm", {"feat_value": 39}, 100),
        ("bst", {}, 100),
        ("simnet", {}, 256),
    ],
)
def test_paddlerecs_own_samples_read_as_they_are_written(outside_data, tmp_path, name, dense, count):
    path = outside_data / f"slots/{name}.txt"
    rows = rows_of(tmp_path, path, dense_slots=dense)
    assert len(rows) == count and rows == by_hand(path.read_text(), dense)


@given(
    st.lists(st.lists(st.tuples(st.sampled_from("ab1"), st.integers(0, 10**18)), max_size=6), min_size=1).filter(any)
)
def test_any_order_and_spacing_of_tokens_reads(tmp_path_factory, lines):
    text = "\r\n".join("".join(f"{slot}:{value}  " for slot, value in tokens) for tokens in lines)
    folder = tmp_path_factory.mktemp("slots")
    assert rows_of(folder, saved(folder, text, "part-0")) == by_hand(text)


def slot_text(rows=3000):
    frame = planted(rows)
    tags = frame.tags.fillna("").str.replace("t", "tags:").str.replace("|", " ")
    return "\n".join(
        f"y:{row.y} id:{at} shop:{row.shop[1:]} x:{row.size} x:{row.visits} {tags[at]}"
        for at, row in enumerate(frame.itertuples())
    )


@pytest.mark.parametrize("family", TABULAR)
def test_every_tabular_family_learns_from_slots(tmp_path, family):
    data = prepared(tmp_path, train=str(saved(tmp_path, slot_text(), "a.txt")), format="slots", dense_slots={"x": 2})
    roles = {role: names for role, names in data.encoder.features.roles.items() if names}
    assert roles == {"numeric": ["x_0", "x_1"], "categorical": ["shop"], "multi_valued": ["tags"]}
    assert trained(family, data, tmp_path / "run")[1].best_metrics["auc"] > 0.8


@pytest.mark.parametrize(
    ("extra", "settings", "message"),
    [
        ("", {"slots": ["y", "shop", "target_position"]}, "'target_position' never occurs"),
        ("", {"dense_slots": {"dense_var": 13}}, "'dense_var' never occurs"),
        ("\n\ny:1 x:1", {"dense_slots": {"x": 2}}, "line 202: slot 'x' has 1 values, not 2"),
        ("\ny:1 shop", {}, "line 201: 'shop' is not slot:value"),
        ("\ny:1 x:1 x:big", {"dense_slots": {"x": 2}}, "line 201: column 'x_1' holds 'big'"),
    ],
)
def test_a_fault_is_named_and_a_bad_line_can_be_skipped(tmp_path, extra, settings, message):
    settings = {"train": str(saved(tmp_path, slot_text(200) + extra, "a.txt")), "format": "slots", **settings}
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, **settings)
    if extra:
        contents = prepared(tmp_path, **settings, bad_rows="skip").contents
        assert (contents.passed_over["bad rows"], np.sum([len(rows) for rows in contents.splits.values()])) == (1, 200)
