"""Folders named `column=value` add that column."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pyarrow as pa

from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.types import cast, is_text


def fields_of(files: Iterable[File], existing: pa.Schema | None) -> list[pa.Field]:
    values = defaultdict(set)
    for name, value in (pair for file in files for pair in file.partitions):
        values[name].add(value)
    stored = {field.name: field.type for field in existing or ()}

    def type_of(name: str) -> pa.DataType:
        """Returns a partition's type: "007" is text, unless the table has numbers there."""
        kind = stored.get(name, pa.null())
        pattern = r"-?\d{1,18}" if pa.types.is_integer(kind) else r"0|-?[1-9]\d{0,17}"
        is_integer = all(re.fullmatch(pattern, each) for each in values[name] if each is not None)
        return pa.int64() if is_integer and not is_text(kind) else pa.string()

    return [pa.field(name, type_of(name)) for name in values]


def added_to(batch: pa.RecordBatch, file: File, schema: pa.Schema) -> pa.RecordBatch:
    """Adds the file's partition values, where a row has no value of its own."""
    for name, text in (pair for pair in file.partitions if pair[0] in schema.names):
        has_own = name in batch.schema.names
        if has_own and not batch[name].null_count:
            continue
        value = cast(pa.array([text], pa.string()), kind := schema.field(name).type)[0]
        column = (
            cast(batch[name], kind).fill_null(value) if has_own else pa.repeat(value, len(batch))
        )
        batch = batch.drop_columns([name] if has_own else []).append_column(name, column)
    return batch
