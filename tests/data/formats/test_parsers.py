"""Properties of the small parsers. Those of CSV, Criteo, Vowpal Wabbit, text and recipes have their own files."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import saved, table_of
from trainshed.data.files import identify
from trainshed.data.ingest import ingest
from trainshed.recipe.importers.marian import import_marian
from trainshed.recipe.importers.paddlerec import import_paddlerec
from trainshed.runtime.columns.notation import read_numbers, read_times
from trainshed.runtime.columns.tokens import split_tokens, tokens_of
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings
from trainshed.runtime.settings import amount_and_unit, spell_duration

WORDS = st.text("abé7_", min_size=1, max_size=4)


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]))
def test_a_grouped_number_reads_back(cents, marks):
    texts = [f"{own / 100:,.2f}".translate(str.maketrans(",.", marks)) for own in cents]
    for told in (marks[1], None):
        np.testing.assert_allclose(read_numbers(pa.array(texts), told), np.array(cents) / 100)


@given(st.lists(st.text("0123456789.,-+e% $'", max_size=8), min_size=1), st.sampled_from([".", ",", "?", None]))
def test_any_text_is_a_number_or_nan(texts, decimal):
    assert len(read_numbers(pa.array(texts), decimal)) == len(texts)


SPELLINGS = [
    "%Y-%m-%dT%H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%d.%m.%y %H:%M:%S",
    "%b %d, %Y %I:%M:%S %p",
    "%d %B %Y %H:%M:%S",
]
MOMENTS = st.integers(0, 3 * 10**9).map(lambda seconds: datetime.fromtimestamp(seconds + 10**6, UTC))
ZONES = st.integers(-24, 28).map(lambda halves: timezone(timedelta(minutes=30 * halves)))


@given(st.lists(st.tuples(MOMENTS, ZONES, st.sampled_from(SPELLINGS), st.sampled_from([" ", " GMT"])), min_size=1))
def test_a_time_reads_back_in_any_spelling_and_zone(times):
    texts = [moment.astimezone(zone).strftime(f"{spelling}{gap}%z") for moment, zone, spelling, gap in times]
    assert read_times(pa.array(texts), True).tolist() == [moment.timestamp() for moment, *_ in times]


@given(st.lists(st.text("0129-/.: TZ+jan", max_size=20), min_size=1), st.sampled_from([True, False, None]))
def test_any_text_is_a_time_or_nan(texts, day_first):
    assert len(read_times(pa.array(texts), day_first)) == len(texts)


@given(st.dictionaries(st.text("ab:=é", min_size=1), st.floats(-1e6, 1e6, width=32), min_size=1))
def test_named_values_read_back(values):
    names, found = split_tokens(pa.array(tokens_of(values)))
    assert dict(zip(names.to_pylist(), found.tolist(), strict=True)) == values


@given(st.integers(1, 10**9))
def test_a_duration_reads_back(seconds):
    sizes = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
    amount, unit = amount_and_unit(spell_duration(timedelta(seconds=seconds)), list(sizes))
    assert amount * sizes[unit] == seconds


SLOTS = st.dictionaries(WORDS, st.lists(WORDS, min_size=1, max_size=3), min_size=1)


@given(st.lists(SLOTS, min_size=1, max_size=6), st.sampled_from(["\n", "\r\n", "\r"]))
def test_slots_read_back(tmp_path_factory, rows, end):
    text = "".join(" ".join(f"{slot}:{id}" for slot in row for id in row[slot]) + end for row in rows)
    found = table_of(tmp_path_factory.mktemp("slots"), text, format="slots").to_pylist()
    assert [{slot: ids.split("|") for slot, ids in row.items() if ids} for row in found] == rows


PIECES = [*(bytes([own]) for own in b'1a:|,\t\n\r "{}[]\xff\0'), b"::", b'{"a":', b"1|a|"]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "slots", "movielens", "parallel", "mlperf"])
@given(pieces=st.lists(st.sampled_from(PIECES)))
def test_any_bytes_give_rows_or_an_error_that_names_the_file(tmp_path_factory, kind, pieces):
    try:
        file = identify(saved(folder := tmp_path_factory.mktemp("bytes"), b"".join(pieces)), "train", folder / ".notes")
        assert all(part.table().num_rows for part in ingest(file, ReadSettings(format=kind), folder / ".cache").parts())
    except InputError as error:
        assert "data.csv" in str(error)


VALUES = st.sampled_from(
    ["", "0", "-1", "1.5", "2u", "3Gt", "x", "true", "[]", "[0, 2]", "[a, [b]]", "{a: 1}", "1e999", "nan"]
)
MARIAN = """after after-epochs devices dim-vocabs optimizer-params cost-scaling exponential-smoothing logical-epoch
lr-warmup mini-batch mini-batch-words dynamic-gradient-scaling valid-metrics train-sets vocabs model dim-emb sharding
sync-freq"""
PADDLEREC = """workspace: {}
mode: {}
dataset: [{{name: d, data_path: a, sparse_slots: "a b c d e f g h i j", batch_size: {}}}]
hyper_parameters: {{sparse_feature_dim: {}, fc_sizes: {}, optimizer: {}}}
runner: [{{name: r, class: train, epochs: {}, device: gpu, selected_gpus: {}, phases: {}}}]
phase: [{{name: p, dataset_name: d, thread_num: {}}}]
"""


@pytest.mark.parametrize("key", MARIAN.split())
def test_any_value_in_a_marian_config_gives_a_recipe_or_an_error(tmp_path, key):
    for value in VALUES.elements:
        try:
            assert "family: transformer" in import_marian(
                saved(tmp_path, f"type: transformer\n{key}: {value}\n", "c.yml")
            )
        except InputError as error:
            assert "c.yml" in str(error)


@given(st.dictionaries(st.integers(0, 9), VALUES, max_size=2))
def test_any_value_in_a_paddlerec_config_gives_a_recipe_or_an_error(tmp_path_factory, changes):
    usual = ["w", "r", "8", "4", "[8]", "{class: sgd}", "1", "0", "p", "1"]
    text = PADDLEREC.format(*(changes.get(at, value) for at, value in enumerate(usual)))
    try:
        assert "family: recommender" in import_paddlerec(saved(tmp_path_factory.mktemp("config"), text, "c.yaml"), None)
    except InputError as error:
        assert changes and "c.yaml" in str(error)
