"""Writing blocks of rows to a file whose name gives the format."""

import gzip
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, cast

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from trainshed.data.files import output_format
from trainshed.storage import publishing


def write_rows(blocks: Iterable[pd.DataFrame], path: Path | None) -> int:
    """Without a path, CSV to standard output. The file appears only once it is whole. Returns the row count."""
    if path is None:
        return _write(blocks, sys.stdout.buffer, "csv")
    kind = output_format(path)
    with (
        publishing(path) as draft,
        gzip.open(draft, "wb", 1) if path.suffix == ".gz" else draft.open("wb") as stream,
    ):
        return _write(blocks, cast(IO[bytes], stream), kind)


def _write(blocks: Iterable[pd.DataFrame], stream: IO[bytes], kind: str) -> int:
    rows, writer = 0, None
    for block in blocks:
        rows += len(block)
        if kind == "jsonl":
            stream.write(block.to_json(orient="records", lines=True, double_precision=15).encode())
            continue
        table = pa.Table.from_pandas(block, preserve_index=False)
        if writer is None and kind == "parquet":
            writer = pyarrow.parquet.ParquetWriter(stream, table.schema)
        elif writer is None:
            delimiter = "\t" if kind == "tsv" else ","
            stream.write(block[:0].to_csv(sep=delimiter, index=False, lineterminator="\n").encode())
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
            writer = pyarrow.csv.CSVWriter(stream, table.schema, write_options=options)
        writer.write_table(table)
    if writer:
        writer.close()
    return rows
