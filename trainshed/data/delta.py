"""What a Delta table's log says about its Parquet files."""

from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from trainshed.runtime.errors import InputError

LOG = "_delta_log"

Partition = dict[str, str | None]  # columns that a file does not store, each with the value of all its rows


@lru_cache(16)
def live_parts(table: Path) -> dict[Path, Partition]:
    """The files of the newest version. A column that was added after a file was written is empty in it."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ModuleNotFoundError:
        raise InputError(f"{table} is a Delta table, which needs Trainshed's `delta` extra") from None
    try:
        log = DeltaTable(table.absolute())
        added = log.get_add_actions(flatten=False)
    except (DeltaError, OSError) as error:
        raise InputError(f"{table}: the Delta log cannot be read ({error})") from None

    if log.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"{table}: Delta's column mapping is not supported; copy the rows to a table without it")
    if not added.num_rows:
        return {}
    columns = {name: added.column(name) for name in added.column_names}
    if "deletionVectors" in (log.protocol().reader_features or []) and (
        "deletion_vector" not in columns or any(columns["deletion_vector"].to_pylist())
    ):
        raise InputError(f"{table}: Delta's deletion vectors are not supported; run REORG TABLE … APPLY (PURGE) on it")

    empty: Partition = {field.name: None for field in log.schema().fields}
    partitions = columns["partition"].to_pylist() if log.metadata().partition_columns else [empty] * added.num_rows
    parts = {}
    for name, values in zip(columns["path"].to_pylist(), partitions, strict=True):
        if not (path := table / unquote(name)).is_file() or not path.is_relative_to(table):
            raise InputError(f"{table}: the Delta log lists {name}, which is not in the folder")
        parts[path] = empty | {column: str(value) for column, value in values.items() if value is not None}
    return parts
