"""Record batches as ReadResponse messages.

The protobuf library would copy each payload twice more on each side, so the one large field is
framed here. The bytes are ordinary protobuf, and any gRPC client reads them.
"""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_PAYLOAD_BYTES = (4 << 20) - (64 << 10)  # under the limit that gRPC clients have by default
MAX_REQUEST_BYTES = 16 << 20
CODECS = {pb.LZ4: "lz4", pb.ZSTD: "zstd"}
_CONTINUED = pb.ReadResponse(continued=True).SerializeToString()

Bytes = bytes | memoryview


def length_delimited(field_number: int, parts: Sequence[Bytes]) -> list[Bytes]:
    """The parts of a bytes or message field, with its header in front."""
    header = bytearray([field_number << 3 | 2])
    length = sum(map(len, parts))
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return [bytes(header), *parts]


def cut_length_prefixed(data: Bytes) -> tuple[memoryview, memoryview]:
    """The value behind a leading varint length, and whatever follows it."""
    view, length = memoryview(data), 0
    for index, byte in enumerate(view[:10]):
        length |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return view[index + 1 : index + 1 + length], view[index + 1 + length :]
    raise ValueError("a length on the wire is malformed")


def encode(batch: pa.RecordBatch, compression: "pb.Compression") -> Iterator[bytes]:
    message = batch.serialize() if compression == pb.NONE else _compressed(batch, compression)
    view = memoryview(message)
    for start in range(0, len(view), MAX_PAYLOAD_BYTES):
        stop = start + MAX_PAYLOAD_BYTES
        parts = length_delimited(pb.ReadResponse.DATA_FIELD_NUMBER, [view[start:stop]])
        yield b"".join([*parts, _CONTINUED if stop < len(view) else b""])


def decode(responses: Iterable[bytes], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    parts: list[memoryview] = []
    for response in responses:
        data, rest = cut_length_prefixed(memoryview(response)[1:])
        parts.append(data)
        if not (rest and pb.ReadResponse.FromString(bytes(rest)).continued):
            message = parts[0] if len(parts) == 1 else b"".join(parts)
            parts = []
            yield pa.ipc.read_record_batch(pa.py_buffer(message), schema)


def _compressed(batch: pa.RecordBatch, compression: "pb.Compression") -> pa.Buffer:
    """Only the stream writer compresses, so write a stream and drop its schema and end marker."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=CODECS[compression])
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
        end = sink.tell()
    stream = sink.getvalue()
    reader = pa.BufferReader(stream)
    pa.ipc.read_message(reader)
    return stream[reader.tell() : end]
