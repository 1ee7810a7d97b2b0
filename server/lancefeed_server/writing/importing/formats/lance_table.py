"""Another Lance table, at the version that it had when it was found. A span is a range of rows."""

from collections.abc import Iterator

import lance
import pyarrow as pa

from lancefeed_core.columns.schemas import is_blob
from lancefeed_server.writing.importing.formats.format import BATCH_BYTES, Span, blob_field
from lancefeed_server.writing.importing.formats.typed import Typed, even_spans
from lancefeed_server.writing.importing.streams import File

_MAX_BATCH_ROWS = 1 << 16


class LanceTable(Typed):
    faults = ()  # Lance's errors do not tell a damaged file from a store that fails

    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        return even_spans(file, _open(file).count_rows(), most_bytes)

    def own_schema(self, file: File) -> pa.Schema:
        schema = _open(file).schema
        fields = (blob_field(field.name) if is_blob(field) else field for field in schema)
        return pa.schema(fields, schema.metadata)

    def batches(self, span: Span, names: list[str]) -> Iterator[pa.RecordBatch]:
        table = _open(span.file)
        rows = BATCH_BYTES * table.count_rows() // max(1, span.file.size)
        return table.scanner(
            names,
            offset=span.start,
            limit=None if span.stop is None else span.stop - span.start,
            batch_size=max(1, min(_MAX_BATCH_ROWS, rows)),
            batch_readahead=2,
            fragment_readahead=1,
            io_buffer_size=4 * BATCH_BYTES,
            blob_handling="all_binary",
        ).to_batches()


def _open(file: File) -> lance.LanceDataset:
    return lance.dataset(file.location, version=file.changed)
