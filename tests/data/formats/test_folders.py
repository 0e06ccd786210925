"""Folders and globs are read as Spark reads them."""

import json
import sys

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support import planted, prepared, saved
from trainshed.data.files import expand, passed_over, without_digest
from trainshed.data.ingest import ingest, ingest_all
from trainshed.data.settings import DataSettings
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings


def sources_of(folder, pattern):
    return ingest_all(DataSettings(train=str(folder / pattern), label="y"), folder / ".cache/ingested")


def rows_of(folder, pattern, *columns):
    tables = [part.table() for source in sources_of(folder, pattern) for part in source.parts()]
    return sorted((tuple(row[name] for name in columns) for table in tables for row in table.to_pylist()), key=str)


@pytest.mark.parametrize("pattern", ["t", "t/*", "t/region=*/*/*.csv", "t/**/*.csv"])
def test_partition_folders_are_columns_and_sparks_litter_is_passed_over(tmp_path, pattern):
    folder = tmp_path / "_work/run=7"
    for region in ("north", "a%2Fb %3D", "__HIVE_DEFAULT_PARTITION__"):
        saved(folder, "y,x\n1,2\n", f"t/region={region}/_store=007/part-0.csv")
    for litter in ("_SUCCESS", "_committed_1", "_temporary/0/region=south/part-0.csv", ".staging/part-0.csv"):
        saved(folder, "y,x\n0,9\n", f"t/{litter}")
    saved(folder, "", "t/region=north/_store=007/part-1.csv")
    sources = sources_of(folder, pattern)
    assert len({source.digest for source in sources}) == 3
    assert sources[0].manifest.columns == ["y", "x", "region", "_store"]
    assert rows_of(folder, pattern, "region", "_store") == [("a/b =", "007"), ("north", "007"), (None, "007")]


def test_a_partition_column_is_learnt_from(tmp_path):
    planted(600).to_parquet(tmp_path / "t", partition_cols=["shop"])
    planted(600)[:0].drop(columns="shop").to_parquet(tmp_path / "t/shop=s1/part-9.parquet")
    data = prepared(tmp_path, train=str(tmp_path / "t"))
    assert "shop" in data.encoder.features.categorical
    assert sum(map(len, data.contents.splits.values())) == 600


def test_a_file_to_score_has_its_partition_unless_it_stores_the_column(tmp_path):
    file = without_digest(saved(tmp_path, "x,Day\n1,mon\n,\n", "day=1/region=north/a.csv"))
    (part,) = ingest(file, ReadSettings(), tmp_path / ".cache", keep_empty_rows=True).parts()
    assert part.table().to_pydict() == {"x": ["1", None], "Day": ["mon", None], "region": ["north", None]}


def test_what_a_folder_or_glob_passes_over_is_told_and_can_be_asked_for(tmp_path):
    for name in ("a.csv", "_b.csv", "c.csv.tmp", "old/d.csv", "job/part-0.csv", "job/_SUCCESS"):
        saved(tmp_path, "y\n1\n", name)
    assert expand(f"{tmp_path}/*") == [tmp_path / "a.csv", tmp_path / "job/part-0.csv"]
    assert passed_over([f"{tmp_path}/*"]) == {
        "files under a name that begins with _ (_b.csv)": 1,
        "unfinished files (c.csv.tmp)": 1,
        "folders that the glob does not reach into (old)": 1,
    }
    assert expand(f"{tmp_path}/_*.csv") == expand(f"{tmp_path}/_b.csv") == [tmp_path / "_b.csv"]


@pytest.mark.parametrize("pattern", ["my table", "my*", "my table/*/*.parquet", "**/*.parquet"])
def test_only_a_delta_tables_live_parts_are_read(tmp_path, pattern):
    table = tmp_path / "my table"
    write_deltalake(table, pa.table({"y": [9], "region": ["old"]}), partition_by=["region"])
    assert rows_of(tmp_path, pattern, "y", "region") == [(9, "old")]
    write_deltalake(table, pa.table({"y": [1, 2, 3], "region": ["a/b %", None, "c"]}), mode="overwrite")
    DeltaTable(table).delete("y = 3")
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, pa.table({"y": [4], "region": ["c"], "x": [0.5]}), mode="append", schema_mode="merge")
    assert rows_of(tmp_path, pattern, "y", "region", "x") == [(1, "a/b %", None), (2, None, None), (4, "c", 0.5)]
    ((reason, count),) = passed_over([str(tmp_path / pattern)]).items()
    assert (reason.startswith("files outside the Delta table's newest version"), count) == (True, 2)


def test_a_delta_table_that_would_be_misread_is_refused(tmp_path, monkeypatch):
    rows = pd.DataFrame({"y": [1, 2]})
    write_deltalake(tmp_path / "mapped", rows, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="mapped: Delta's column mapping is not supported"):
        expand(str(tmp_path / "mapped"))

    write_deltalake(table := tmp_path / "t", rows, configuration={"delta.enableDeletionVectors": "true"})
    (part,) = expand(str(table))
    part.rename(tmp_path / "aside")
    with pytest.raises(InputError, match=f"lists {part.name}, which is not in the folder"):
        expand(str(table))
    (tmp_path / "aside").rename(part)

    log = table / f"_delta_log/{0:020}.json"
    actions = list(map(json.loads, log.read_text().splitlines()))
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 34, "cardinality": 1}
    next(action for action in actions if "add" in action)["add"]["deletionVector"] = vector
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match="deletion vectors are not supported"):
        expand(str(table))

    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="needs Trainshed's `delta` extra"):
        expand(f"{table}/*.parquet")
