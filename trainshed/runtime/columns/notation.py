"""The ways in which people spell numbers and dates, and what a column's own values settle."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.storage import Record

Floats = NDArray[np.float64]
TimeUnit = Literal["yyyymmdd", "spreadsheet days", "seconds", "milliseconds", "microseconds", "nanoseconds"]

EARLIEST_DATE = 3e8  # 1979 in seconds since 1970; smaller numbers count days or steps
_GAP = "[ '\u00a0\u202f\u2019]"
_SIGN = "^[$€£]? ?[-+\u2212]?[$€£]?"
_END = rf"([eE][+-]?\d+)?({_GAP}?[$€£%])?$"
_NUMBER = {
    ".": rf"{_SIGN}((\d+|[1-9]\d{{0,2}}((,|{_GAP})\d{{3}})+)(\.\d*)?|\.\d+){_END}",
    ",": rf"{_SIGN}((\d+|[1-9]\d{{0,2}}((\.|{_GAP})\d{{3}})+)(,\d*)?|,\d+){_END}",
}
_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d{2})(?P<rest>$|[ T,].*)"
_YEAR_FIRST = r"^\d{4}([-/.]\d{1,2}[-/.]\d{1,2}($|[ T,])|-\d\d$)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_NAMED = rf"(?i)^([a-z]+,? )?(\d{{1,2}}[a-z.]*[ -]{_MONTH}|{_MONTH}\.? \d{{1,2}}[a-z]*)[.,]?[ -]\d{{2,4}}"
_EVIDENCE_VALUES = 2_000


class Notation(Record):
    """How training wrote a column. A model keeps it, and reads by it what a cell alone leaves open."""

    decimal: str | None = None
    thousands: str | None = None
    day_first: bool | None = None
    unit: TimeUnit | None = None  # of times that were numbers
    span: tuple[float, float] | None = None  # of its times, in seconds since 1970
    has_rounded_ids: bool = False  # they had passed through a float already

    def __str__(self) -> str:
        """What is worth showing."""
        facts = {
            "decimal comma": self.decimal == ",",
            f"{self.thousands!r} between thousands": self.thousands,
            "day first" if self.day_first else "month first": self.day_first is not None,
            str(self.unit): self.unit,
            "ids rounded by a float": self.has_rounded_ids,
        }
        return " and ".join(fact for fact, holds in facts.items() if holds)


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def starts_like(texts: pa.Array, pattern: str) -> bool:
    """Whether the first text does. Arrow compiles a pattern at each call, which is most of a small file's time."""
    return any(re.match(pattern, text or "", re.ASCII) for text in texts[:1].to_pylist())


def has_any(texts: pa.Array, test: Callable[[pa.Array, str], pa.Array], *pieces: str) -> bool:
    """For the same reason, a look at whether a pattern could match at all."""
    return any(test(texts, piece).true_count for piece in pieces)


def _floats(values: pa.Array) -> Floats:
    return np.array(values.cast(pa.float64(), safe=False), np.float64)


def decimal_marks(texts: pa.Array) -> set[str]:
    """The marks for which there is a number that can be read in no other way."""
    if not has_any(texts := texts[:_EVIDENCE_VALUES], pc.match_substring, ".", ","):
        return set()
    point, comma = matches(texts, _NUMBER["."]), matches(texts, _NUMBER[","])
    if (point | comma).sum() * 2 < len(texts) - texts.null_count:
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def read_numbers(texts: pa.Array, decimal: str | None, trained: Notation | None = None) -> Floats:
    """NaN where a text is no number, or may be two. `decimal` is the file's mark, or "?" if none is a safe guess."""
    trained = trained or Notation()
    if (decimal == "." or (decimal is None and trained.thousands != ".")) and starts_like(texts, r"[-+.\d]"):
        with suppress(pa.ArrowInvalid):
            return _floats(texts)
    if decimal in (".", ","):
        return _with_mark(texts, decimal)
    readings = {mark: _with_mark(texts, mark) for mark in ".,"}
    numbers = np.where(np.isnan(readings["."]), readings[","], readings["."])
    if not (is_doubtful := (readings["."] < readings[","]) | (readings["."] > readings[","])).any():
        return numbers
    # Such as 1.234. The other cells and training each have a say, and must agree.
    evident = decimal_marks(texts)
    for mark, other in (".,", ",."):
        says = {mark if seen == mark else other for seen in evident}
        says |= {mark} if trained.decimal == mark else {other} if trained.thousands == mark else set()
        says = says or ({"."} if mark == "." and decimal is None else set())
        has_mark = is_doubtful & np.asarray(pc.match_substring(texts, mark).fill_null(False))
        numbers[has_mark] = readings[says.pop()][has_mark] if len(says) == 1 else np.nan
    return numbers


