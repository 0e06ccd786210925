import csv
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import TEXT, planted_text, prepared, saved, selected
from trainshed.data.formats import scanned
from trainshed.data.formats.parallel_text import Lines, SideBySide
from trainshed.models.transformer.batches import lists_of
from trainshed.runtime.encoding.tokenizer import Tokenizer
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings

ROWS = planted_text(400)


def pair(folder, rows=ROWS, name="a", end="\n"):
    files = {side: saved(folder, end.join(rows[side]) + end, f"{name}.{side}") for side in rows}
    return {side: str(path) for side, path in files.items()}


def texts(data, split="train"):
    tokenizer, found = Tokenizer.read(data.folder), []
    for field, language in enumerate((tokenizer.source, tokenizer.target)):
        pieces, sizes = lists_of(data.rows(split), field)
        found.append([language.decode_ids(own.tolist()) for own in np.split(pieces, sizes.cumsum()[:-1])])
    return list(zip(*found, strict=True))


def test_every_way_of_saving_a_corpus_gives_the_same_pairs(tmp_path):
    tsv = ROWS.to_csv(sep="\t", index=False, header=False)
    windows = pair(tmp_path, ROWS, "b", "\r\n")
    saved(tmp_path, b"\xef\xbb\xbf" + (tmp_path / "b.source").read_bytes() + b"\r\n\r\n", "b.source")
    forms = [pair(tmp_path), windows, str(saved(tmp_path, gzip.compress(tsv.rstrip().encode()), "c.tsv.gz"))]
    forms += [str(saved(tmp_path, ROWS.rename(columns=str.title), "d.csv")), str(saved(tmp_path, f"\n{tsv}\n", "e"))]
    forms += [str(saved(tmp_path, f"source\ttarget\n{tsv}", "f.tsv")), pair(tmp_path, ROWS, "g", "\r")]
    forms += [str(saved(tmp_path, ROWS.to_csv(sep="\t", index=False, quoting=csv.QUOTE_ALL), "h.tsv"))]
    first, *others = (prepared(tmp_path, **TEXT, train=form) for form in forms)
    assert {*texts(first), *texts(first, "valid"), *texts(first, "test")} == set(ROWS.itertuples(index=False))
    assert all(texts(other, split) == texts(first, split) for other in others for split in ("train", "test"))


@given(st.lists(st.text(' ab\t"\u2028\x0c', max_size=9), min_size=1, max_size=40), st.sampled_from(["", "\n"]))
def test_lines_stay_together_across_blocks(tmp_path_factory, lines, end):
    folder, lines = tmp_path_factory.mktemp("lines"), [*lines, "last"]
    files = [saved(folder, "\n".join(line * size for line in lines) + end, str(size)) for size in (1, 2)]
    openers = {file.name: lambda file=file: file.open("rb") for file in files}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanned, "BLOCK_BYTES", 64)
        rows = [row for block in SideBySide(openers, ReadSettings()).blocks() for row in block.to_pylist()]
        alone = [line for block in Lines(openers["1"], ReadSettings()).blocks() for line in block[0].to_pylist()]
    assert rows == [{"source": line, "target": line * 2} for line in lines] and alone == lines


def test_faults_name_their_files_and_lines(tmp_path):
    files = pair(tmp_path)
    saved(tmp_path, "\n".join(ROWS.target[:-3]), "a.target")
    with pytest.raises(InputError, match=r"do not match up: .*a\.source has 400, .*a\.target has 397"):
        prepared(tmp_path, **TEXT, train=files)
    saved(tmp_path, b"a\nb\nsch\xf6n\n", "a.target")
    with pytest.raises(InputError, match=r"line 3: in .*a\.target, not utf-8"):
        prepared(tmp_path, **TEXT, train=files)
    tsv = str(saved(tmp_path, "a\tb\nno tab\n" + ROWS.to_csv(sep="\t", index=False, header=False), "c.tsv"))
    with pytest.raises(InputError, match=r"c\.tsv, line 2: .*no target"):
        prepared(tmp_path, **TEXT, train=tsv)
    assert prepared(tmp_path, **TEXT, train=tsv, bad_rows="skip").contents.passed_over == {"bad rows": 1}
    tsv = str(saved(tmp_path, "a\tb\tand more\n" + ROWS.to_csv(sep="\t", index=False, header=False), "d.tsv"))
    with pytest.raises(InputError, match=r"d\.tsv, line 1: column 'alignment' holds 'and more'"):
        prepared(tmp_path, **TEXT, train=tsv)


