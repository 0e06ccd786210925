"""Writing blocks of rows to a file whose name gives the format."""

import glob
import gzip
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from trainshed.data.files import format_of, is_table, output_format
from trainshed.storage import PARTIAL, publishing, sweep_drafts


def n_best_line(row: int, translation: str, log_probability: float, score: float) -> str:
    """As Marian writes it."""
    return f"{row} ||| {translation} ||| F0= {log_probability:.6g} ||| {score:.6g}"


def takes_lines(path: Path | None) -> bool:
    """Translations are plain lines, unless the file is named as a table."""
    return not (path and (is_table(path.name) or format_of(path.name) == "tsv" or path.is_dir()))


def write_rows(blocks: Iterable[pd.DataFrame], path: Path | None, is_text: bool = False) -> int:
    """Without a path, CSV to standard output. The file appears only once it is whole. Returns the row count."""
    is_lines = is_text and takes_lines(path)
    if path is None:
        with ExitStack() as closing:
            return _write(blocks, sys.stdout.buffer, "lines" if is_lines else "csv", closing)
    kind = "lines" if is_lines else output_format(path)
    sweep_drafts(path.parent, f"{PARTIAL}*-{glob.escape(path.name)}")
    with (
        publishing(path) as draft,
        gzip.open(draft, "wb", 1) if path.suffix == ".gz" else draft.open("wb") as stream,
        ExitStack() as closing,
    ):
        return _write(blocks, cast(IO[bytes], stream), kind, closing)


def _write(blocks: Iterable[pd.DataFrame], stream: IO[bytes], kind: str, closing: ExitStack) -> int:
    rows, writer, schema = 0, None, None
    for block in blocks:
        rows += len(block)
        if kind == "lines":
            ranked = block.drop(columns="rank").itertuples(index=False) if "rank" in block else None
            lines = block["translation"] if ranked is None else (n_best_line(*row) for row in ranked)
            stream.write("".join(f"{line}\n" for line in lines).encode())
            continue
        if kind == "jsonl":
            stream.write(block.to_json(orient="records", lines=True, double_precision=15).encode())
            continue
        table = pa.Table.from_pandas(block, preserve_index=False)
        if writer is None and kind == "parquet":
            repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            writer = closing.enter_context(
                pyarrow.parquet.ParquetWriter(stream, table.schema, use_dictionary=repeating)
            )
        elif writer is None:
            delimiter = "\t" if kind == "tsv" else ","
            stream.write(block[:0].to_csv(sep=delimiter, index=False, lineterminator="\n").encode())
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
            writer = closing.enter_context(pyarrow.csv.CSVWriter(stream, table.schema, write_options=options))
        writer.write_table(table.cast(schema := schema or table.schema))
    return rows