def _with_mark(texts: pa.Array, decimal: str) -> Floats:
    numbers = pc.if_else(matches(texts, _NUMBER[decimal]), texts, None)
    digits = pc.replace_substring_regex(numbers, f"{_GAP}|[$€£%{',' if decimal == '.' else '.'}]", "")
    values = _floats(pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-"))
    return np.where(matches(numbers, "%"), values / 100, values)


def looks_like_number(texts: pa.Array) -> NDArray[np.bool_]:
    return matches(texts, "|".join(_NUMBER.values()))


def day_orders(texts: pa.Array) -> set[bool]:
    """True if some date must have its day first, False if some must have its month first."""
    early = texts[:_EVIDENCE_VALUES]
    if not (has_any(early, pc.match_substring, "-", "/", ".") and matches(early, _YEAR_LAST).any()):
        return set()
    fields = pc.extract_regex(texts, _YEAR_LAST).drop_null()
    first, second = (_floats(fields.field(name)) for name in ("first", "second"))
    if (first > 12).any() or (second > 12).any():
        return {order for order, day in ((True, first), (False, second)) if (day > 12).any()}
    return {True} if "." in fields.field("mark").unique().to_pylist() else set()


def looks_like_date(texts: pa.Array) -> NDArray[np.bool_]:
    return matches(texts, f"{_YEAR_FIRST}|{_YEAR_LAST}") | matches(texts, _MONTH_NAMED)


def seconds(stamps: pa.Array) -> Floats:
    """Seconds since 1970. A time without a zone counts as UTC."""
    return _floats(stamps.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6


def read_times(texts: pa.Array, day_first: bool | None, last_year: int = 2069) -> Floats:
    """Seconds since 1970; NaN where a text is no date, or is one with either order of day and month.

    A year of two digits is in the hundred that end with `last_year`.
    """
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return seconds(texts.cast(pa.timestamp("us", zone)))
    if day_first is None:
        either, other = read_times(texts, True, last_year), read_times(texts, False, last_year)
        return np.where(np.abs(either - other) > 0, np.nan, np.fmax(either, other))
    dates = pc.if_else(looks_like_date(texts), texts, None)
    dates = pc.replace_substring_regex(dates, _YEAR_LAST, r"\4-\3-\1\5" if day_first else r"\4-\1-\3\5")
    if (is_short := matches(dates, r"^\d\d-\d+-")).any():
        is_late = pc.greater(pc.utf8_slice_codeunits(dates, 0, 2), f"{last_year % 100:02}")
        centuries = pc.if_else(is_late, str(last_year // 100 - 1), str(last_year // 100))
        dates = pc.if_else(is_short, pc.binary_join_element_wise(centuries, dates, ""), dates)
    # The general parser reads GMT+1 as POSIX does, an hour behind. JavaScript adds the zone's name in brackets.
    dates = pc.replace_substring_regex(dates, r"(?i) ?(?:GMT|UTC) ?([+-][\d:]+)( \(.*\))?$", r" \1")
    # It would also take an impossible month for the day.
    dates = pc.if_else(matches(dates, r"^\d{4}[-/.](1[3-9]|[2-9]\d)"), None, dates)
    stamps = pd.to_datetime(dates.to_pandas(), format="mixed", utc=True, errors="coerce")
    return seconds(pa.array(stamps))
