"""Record batches as ReadResponse messages.

The protobuf library would copy each payload twice more on each side, so the one large field is
framed here. The bytes are ordinary protobuf, and any gRPC client reads them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from lancefeed_wire.buffers import allocate
from lancefeed_wire.flatbuffers import body_length
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_PAYLOAD_BYTES = (4 << 20) - (64 << 10)  # under the limit that gRPC clients have by default
_STREAM_PAYLOAD_BYTES = 9 << 17  # grpcio is fastest near 1 MiB
MAX_REQUEST_BYTES = 16 << 20
CODECS = {pb.LZ4: "lz4", pb.ZSTD: "zstd"}
_CONTINUED = pb.ReadResponse(continued=True).SerializeToString()

Bytes = bytes | memoryview


def length_delimited(field_number: int, parts: Sequence[Bytes]) -> list[Bytes]:
    """Returns the parts of a bytes or message field, with its header in front."""
    header = bytearray([field_number << 3 | 2])
    length = sum(map(len, parts))
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return [bytes(header), *parts]


def cut_length_prefixed(data: Bytes) -> tuple[memoryview, memoryview]:
    """Returns the value behind a leading varint length, and whatever follows it."""
    view, length = memoryview(data), 0
    for index, byte in enumerate(view[:10]):
        length |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return view[index + 1 : index + 1 + length], view[index + 1 + length :]
    raise ValueError("a length on the wire is malformed")


def window(parts: Sequence[Bytes], start: int, size: int) -> list[Bytes]:
    """Returns bytes [start, start + size) of the joined parts, without a copy."""
    kept: list[Bytes] = []
    for part in parts:
        if start < len(part) and start + size > 0:
            kept.append(memoryview(part)[max(0, start) : start + size])
        start -= len(part)
    return kept


class Encoder:
    """Encodes one stream's record batches. It is the file that Arrow writes to, and it keeps
    references, so the data is copied once: into the response."""

    closed = False

    def __init__(self, compression: "pb.Compression") -> None:
        self._options = pa.ipc.IpcWriteOptions(compression=CODECS.get(compression))
        self._parts: list[Bytes] = []

    def write(self, data: bytes | pa.Buffer) -> None:
        self._parts.append(memoryview(data))

    def messages(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[Bytes]]:
        """Returns the parts of each batch's IPC message."""
        writer = None
        for batch in batches:
            if writer is None:
                writer = pa.ipc.new_stream(self, batch.schema, options=self._options)
                writer.write_batch(batch.slice(0, 0))  # gets the schema message out of the way
                self._parts = []
            writer.write_batch(batch)
            parts, self._parts = self._parts, []
            yield parts


def responses(message: Sequence[Bytes]) -> Iterator[bytes]:
    size = sum(map(len, message))
    for start in range(0, size, _STREAM_PAYLOAD_BYTES):
        payload = window(message, start, _STREAM_PAYLOAD_BYTES)
        ending = _CONTINUED if start + _STREAM_PAYLOAD_BYTES < size else b""
        yield b"".join([*length_delimited(pb.ReadResponse.DATA_FIELD_NUMBER, payload), ending])


def body_start(message: Bytes) -> int:
    """Finds where the body of an IPC message starts.

    An IPC message's body follows an 8-byte prefix and the metadata.
    """
    return 8 + int.from_bytes(message[4:8], "little")


def decode(
    responses: Iterable[bytes], schema: pa.Schema, on_report: Callable[[str], None]
) -> Iterator[pa.RecordBatch]:
    """Turns a stream's responses into record batches.

    Each payload moves to a buffer of ours at once, so that gRPC's memory is reused while it is
    still mapped and cached. Held through the read-ahead, it would be faulted in afresh.
    """
    message, start, end = None, 0, 0
    for response in responses:
        if response[0] >> 3 == pb.ReadResponse.REPORT_FIELD_NUMBER:
            on_report(pb.ReadResponse.FromString(response).report)
            continue
        data, rest = cut_length_prefixed(memoryview(response)[1:])
        is_continued = bool(rest) and pb.ReadResponse.FromString(bytes(rest)).continued
        if message is None:
            start = end = -body_start(data) % 64  # TensorFlow wants the body aligned
            message = allocate(start + body_start(data) + body_length(data))
        message.data[end : end + len(data)] = data.cast("B")
        end += len(data)
        del response, data, rest
        if not is_continued:
            yield pa.ipc.read_record_batch(pa.py_buffer(message[start:end]), schema)
            message = None


def as_stream(table: pa.Table) -> bytes:
    """Serializes a small table as an Arrow IPC stream."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()
