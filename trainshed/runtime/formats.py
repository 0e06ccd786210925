"""The file formats. This table needs no numeric library, since recipes are checked against it."""

from typing import NamedTuple

_LAYOUT = ("delimiter", "columns")


class Format(NamedTuple):
    reader: str = ""  # `module:name` in `data/formats` of what makes a `TableFile` from an opener and `ReadSettings`
    endings: tuple[str, ...] = ()  # a file with such a name has this format, unless the recipe names another
    borrows: tuple[str, ...] = ()  # other formats' endings that its own files have
    refuses: tuple[str, ...] = ()  # settings that contradict it
    ignores: tuple[str, ...] = ()  # settings that have no effect on it, and that stored recipes may have
    seeks: bool = False  # whether its reader moves about in the file
    is_sparse: bool = False  # whether a row leaves out what it lacks
    has_exact_ids: bool = False  # whether its reader vouches for one spelling of each id
    has_sentences: bool = False  # whether its cells are free text, with no numbers or dates to look for


FORMATS = {
    "csv": Format("delimited:DelimitedFile", (".csv", ".txt")),
    "tsv": Format("delimited:TabbedFile", (".tsv", ".tab")),
    "parquet": Format("parquet:ParquetFile", (".parquet", ".pq"), refuses=(*_LAYOUT, "encoding"), seeks=True),
    "jsonl": Format("json_lines:JsonLinesFile", (".jsonl", ".ndjson", ".json"), ignores=_LAYOUT),
    "excel": Format(
        "workbooks:Workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), refuses=("delimiter", "encoding"), seeks=True
    ),
    "criteo": Format("criteo:CriteoFile", borrows=(".txt", ".tsv"), refuses=(*_LAYOUT, "encoding"), has_exact_ids=True),
    "mlperf": Format("criteo:MlperfFile", refuses=(*_LAYOUT, "encoding"), has_exact_ids=True),
    "vw": Format("vowpal:VowpalFile", borrows=(".txt",), refuses=_LAYOUT, is_sparse=True),
    "slots": Format("slots:SlotsFile", borrows=(".txt",), refuses=_LAYOUT, is_sparse=True),
    "movielens": Format("movielens:MovieLensFile", borrows=(".txt", ".tsv", ".csv"), ignores=_LAYOUT),
    "parallel": Format("parallel_text:TabbedLines", refuses=_LAYOUT, has_sentences=True),
    "lines": Format("parallel_text:Lines", has_sentences=True),
}
