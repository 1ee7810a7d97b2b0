"""Arrow IPC. A span of a file is a range of record batches, and a stream is not split."""

from collections.abc import Iterator

import pyarrow as pa

from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats.format import Span
from lancefeed_server.writing.importing.formats.typed import Typed, even_spans
from lancefeed_server.writing.importing.streams import File

_FILE_MAGIC = b"ARROW1"


class Arrow(Typed):
    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        if count := getattr(self._open(file), "num_record_batches", None):
            return even_spans(file, count, most_bytes)
        return super().spans(file, most_bytes)

    def own_schema(self, file: File) -> pa.Schema:
        return self._open(file).schema

    def first_row(self, span: Span) -> int:
        return 0  # in the span, since a file does not say how many rows its batches have

    def batches(self, span: Span, names: list[str]) -> Iterator[pa.RecordBatch]:
        reader = self._open(span.file)
        if isinstance(reader, pa.RecordBatchFileReader):
            reader = map(reader.get_batch, range(reader.num_record_batches)[span.start : span.stop])
        for batch in reader:
            batch.validate(full=True)  # nothing else checks its offsets
            yield batch.select(names)

    def _open(self, file: File) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
        stream = streams.open_plain(file.location, self.on_read)
        is_file = stream.seekable() and stream.read_at(len(_FILE_MAGIC), 0) == _FILE_MAGIC
        if stream.seekable():
            stream.seek(0)
        return pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
