"""TFRecord files of `tf.Example`. A span is a range of bytes, from one record to another."""

import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import IO, Any, cast

import pyarrow as pa
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from lancefeed_core.columns.schemas import is_list
from lancefeed_server.needs import needing
from lancefeed_server.storage import files
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats.format import (
    BATCH_BYTES,
    MAX_RECORD_BYTES,
    Broken,
    Format,
    Place,
    Records,
    Row,
    Span,
    Survey,
    Trait,
    batched,
    conflict,
    reason_of,
    too_large,
)
from lancefeed_server.writing.importing.streams import File

_LENGTH_BYTES, _FRAME_BYTES = 8, 16  # a record's length, and that with the two checksums
_TYPES = {"int64_list": pa.int64(), "float_list": pa.float32(), "bytes_list": pa.binary()}
_ANY_COUNT = -1


class TfRecord(Format):
    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        if streams.codec_of(file.location):
            yield from super().spans(file, most_bytes)
            return
        cuts, position, number = [(0, 0)], 0, 0
        with io.BufferedReader(files.open_raw(file.location), 1 << 20) as raw:
            while position < file.size:
                if position - cuts[-1][0] >= most_bytes:
                    cuts.append((position, number))
                raw.seek(position)
                position += int.from_bytes(raw.read(_LENGTH_BYTES), "little") + _FRAME_BYTES
                number += 1
        for (start, first), (stop, _) in pairwise([*cuts, (file.size, 0)]):
            yield Span(file, stop - start, start, stop, first)

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        counts: dict[str, int] = {}
        known: set[tuple[str, str | None, int]] = set()
        for record in self._examples(span):
            if isinstance(record, Broken):
                yield record
                continue
            features, _, place = record
            for name, feature in features.items():
                kind = feature.WhichOneof("kind")
                count = len(getattr(feature, kind).value) if kind else 0
                count = count if counts.setdefault(name, count) == count else _ANY_COUNT
                if (name, kind, count) not in known and self.wants(name):
                    known.add((name, kind, count))
                    found.setdefault(Trait((name,), (kind, count)), place)

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        """Returns the schema, sorted by name since a record's features have no order."""
        kinds: dict[Any, dict[str, Place]] = {trait.path[0]: {} for trait in found}
        counts: dict[Any, set[int]] = {name: set() for name in kinds}
        for trait, place in found.items():
            kind, count = cast(tuple[str | None, int], trait.kind)
            counts[trait.path[0]].add(count)
            if kind:
                kinds[trait.path[0]].setdefault(kind, place)
        fields = []
        for name in sorted(kinds):
            if len(kinds[name]) > 1:
                raise conflict([name], *kinds[name].items())
            item = _TYPES[next(iter(kinds[name]))] if kinds[name] else pa.null()
            count = counts[name].pop() if len(counts[name]) == 1 else _ANY_COUNT
            was_list = existing and name in existing.names and is_list(existing.field(name).type)
            is_scalar = count == 1 and not was_list
            fields.append((name, item if is_scalar else pa.list_(item, count or _ANY_COUNT)))
        return pa.schema(fields)

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        lists = {field.name: is_list(field.type) for field in schema}

        def rows() -> Iterator[Row | Broken]:
            for record in (record for span in spans for record in self._examples(span)):
                if isinstance(record, Broken):
                    yield record
                    continue
                values = {}
                for name, feature in record.values.items():
                    if name in lists:
                        items = getattr(feature, feature.WhichOneof("kind") or "int64_list").value
                        values[name] = items[:] if lists[name] else items[0]
                yield record._replace(values=values)

        return batched(rows(), schema)

    def _examples(self, span: Span) -> Iterator[Row | Broken]:
        tf = needing("tensorflow", "tensorflow", "reading TFRecord")
        tf.get_logger().setLevel("ERROR")  # its quickest reader is an old one, and says so
        number = span.records_before
        for data in self._records(span, tf):
            number += 1
            place = Place(span.file.location, "record", number)
            if isinstance(data, str):
                yield Broken(place, data)
                continue
            try:
                example = tf.train.Example.FromString(data)
            except DecodeError:
                example = None
            if example is None or UnknownFieldSet(example):
                yield Broken(place, "it is not a tf.Example. A SequenceExample cannot be imported")
            else:
                yield Row(example.features.feature, len(data), place)

    def _records(self, span: Span, tf: Any) -> Iterator[bytes | str]:
        """Returns each record, or why it cannot be read.

        TensorFlow reads and checks them from a scratch file, since it knows neither ranges, zstd
        nor S3, and would trust any length.
        """
        try:
            with streams.open_plain(span.file.location, self.on_read) as stream:
                if span.start:
                    stream.seek(span.start)
                for frames in _frames(io.BufferedReader(stream, 1 << 20), span):
                    while frames:
                        good = _checked(frames, tf)
                        yield from good
                        if frames := frames[len(good) :]:
                            yield "its checksum is wrong"
                            del frames[0]
        except (OSError, EOFError) as error:
            yield f"from here on the file cannot be read: {reason_of(error)}"


def _frames(stream: IO[bytes], span: Span) -> Iterator[list[bytes]]:
    frames, size, position, fault = [], 0, span.start, None
    while position != span.stop and (head := stream.read(_LENGTH_BYTES)):
        length = int.from_bytes(head, "little")
        if length > MAX_RECORD_BYTES:
            fault = f"it is no TFRecord, or {too_large(MAX_RECORD_BYTES)}"
            break
        frame = head + stream.read(length + _FRAME_BYTES - _LENGTH_BYTES)
        if len(frame) < length + _FRAME_BYTES:
            fault = "it ends within a record"
            break
        frames.append(frame)
        size, position = size + len(frame), position + len(frame)
        if size > BATCH_BYTES:
            yield frames
            frames, size = [], 0
    yield frames
    if fault:
        raise EOFError(fault)


def _checked(frames: list[bytes], tf: Any) -> list[bytes]:
    """Returns their records, up to the first that is damaged."""
    good: list[bytes] = []
    with tempfile.NamedTemporaryFile() as scratch, suppress(tf.errors.DataLossError):
        scratch.writelines(frames)
        scratch.flush()
        good.extend(tf.compat.v1.io.tf_record_iterator(scratch.name))
    return good
