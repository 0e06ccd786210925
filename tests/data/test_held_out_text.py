import pandas as pd
import pytest

from tests.data.formats.test_parallel_text import ROWS, pair, texts
from tests.support import TEXT, planted_text, prepare, prepared, selected
from trainshed.kinds.registry import kind_of
from trainshed.kinds.text import corpus as sentences

SPELLINGS = {
    "a doubled space": lambda text: text.replace(" ", "  ", 1),
    "capitals": str.upper,
    "other spaces": lambda text: f"\u200b{text.replace(' ', chr(0xA0))}\x7f ",
    "wide letters": lambda text: "".join(chr(ord(own) + 0xFEE0) if own.isalpha() else own for own in text),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_held_out_sentence_spelt_otherwise_is_not_trained_on(tmp_path, spell):
    splits = {"valid": pair(tmp_path, ROWS[300:350], "v"), "test": pair(tmp_path, ROWS[350:], "t")}
    data = prepared(tmp_path, **TEXT, train=pair(tmp_path, pd.concat([ROWS[:300], ROWS[300:].map(spell)])), **splits)
    assert data.contents.dropped == {"also held out": 100}
    assert texts(data) == list(ROWS[:300].itertuples(index=False))


def test_a_split_keeps_its_sides_and_every_pair_is_used_or_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "MOST_HELD_OUT", 30)
    header = pd.DataFrame({"source": ["source"], "target": ["target"]})
    rows = pd.concat([header, ROWS, ROWS[:100], ROWS.map(SPELLINGS["a doubled space"])])
    data = prepared(tmp_path, **TEXT, train=pair(tmp_path, rows), split={"valid": 0.2, "test": 0.2})
    assert not set(texts(data)) & {*texts(data, "valid"), *texts(data, "test")}
    assert set(data.contents.dropped) == {
        *("headers", "repeated", "also held out"),
        *("held out with a repeated source", "held out beyond the 30 that are used"),
    }
    assert sum(map(len, data.contents.splits.values())) + sum(data.contents.dropped.values()) == len(rows)


@pytest.mark.parametrize("replay", [0, 5])
def test_a_warm_start_is_not_judged_on_copies_of_what_its_parent_learnt(tmp_path, replay):
    files = {"train": {side: str(tmp_path / f"*.{side}") for side in ROWS}, "split": {"valid": 0.1, "test": 0.1}}
    pair(tmp_path, ROWS, "0")
    parent = prepare(*(first := selected(tmp_path, **TEXT, **files)), tmp_path / ".cache")
    pair(tmp_path, pd.concat([planted_text(200, day=1), ROWS.map(SPELLINGS["a doubled space"])]), "1")
    selection, settings = selected(tmp_path, first[0].lineage(), **TEXT, **files)
    selection.parent, selection.replay = first[0].lineage(), replay
    data = kind_of(settings).preparation.prepare(selection, settings, tmp_path / ".cache", parent.folder)
    assert not set(texts(parent)) & {*texts(data, "valid"), *texts(data, "test")}
    assert data.contents.dropped.get("learnt before", 0) == (0 if replay else len(texts(parent)))
    assert sum(map(len, data.contents.splits.values())) + sum(data.contents.dropped.values()) == 1_000
