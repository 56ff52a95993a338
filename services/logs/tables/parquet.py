"""Reads Parquet, whose metadata cannot be trusted about its size."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from services.errors import Invalid
from services.logs.limits import check_decoded
from services.logs.tables.header import Table, check_rows, places

_PLAIN_TYPES = (
    pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_string,
    pa.types.is_large_string, pa.types.is_string_view,
)  # fmt: skip


def read_parquet(body: bytes) -> Table:
    try:
        return _read(body)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        detail = f"The Parquet file is truncated or damaged: {str(error)[:150]}."
        raise Invalid(detail, "body", "Save it again.") from error


def _read(body: bytes) -> Table:
    file = parquet.ParquetFile(pa.py_buffer(body))
    metadata, schema = file.metadata, file.schema_arrow
    check_rows(metadata.num_rows)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_decoded(sum(group.total_byte_size for group in groups), "body")
    wanted = {column: schema.field(place) for column, place in places(schema.names).items()}
    for column, field in wanted.items():
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if not any(test(kind) for test in _PLAIN_TYPES):
            raise Invalid(f"{column} has type {str(kind)[:60]}, not numbers or text.", column)

    # Text stays dictionary-encoded, or one long value could be copied into every row.
    names = [field.name for field in wanted.values()]
    file = parquet.ParquetFile(pa.py_buffer(body), metadata=metadata, read_dictionary=names)
    batches, rows, size = [], 0, 0
    for batch in file.iter_batches(2**17, columns=names):
        batch.validate(full=True)
        batches.append(batch)
        check_rows(rows := rows + len(batch))
        check_decoded(size := size + batch.nbytes, "body")
    if not rows:
        raise Invalid("The table has no rows.", "body")
    read = pa.Table.from_batches(batches)
    columns = {column: read[field.name] for column, field in wanted.items()}
    return Table(columns, "row", np.arange(1, rows + 1))
