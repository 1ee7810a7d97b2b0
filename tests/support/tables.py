"""Tables for tests, and reading them through a worker with no TensorFlow."""

import struct

import numpy as np
import pyarrow as pa

from lancefeed_core.order.order import Order
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import tensorflow_rpc_pb2 as rpc


def numbered(rows, start=0):
    ids = np.arange(start, start + rows)
    return pa.table(
        {
            "id": ids,
            "text": pa.array([f"row {i}" for i in ids], pa.string()),
            "tokens": pa.array([[i] * (i % 4) for i in ids.tolist()], pa.list_(pa.int32())),
        }
    )


def documents(rows, start):
    """Up to 22 tokens each, none of them 0 or 2."""
    ids = range(start, start + rows)
    tokens = [[100 * i + at + 3 for at in range(i * 7 % 23)] for i in ids]
    lists = {"tokens": tokens, "labels": [[-token for token in row] for row in tokens]}
    lists = {name: pa.array(values, pa.list_(pa.int32())) for name, values in lists.items()}
    return pa.table({"id": ids, "n": list(map(len, tokens)), **lists})


def embeddings(rows, width=256):
    values = np.random.default_rng(0).random(rows * width, np.float32)
    return pa.table({"id": np.arange(rows), "x": pa.FixedSizeListArray.from_arrays(values, width)})


def extension_field(name, storage, extension, metadata=b""):
    keys = {b"ARROW:extension:name": extension, b"ARROW:extension:metadata": metadata}
    return pa.field(name, storage, metadata=keys)


def select(*names, **expressions):
    columns = [{"name": name} for name in names]
    columns += [{"name": name, "expression": text} for name, text in expressions.items()]
    return {"select": {"columns": columns}}


def pinned(plan_call, name, *clauses):
    """The query with its snapshot, and the plan. A clause that is a string is a filter."""
    clauses = [{"filter": clause} if isinstance(clause, str) else clause for clause in clauses]
    query = pb.Query(dataset=name, clauses=clauses)
    plan = plan_call(pb.PlanRequest(query=query))
    query.version, query.snapshot = plan.version, plan.snapshot
    return query, plan


def read_rows(worker, name, *clauses, stages=()):
    query, plan = pinned(worker.plan, name, *clauses)
    order = Order(plan.rows, stages)
    request = pb.ReadRequest(query=query, order=order.to_proto(), stop_step=order.steps)
    return [row for batch in worker.read(request) for row in batch.to_pylist()]


def read_ids(worker, name, *clauses, stages=()):
    return [row["id"] for row in read_rows(worker, name, *clauses, stages=stages)]


def fetch_call(request, *position):
    arguments = [request.SerializeToString(), struct.pack("<5q", *position)]
    return rpc.CallRequest(
        method="lancefeed.v1.fetch", arguments=[{"string_val": [a]} for a in arguments]
    )