def test_repeats_overlap_and_long_or_empty_pairs_are_left_out(tmp_path):
    odd = [ROWS.iloc[0], ROWS.iloc[399], ("cat", ROWS.target[398]), ("cat " * 30, "tacu"), ("dog", " ")]
    rows = ROWS[:300].copy()
    for place, row in enumerate(odd, 300):
        rows.loc[place] = tuple(row)
    splits = {"valid": pair(tmp_path, ROWS[300:350], "v"), "test": pair(tmp_path, ROWS[350:], "t")}
    data = prepared(tmp_path, **TEXT, train=pair(tmp_path, rows), **splits, max_length=30)
    assert data.contents.dropped == {
        "also held out": 2,
        "repeated": 1,
        "over data.max_length": 1,
        "with an empty side": 1,
    }
    assert texts(data) == list(ROWS[:300].itertuples(index=False))


def test_case_is_changed_in_training_pairs_alone_and_vocabularies_can_be_separate(tmp_path):
    splits = {"valid": pair(tmp_path, ROWS[300:350], "v"), "test": pair(tmp_path, ROWS[350:], "t")}
    options = {"all_caps_every": 4, "title_case_every": 3, "vocabulary": {"joint": False}}
    data = prepared(tmp_path, **TEXT, train=pair(tmp_path, ROWS[:300]), **splits, **options)
    found, plain = texts(data), list(ROWS.itertuples(index=False))
    assert found[4] == (plain[4][0].upper(), plain[4][1].upper()) and found[2] == plain[2]
    assert found[1] == (plain[1][0].title(), plain[1][1]) and texts(data, "valid") == plain[300:350]
    assert sorted(path.name for path in data.folder.glob("*.spm")) == ["source.spm", "target.spm"]


def test_globs_pair_by_their_stars_and_a_lone_file_waits(tmp_path):
    for name in ("1", "3"):
        pair(tmp_path, planted_text(50, int(name)), f"day-{name}")
    saved(tmp_path, "alone\n", "day-2.source")
    selection, _ = selected(tmp_path, **TEXT, train={side: str(tmp_path / f"day-*.{side}") for side in ROWS})
    assert [(own.path[-8:], own.partners[0][-8:]) for own in selection.sources] == [
        ("1.source", "1.target"),
        ("3.source", "3.target"),
    ]


def test_alignments_are_checked_against_the_pieces(tmp_path):
    vocabulary = {"files": str(prepared(tmp_path, **TEXT, train=pair(tmp_path)).folder / "vocab.spm")}
    rows = ROWS.assign(alignment="0-0 1-1 2-1")
    data = prepared(tmp_path, **TEXT, train=pair(tmp_path, rows, "b"), vocabulary=vocabulary)
    assert lists_of(data.rows("train")[:1], 2)[0].tolist() == [0, 1 << 16 | 1, 2 << 16 | 1]
    with pytest.raises(InputError, match=r"need data\.vocabulary\.files"):
        prepared(tmp_path, **TEXT, train=pair(tmp_path, rows, "b"))
    rows.loc[6, "alignment"] = "0-99"
    with pytest.raises(InputError, match="line 7: column 'alignment' holds '0-99'"):
        prepared(tmp_path, **TEXT, train=pair(tmp_path, rows, "c"), vocabulary=vocabulary)
