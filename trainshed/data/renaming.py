"""Reading a file's columns under other names."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from trainshed.runtime.columns.names import ColumnNames


def with_names(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    """Where a table has both names, as JSON Lines may, each row takes the one that it fills."""
    present = ColumnNames(table.column_names) if names else ColumnNames([])
    found = {old: name for written, name in names.items() if (old := present.find(written)) and old != name}
    for old, name in found.items():
        if name not in found and (other := ColumnNames(table.column_names).find(name)) not in (None, old):
            columns = [table[other], table[old]]
            if columns[0].type != columns[1].type or pa.types.is_dictionary(columns[0].type):
                columns = [column.cast(pa.string()) for column in columns]
            table = table.set_column(table.column_names.index(old), old, pc.coalesce(*columns)).drop_columns(other)
    return table.rename_columns([found.get(name, name) for name in table.column_names]) if found else table
