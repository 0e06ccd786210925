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
import pyarrow.parquet

from trainshed.data.files import check_output_packing, format_of, is_table, output_format
from trainshed.data.formats.compression import codec_of
from trainshed.data.text_output import write_delimited, write_header, write_json_lines
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import PARTIAL, publishing, sweep_drafts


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
    check_output_packing(path)
    kind = "lines" if is_lines else output_format(path)
    sweep_drafts(path.parent, f"{PARTIAL}*-{glob.escape(path.name)}")
    with publishing(path) as draft, _created(draft, codec_of(path.name)) as stream, ExitStack() as closing:
        return _write(blocks, stream, kind, closing)


def _created(path: Path, codec: str | None) -> IO[bytes]:
    if codec == "gzip":  # Arrow's stream has only the slowest level
        return cast(IO[bytes], gzip.open(path, "wb", 1))
    return cast(IO[bytes], pa.CompressedOutputStream(str(path), codec)) if codec else path.open("wb")


def _write(blocks: Iterable[pd.DataFrame], stream: IO[bytes], kind: str, closing: ExitStack) -> int:
    rows, parquet, delimiter = 0, None, "\t" if kind == "tsv" else ","
    for number, block in enumerate(blocks):
        rows += len(block)
        if kind == "lines":
            if "rank" not in block and block.shape[1] > 1:
                raise InputError("keep: plain lines have no columns; name an output such as out.tsv")
            ranked = block.drop(columns="rank").itertuples(index=False) if "rank" in block else None
            lines = block["translation"].fillna("") if ranked is None else (n_best_line(*row) for row in ranked)
            stream.write("".join(f"{line}\n" for line in lines).encode())
            continue
        table = pa.Table.from_pandas(block, preserve_index=False)
        if kind == "jsonl":
            write_json_lines(table, stream)
        elif kind == "parquet":
            if parquet is None:
                repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
                parquet = pyarrow.parquet.ParquetWriter(stream, table.schema, use_dictionary=repeating)
                closing.enter_context(parquet)
            parquet.write_table(table.cast(parquet.schema))
        else:
            if not number:
                write_header(table.column_names, stream, delimiter)
            write_delimited(table, stream, delimiter)
    return rows
