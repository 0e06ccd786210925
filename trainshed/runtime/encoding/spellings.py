"""One id in the ways that programs write it: 009 is 9 after a spreadsheet, True is 1.0 after pandas, NA is a gap.

A model keeps the spelling that training had, and turns any other into it. Spellings that one file has side by side
are different ids, and stay apart.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.columns.coded import Coded, as_text
from trainshed.runtime.columns.hashing import hash_texts, is_given
from trainshed.runtime.columns.key_index import KeyIndex
from trainshed.runtime.columns.notation import matches, read_numbers
from trainshed.runtime.encoding.vocabulary import ENTRIES, Vocabulary

_FILE = "spellings.arrow"
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# What pandas reads as a gap, or writes for one.
_GAP_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")
_ODD = (
    rf"^(-?0\d+|\+\d+|0\d:\d\d(:\d\d)?|\d?\d:\d\d:00|[-+$€£]*\d*[.,][\d.,]*\d%?|[$€£]\d+|\d+%|-?[\d.]+[eE][-+]?\d{{1,3}}|(?i:{'|'.join(_TRUTHS)})"
    rf"|{'|'.join(_GAP_WORDS)}|\d{{4}}-\d\d-\d\d(T.*| 00:00:00|.*[.Z+].*| \d\d:\d\d))$"
)
_IS_ODD = re.compile(_ODD, re.ASCII).match
_TIME_SPELLINGS = (
    (r"^(.{10})T", r"\1 "),
    (r"(\.0+)?(Z|\+00:?00)?$", ""),
    (r"^(.{10} \d\d:\d\d)$", r"\1:00"),
    (" 00:00:00$", ""),
    (r"^(\d?\d:\d\d):00$", r"\1"),
    (r"^0(\d:)", r"\1"),
)
_TWIN = "\0"  # marks the key of a spelling, as against that of a meaning
_FEW = 100


def may_mean_another(text: str | None) -> bool:
    return bool(text and _IS_ODD(text))


def _is_odd(texts: pa.Array) -> NDArray[np.bool_]:
    if len(texts) > _FEW:
        return matches(texts, _ODD)
    return np.array(list(map(may_mean_another, texts.to_pylist())), bool)  # Arrow compiles its pattern at each call


def meanings(texts: pa.Array, has_gaps: bool = True) -> pa.Array:
    """The plainest spelling of each. Without `has_gaps`, a word such as NA is itself."""
    if not (is_odd := _is_odd(texts)).any():
        return texts
    odd = texts.filter(is_odd)
    trimmed = pc.utf8_ltrim(odd, "+0")
    plain = pc.if_else(pc.equal(trimmed, ""), "0", trimmed)
    if (is_other := ~np.asarray(pc.ascii_is_decimal(plain))).any():  # digits never pass through a float
        plain = pc.replace_with_mask(plain, is_other, _other_meanings(odd.filter(is_other), has_gaps))
    return pc.replace_with_mask(texts, is_odd, plain)


def _other_meanings(texts: pa.Array, has_gaps: bool) -> pa.Array:
    truths = pa.array(_TRUTHS.values()).take(pc.index_in(pc.utf8_lower(texts), pa.array(_TRUTHS)))
    numbers = read_numbers(texts, ".")
    numbers = np.where(np.isnan(numbers), read_numbers(texts, ","), numbers)
    times = pc.if_else(matches(texts, r"^(\d{4}-|\d?\d:)"), texts, None)
    for pattern, plain in _TIME_SPELLINGS if times.null_count < len(times) else ():
        times = pc.replace_substring_regex(times, pattern, plain, max_replacements=1)
    found = pc.coalesce(truths, as_text(pa.array(np.where(np.isinf(numbers), np.nan, numbers))), times, texts)
    return pc.if_else(pc.is_in(texts, pa.array(_GAP_WORDS)), None, found) if has_gaps else found


@dataclass
class Spellings:
    """For each field and meaning, the model's spelling unless that is the plain one, or null where it has several."""

    table: Vocabulary = field(default_factory=lambda: Vocabulary(0))

    @cached_property
    def fields(self) -> set[int]:
        return set(self.table.entries["field"].unique().to_pylist())

    @cached_property
    def _texts(self) -> pa.Array:
        return self.table.entries["text"].combine_chunks().cast(pa.string())

    def _find(self, texts: pa.Array, field: int) -> NDArray[np.int32]:
        return self.table.find(texts, np.full(len(texts), field, np.int32))

    def respell(self, ids: Coded, field: int, has_gaps: bool) -> tuple[Coded, NDArray[np.bool_] | None]:
        """Also marks any values that could be more than one known id."""
        meant = meanings(ids.texts, has_gaps)
        if field not in self.fields:
            return Coded(meant, ids.codes), None
        found = self._find(meant, field)
        kept = self._texts.take(pa.array(found, mask=found < 0))
        texts = pc.coalesce(kept, meant)
        if not (has_twins := (found >= 0) & ~is_given(kept)).any():
            return Coded(texts, ids.codes), None
        is_known = self._find(pc.binary_join_element_wise(_TWIN, ids.texts, ""), field) >= 0
        is_doubtful = has_twins & ~is_known & is_given(meant)
        return Coded(pc.if_else(is_known, ids.texts, texts), ids.codes), is_doubtful[ids.codes]

    @cached_property
    def with_twins(self) -> set[int]:
        """The fields in which different ids have one meaning, other than a gap."""
        entries = self.table.entries.filter(self.table.entries["text"].is_null())
        fields = np.asarray(entries["field"])
        gaps = self.table.keys_of(pa.nulls(len(fields), pa.string()), fields)
        return set(fields[np.asarray(entries["key"]) != gaps].tolist())

    def learn(
        self, field: int, odd: pd.DataFrame, plain: Iterable[tuple[int, pa.Array]], parent: Vocabulary | None
    ) -> "Spellings":
        """`odd` has what `odd_spellings` found, with each one's `file`. `plain` yields each file's texts again."""
        meant = pa.array(odd["meaning"].unique(), pa.string())
        index, found = KeyIndex(hash_texts(meant)), [odd]
        for file, texts in plain:
            same = texts.filter(index.find(hash_texts(texts)) >= 0).fill_null("").to_pandas()
            found.append(pd.DataFrame({"text": same, "meaning": same, "file": file}))
        seen = pd.concat(found, ignore_index=True).drop_duplicates()
        seen.loc[seen["meaning"] == "", "file"] = 0  # NA beside a gap in any file may be Namibia
        seen = seen.drop_duplicates()
        twinned = seen["meaning"][seen.duplicated(["file", "meaning"])].drop_duplicates()
        single = odd[~odd["meaning"].isin(twinned)].drop_duplicates("meaning")
        twins = seen["text"][seen["meaning"].isin(twinned) & (seen["text"] != "")]
        if parent:  # a meaning keeps the spelling that it has
            single = single[self._spelling_in(parent, single["meaning"], field).isna().to_numpy()]
            twins = pd.concat([twins, self._spelling_in(parent, twinned, field).dropna()])
        marked = [_TWIN + text for text in twins]  # adding to a Series may drop the NUL
        keys = pa.array([*twinned, *marked, *single["meaning"]], pa.string())
        texts = [*[None] * len(twinned), *twins, *single["text"]]
        fields = np.full(len(keys), field, np.int32)
        entries = pa.table([self.table.keys_of(keys, fields), fields, texts], schema=ENTRIES)
        entries = pa.concat_tables([entries, self.table.entries])
        return Spellings(Vocabulary(0, None, entries.take(np.unique(entries["key"], return_index=True)[1])))

    def _spelling_in(self, parent: Vocabulary, meant: "pd.Series[str]", field: int) -> "pd.Series[str]":
        """Missing for a meaning that is new to the parent, which no gap is."""
        texts = pa.array(meant.tolist(), pa.string())
        found = self._find(texts, field)
        kept = pc.coalesce(self._texts.take(pa.array(found, mask=found < 0)), texts)
        is_known = (found >= 0) | (parent.find(texts, np.full(len(texts), field, np.int32)) >= 0)
        spelt: pd.Series[str] = pc.if_else(is_known | np.asarray(meant == ""), kept, None).to_pandas()
        return spelt

    def of_known_ids(self, vocabulary: Vocabulary) -> "Spellings":
        """Without those of the ids that were too rare to keep."""
        entries = self.table.entries
        if vocabulary.buckets or not entries.num_rows:
            return self
        fields = np.asarray(entries["field"])
        is_single = np.asarray(entries["key"]) == self.table.keys_of(meanings(self._texts, has_gaps=False), fields)
        is_rare = is_single & is_given(self._texts) & (vocabulary.find(self._texts, fields) < 0)
        return Spellings(Vocabulary(0, None, entries.filter(~is_rare)))

    def write(self, folder: Path) -> None:
        self.table.write(folder, _FILE)

    @classmethod
    def read(cls, folder: Path) -> "Spellings":
        return cls(Vocabulary.read(folder, 0, None, _FILE))

    @classmethod
    def of_vocabulary(cls, vocabulary: Vocabulary, fields: Iterable[int], has_gaps: bool) -> "Spellings":
        """For a model of format 1, to which every spelling was an id of its own."""
        spellings, all_fields = cls(), np.asarray(vocabulary.entries["field"])
        texts = vocabulary.entries["text"].combine_chunks().cast(pa.string())
        for index in fields:
            known = pa.concat_arrays([texts.filter(all_fields == index), pa.nulls(1, pa.string())])
            if len(odd := odd_spellings(known, has_gaps)):
                spellings = spellings.learn(index, odd.assign(file=0), [(0, known)], None)
        return spellings


_NONE_ODD = pd.DataFrame({"text": [], "meaning": []}, dtype=str)


def odd_spellings(texts: pa.Array, has_gaps: bool) -> pd.DataFrame:
    """The texts that have a plainer spelling, with that as their `meaning`. A gap's is empty."""
    if (meant := meanings(texts, has_gaps)) is texts:
        return _NONE_ODD
    pairs = pa.table({"text": texts, "meaning": meant.fill_null("")})
    return pd.DataFrame(pairs.filter(pc.not_equal(*pairs.columns)).to_pandas())
