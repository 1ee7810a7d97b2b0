"""TFRecord files, written by TensorFlow."""

import pyarrow as pa
import pytest

from support.lazy import tf
from support.sources import put

pytestmark = pytest.mark.tensorflow


def example(**values):
    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    features = {
        name: tf.train.Feature(**({kinds[type(items[0])]: {"value": items}} if items else {}))
        for name, items in values.items()
    }
    return tf.train.Example(features={"feature": features}).SerializeToString()


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_feature_gets_the_type_that_all_records_allow(imported, tiny_parts, compression):
    records = [example(id=[1 << 60 | n], box=[0.5, 1.0], tags=[n], name=[b"x"]) for n in range(50)]
    write("train-00000-of-00002", records, compression)
    write(
        "train-00001-of-00002", [example(id=[0], tags=[1, 2], late=[b"\xff"], no=[])], compression
    )
    table = imported("train-*")
    assert dict(zip(table.schema.names, table.schema.types, strict=True)) == {
        "box": pa.list_(pa.float32(), 2),
        "id": pa.int64(),
        "late": pa.binary(),
        "name": pa.binary(),
        "tags": pa.list_(pa.int64()),
    }
    assert table["id"].to_pylist() == [*(1 << 60 | n for n in range(50)), 0]
    assert table.to_pylist()[49:] == [
        {"box": [0.5, 1], "id": 1 << 60 | 49, "late": None, "name": b"x", "tags": [49]},
        {"box": None, "id": 0, "late": b"\xff", "name": None, "tags": [1, 2]},
    ]


@pytest.mark.parametrize("size", [0x9C78, 0x088B1F])
def test_a_length_that_looks_like_a_compressed_header_is_a_length(imported, size):
    record = next(r for n in range(size - 40, size) if len(r := example(x=[bytes(n)])) == size)
    assert len(imported(write("a.tfrecord", [record]))) == 1


def test_faults_name_their_records(refusal, imported, here, tiny_parts):
    write("a.tfrecord", [example(id=[n], text=[b"abc%d" % n]) for n in range(9)])
    whole = (here / "a.tfrecord").read_bytes()
    put("b.tfrecord", whole.replace(b"abc6", b"abd6"))
    assert "'b.tfrecord', record 7: its checksum is wrong" in refusal("b.tfrecord")
    assert imported("b.tfrecord", "--on-error", "skip")["id"].to_pylist() == [*range(6), 7, 8]
    assert "record 9: from here on" in refusal(put("c.tfrecord", whole[:-3]))
    assert "no TFRecord, or it is larger" in refusal(put("d.tfrecord", "some other words"))
    write("e.tfrecord", [example(id=[0.5])])
    message = (
        "'id' is int64_list in 'a.tfrecord', record 1, and float_list in 'e.tfrecord', record 1"
    )
    assert message in refusal("[ae].tfrecord")
    sequence = tf.train.SequenceExample(
        feature_lists={"feature_list": {"a": tf.train.FeatureList()}}
    )
    assert "SequenceExample" in refusal(write("f.tfrecord", [sequence.SerializeToString()]))
