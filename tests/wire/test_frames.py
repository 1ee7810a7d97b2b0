import pyarrow as pa
import pytest

from lancefeed_wire import frames
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from support.tables import embeddings


@pytest.mark.parametrize("compression", pb.Compression.values())
@pytest.mark.parametrize("rows", [1, 10_000])
def test_hand_framed_responses_are_ordinary_protobuf(rows, compression):
    (batch,) = embeddings(rows).to_batches()
    (parts,) = frames.Encoder(compression).messages([batch])
    messages = list(frames.responses(parts))
    report, reports = pb.ReadResponse(report="so far").SerializeToString(), []
    parsed = [pb.ReadResponse.FromString(message) for message in messages]
    assert all(len(message) < 4 << 20 for message in messages)
    assert [response.continued for response in parsed] == [True] * (len(parsed) - 1) + [False]
    joined = pa.py_buffer(b"".join(response.data for response in parsed))
    assert pa.ipc.read_record_batch(joined, batch.schema) == batch
    assert list(frames.decode([report, *messages], batch.schema, reports.append)) == [batch]
    assert reports == ["so far"]


@pytest.mark.parametrize(("columns", "rows"), [(1, 0), (30_000, 1)], ids=["no body", "long head"])
def test_a_message_is_sized_from_its_first_response(columns, rows):
    batch = pa.record_batch({str(n): pa.array([n] * rows, pa.int64()) for n in range(columns)})
    (parts,) = frames.Encoder(pb.NONE).messages([batch])
    assert list(frames.decode(frames.responses(parts), batch.schema, print)) == [batch]
