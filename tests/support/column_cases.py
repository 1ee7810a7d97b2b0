"""One case for each way of storing a column: its field and values, and the tensors it gives."""

import datetime
import decimal
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from support.tables import extension_field

NAN = math.nan


@dataclass
class Case:
    field: pa.Field
    array: pa.Array
    tensor: Any  # "dtype [shape of a row]", or a dict of them
    expected: Any


def case(kind, values, tensor, expected=None):
    field = kind if isinstance(kind, pa.Field) else pa.field("", kind)
    array = values if isinstance(values, pa.Array) else pa.array(values, field.type)
    return Case(field, array, tensor, values if expected is None else expected)


def extension(name, storage, metadata=b""):
    return extension_field("item", storage, name, metadata)


def variable(data, shape):
    return {"data": data, "shape": shape}


GRIDS = np.arange(18).reshape(3, 2, 3)
FLAT_GRIDS = GRIDS.reshape(3, 6).tolist()
WORDS, BYTES = ["A", None, "né"], [b"A", b"", "né".encode()]
RAW = [b"\x00a\x00", b"", b"\xff"]
ARROW_VARIABLE = pa.struct({"data": pa.list_(pa.int32()), "shape": pa.list_(pa.int32(), 2)})
RAY_VARIABLE = pa.struct({"data": pa.large_list(pa.int64()), "shape": pa.list_(pa.int64())})
SHAPED = [variable([1, 2, 3, 4, 5, 6], [2, 3]), variable([], [0, 3]), variable([7, 8, 9], [1, 3])]
UNSHAPED = [[[1, 2, 3], [4, 5, 6]], [], [[7, 8, 9]]]
BFLOAT16 = extension("lance.bfloat16", pa.binary(2))
ONE, TWO = b"\x80\x3f", b"\x00\x40"
EPOCH = datetime.datetime(1970, 1, 1)
POINTS = [[[0.5] * 34] * 2, [], [[1.5] * 34] * 5]

