import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import EVENTS, planted_events, prepared, saved, selected
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.encoding.events import EARLIER, NEW, TESTED, WITHHELD, Catalogue, Events, Numbering
from trainshed.runtime.errors import InputError

FLAGS = "|0|0|0|1|1" + "|0" * 14
MOVIELENS = {
    "100k": {
        "u.data": "1\t7\t4\t881250949\n",
        "u.user": "1|24|M|writer|01002\n",
        "u.item": f"7|Misérables: Les (1995)|01-Jan-1995||http://x{FLAGS}\n".encode("latin-1"),
    },
    "1m": {
        "ratings.dat": "1::7::4::881250949\n",
        "users.dat": "1::M::24::writer::01002\n",
        "movies.dat": "7::Misérables: Les (1995)::Animation|Children's\r\n".encode("latin-1"),
    },
    "csv": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,7,4,881250949\n",
        "users.csv": "userId,age,gender,occupation,zip\n1,24,M,writer,01002\n",
        "movies.csv": 'movieId,title,genres\n7,"Misérables: Les (1995)",Animation|Children\'s\n',
    },
}


@pytest.mark.parametrize("release", MOVIELENS)
def test_each_movielens_layout_gives_the_same_columns(tmp_path, release):
    files = [str(saved(tmp_path, content, name)) for name, content in MOVIELENS[release].items()]
    selection, _ = selected(
        tmp_path, format="movielens", label="rating", **dict(zip(["train", "users", "items"], files, strict=True))
    )
    assert [source.parts()[0].table().to_pylist() for source in selection.sources + selection.tables] == [
        [{"user": "1", "item": "7", "rating": "4", "time": "881250949"}],
        [{"user": "1", "age": "24", "gender": "M", "occupation": "writer", "zip": "01002"}],
        [{"item": "7", "title": "Misérables: Les (1995)", "genres": "Animation|Children's"}],
    ]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=30))
def test_of_repeated_events_the_last_on_the_first_side_stands(repeats):
    expected = {}
    for place, (user, item, split) in enumerate(repeats):
        if split <= expected.get((user, item), (9,))[0]:
            expected[user, item] = split, place
    users, items, splits = np.array(repeats, np.int32).T
    events = Events.of(users, items, np.arange(len(repeats)), splits.astype(np.int8), 4)
    assert list(zip(events.users, events.items, events.splits, events.labels, strict=True)) == sorted(
        (*pair, *found) for pair, found in expected.items()
    )


def attribute(data, kind, column, ids):
    import pyarrow as pa

    entities = getattr(Catalogue.read(data.folder), kind)
    rows = entities.rows[Numbering(data.encoder).find(kind, Coded.of(pa.array(ids)))]
    vocabulary = entities.encoder.vocabulary
    texts = [None] * vocabulary.reserved + vocabulary.entries["text"].to_pylist()
    return [texts[index] for index in rows.ids[:, entities.encoder.features.fields.index(column)]]


def test_tables_describe_users_and_items_and_a_warm_start_only_adds(tmp_path):
    users = pd.DataFrame(
        {"Name": [f"u{n}" for n in range(320)], "city": [f"c{n % 4}" for n in range(320)], "age": range(320, 0, -1)}
    )
    items = pd.DataFrame({"item": range(120), "title": [f"The {n % 7} of {n}!" for n in range(120)], "tags": "a|b"})
    tables = {
        "users": {"path": str(saved(tmp_path, users.assign(age=users.age % 50), "t/users.csv")), "id": "name"},
        "items": {"path": str(saved(tmp_path, items, "t/items.csv")), "multi_valued": "tags"},
    }
    first = prepared(tmp_path, planted_events(), **EVENTS, **tables)
    catalogue = Catalogue.read(first.folder)
    roles = [
        {role: names for role, names in kind.encoder.features.roles.items() if names}
        for kind in (catalogue.users, catalogue.items)
    ]
    assert roles == [{"numeric": ["age"], "categorical": ["city"]}, {"multi_valued": ["tags"], "text": ["title"]}]
    assert {"the", "of", "3"} <= set(catalogue.items.encoder.vocabulary.entries["text"].to_pylist())
    assert attribute(first, "users", "city", ["u1", "u319", "nobody"]) == ["c1", "c3", None]

    saved(tmp_path, "name,city,age\nu1,far,30\nu400,far,31\n", "t/users.csv")
    second = prepared(tmp_path, planted_events(day=1, users=range(390, 410)), first.folder, **EVENTS, **tables)
    assert attribute(second, "users", "city", ["u1", "u319", "u400", "u401"]) == ["far", "c3", "far", None]
    before, now = catalogue.events, Catalogue.read(second.folder).events
    np.testing.assert_array_equal(now.on([EARLIER]).items, before.where(before.splits != TESTED).items)
    np.testing.assert_array_equal(now.on([WITHHELD]).items, before.on([TESTED]).items)
    assert now.on([NEW]).users.min() >= len(catalogue.users)


def test_columns_among_the_events_describe_by_their_last_row(tmp_path):
    frame = planted_events().assign(plan=["old"] * 3000 + ["new"] * 3000)
    frame.loc[:1, "user"] = "early"
    data = prepared(tmp_path, frame, **EVENTS, users={"categorical": "plan"}, min_count=1)
    assert attribute(data, "users", "plan", ["early", "u1"]) == ["old", "new"]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda rows: rows.assign(user=[None, *rows.user[1:]]), {}, "line 2: column 'user' holds no value"),
        (lambda rows: rows.drop(columns="item"), {}, "data.item: .* has no column 'item'"),
        (lambda rows: rows, {"users": {"categorical": "plan"}}, "no column 'plan'"),
        (lambda rows: rows, {"items": "nowhere.csv"}, "data.items: no file matches"),
    ],
)
def test_faulty_events_are_explained(tmp_path, change, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, change(planted_events(500)), **EVENTS, **settings)