CASES = {
    **{
        name: case(
            pa.type_for_alias(name), [np.iinfo(name).min, 0, np.iinfo(name).max], f"{name} []"
        )
        for name in ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
    },
    **{
        name: case(
            pa.type_for_alias(name),
            pa.array(np.array([1.5, 0, -2], name), mask=np.array([False, True, False])),
            f"{name} []",
            [1.5, NAN, -2],
        )
        for name in ["float16", "float32", "float64"]
    },
    "bool": case(pa.bool_(), [True, False, True], "bool []"),
    "bfloat16": case(BFLOAT16, [ONE, None, TWO], "bfloat16 []", [1, NAN, 2]),
    "bfloat16_vector": case(pa.list_(BFLOAT16, 2), [[ONE, TWO]] * 3, "bfloat16 [2]", [[1, 2]] * 3),
    "string": case(pa.string(), WORDS, "string []", BYTES),
    "large_string": case(pa.large_string(), WORDS, "string []", BYTES),
    "string_view": case(pa.string_view(), WORDS, "string []", BYTES),
    "binary": case(pa.binary(), RAW, "string []"),
    "large_binary": case(pa.large_binary(), RAW, "string []"),
    "binary_view": case(pa.binary_view(), RAW, "string []"),
    "long_binary": case(pa.binary(), [b"\x00" * 9000, b"a" * 9001, b"\x00" * 9002], "string []"),
    "fixed_binary": case(pa.binary(2), [b"a\0", None, b"cd"], "string []", [b"a\0", b"", b"cd"]),
    "uuid": case(extension("arrow.uuid", pa.binary(16)), [b"0123456789abcdef"] * 3, "string []"),
    "json": case(
        extension("arrow.json", pa.string()),
        ['{"a":1}', None, "[2]"],
        "string []",
        [b'{"a":1}', b"", b"[2]"],
    ),
    "encoded_image": case(extension("lance.arrow.encoded_image", pa.binary()), RAW, "string []"),
    "image_uri": case(extension("lance.arrow.image_uri", pa.string()), WORDS, "string []", BYTES),
    "unknown_extension": case(
        extension("acme.meters", pa.int16(), b"not JSON"), [1, 2, 3], "int16 []"
    ),
    "date32": case(pa.date32(), [EPOCH.date() + datetime.timedelta(3)] * 3, "int32 []", [3] * 3),
    "date64": case(pa.date64(), [0, 86_400_000, 0], "int64 []"),
    "time32": case(pa.time32("s"), [1, 2, 3], "int32 []"),
    "time64": case(pa.time64("ns"), [1, 2, 3], "int64 []"),
    "timestamp": case(pa.timestamp("ns", "Asia/Tokyo"), [2**60 + 1, -1, 0], "int64 []"),
    "duration": case(pa.duration("ms"), [1, -2, 3], "int64 []"),
    **{
        name: case(
            kind,
            [decimal.Decimal("1.25"), None, decimal.Decimal(-3)],
            "float64 []",
            [1.25, NAN, -3],
        )
        for name, kind in [
            ("decimal128", pa.decimal128(9, 2)),
            ("decimal256", pa.decimal256(50, 2)),
        ]
    },
    "dictionary": case(pa.dictionary(pa.int8(), pa.string()), WORDS, "string []", BYTES),
    "dictionary_of_integers": case(pa.dictionary(pa.int32(), pa.int64()), [9, 7, 9], "int64 []"),
    "list_of_dictionary": case(
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
        [["a", "b"], [], ["a"]],
        "string [None]",
        [[b"a", b"b"], [], [b"a"]],
    ),
    "vector": case(
        pa.list_(pa.float32(), 2),
        [[1, 2], None, [3, 4]],
        "float32 [2]",
        [[1, 2], [NAN] * 2, [3, 4]],
    ),
    "vector_of_bool": case(pa.list_(pa.bool_(), 3), [[True, False, True]] * 3, "bool [3]"),
    "matrix": case(pa.list_(pa.list_(pa.int64(), 3), 2), GRIDS.tolist(), "int64 [2, 3]"),
    "fixed_tensor": case(
        extension("arrow.fixed_shape_tensor", pa.list_(pa.int64(), 6), b'{"shape":[2,3]}'),
        FLAT_GRIDS,
        "int64 [2, 3]",
        GRIDS.tolist(),
    ),
    "permuted_tensor": case(
        extension(
            "arrow.fixed_shape_tensor",
            pa.list_(pa.int64(), 6),
            b'{"shape":[1,2,3],"permutation":[2,0,1]}',
        ),
        FLAT_GRIDS,
        "int64 [3, 1, 2]",
        GRIDS[:, None].transpose(0, 3, 1, 2).tolist(),
    ),
    "image_tensor": case(
        extension(
            "lance.arrow.fixed_shape_image_tensor", pa.list_(pa.uint8(), 6), b'{"shape": [2, 3, 1]}'
        ),
        FLAT_GRIDS,
        "uint8 [2, 3, 1]",
        GRIDS[..., None].tolist(),
    ),
    "ray_tensor": case(
        extension("ray.data.arrow_tensor", pa.list_(pa.int64()), b"[2, 3]"),
        FLAT_GRIDS,
        "int64 [2, 3]",
        GRIDS.tolist(),
    ),
    "ray_tensor_v2": case(
        extension("ray.data.arrow_tensor_v2", pa.large_list(pa.float32()), b"[2, 3]"),
        [FLAT_GRIDS[0], None, FLAT_GRIDS[2]],
        "float32 [2, 3]",
        [GRIDS[0].tolist(), [[NAN] * 3] * 2, GRIDS[2].tolist()],
    ),
    "hugging_face": case(
        extension(
            "datasets.features.features.Array2DExtensionType",
            pa.list_(pa.list_(pa.int32())),
            b'[[2, 3], "int32"]',
        ),
        GRIDS.tolist(),
        "int32 [2, 3]",
    ),
    "hugging_face_open": case(
        extension(
            "datasets.features.features.Array2DExtensionType",
            pa.list_(pa.list_(pa.int32())),
            b'[[null, 3], "int32"]',
        ),
        UNSHAPED,
        "int32 [None, 3]",
    ),
    "variable_tensor": case(
        extension("arrow.variable_shape_tensor", ARROW_VARIABLE, b"{}"),
        SHAPED,
        "int32 [None, None]",
        UNSHAPED,
    ),
    "variable_tensor_uniform": case(
        extension("arrow.variable_shape_tensor", ARROW_VARIABLE, b'{"uniform_shape":[null,3]}'),
        SHAPED,
        "int32 [None, 3]",
        UNSHAPED,
    ),
    "variable_tensor_permuted": case(
        extension("arrow.variable_shape_tensor", ARROW_VARIABLE, b'{"permutation":[1,0]}'),
        SHAPED,
        "int32 [None, None]",
        [[[1, 4], [2, 5], [3, 6]], [[], [], []], [[7], [8], [9]]],
    ),
    "ray_variable_tensor": case(
        extension("ray.data.arrow_variable_shaped_tensor", RAY_VARIABLE, b"2"),
        [SHAPED[0], None, SHAPED[2]],
        "int64 [None, None]",
        UNSHAPED,
    ),
    "list": case(
        pa.list_(pa.int64()), [[1, 2, 3], None, [4]], "int64 [None]", [[1, 2, 3], [], [4]]
    ),
    "large_list_of_large_string": case(
        pa.large_list(pa.large_string()), [WORDS, [], ["z"]], "string [None]", [BYTES, [], [b"z"]]
    ),
    "list_of_lists": case(
        pa.list_(pa.list_(pa.uint64())), [[[1], []], [], [[2, 3]]], "uint64 [None, None]"
    ),
    "list_of_vectors": case(pa.list_(pa.list_(pa.float32(), 34)), POINTS, "float32 [None, 34]"),
    "list_of_tensors": case(
        pa.list_(
            extension("arrow.fixed_shape_tensor", pa.list_(pa.int64(), 6), b'{"shape":[2,3]}')
        ),
        [FLAT_GRIDS, [], FLAT_GRIDS[:1]],
        "int64 [None, 2, 3]",
        [GRIDS.tolist(), [], GRIDS[:1].tolist()],
    ),
    "image_struct": case(
        pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        [{"bytes": b"x", "path": None}, None, {"bytes": None, "path": "p"}],
        {"bytes": "string []", "path": "string []"},
        {"bytes": [b"x", b"", b""], "path": [b"", b"", b"p"]},
    ),
    "list_of_structs": case(
        pa.list_(pa.struct({"a": pa.int8(), "b": pa.list_(pa.float64())})),
        [[{"a": 1, "b": [1, None]}, {"a": 2, "b": None}], None, []],
        {"a": "int8 [None]", "b": "float64 [None, None]"},
        {"a": [[1, 2], [], []], "b": [[[1, NAN], []], [], []]},
    ),
    "map": case(
        pa.map_(pa.string(), pa.int32()),
        [[("a", 1), ("b", 2)], None, [("c", 3)]],
        {"key": "string [None]", "value": "int32 [None]"},
        {"key": [[b"a", b"b"], [], [b"c"]], "value": [[1, 2], [], [3]]},
    ),
}


def table_of(names, repeats=1):
    fields = [CASES[name].field.with_name(name) for name in names]
    arrays = [pa.concat_arrays([CASES[name].array] * repeats) for name in names]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))
