"""The worker as any gRPC client sees it."""

import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import lancefeed
from lancefeed._reader.connection import connect
from lancefeed._reader.fetch import Source
from lancefeed._reader.read_ahead import Reader
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stratified import Stratified
from lancefeed_core.planning.pieces import Pieces
from lancefeed_wire import protocol
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1.lancefeed_pb2_grpc import FeedStub
from support.processes import wait_until
from support.tables import fetch_call, numbered, pinned, select
from support.tiers import sized


@pytest.fixture
def channel(worker):
    with grpc.insecure_channel(worker.address) as opened:
        yield opened


def test_generated_stubs_and_pyarrow_are_enough_to_read(channel, write, start_worker):
    query, plan = pinned(FeedStub(channel).Plan, write(numbered(20)), "id > 4", select("id"))
    request = pb.ReadRequest(
        query=query, order={"stages": [{"batch": {"rows": 4}}]}, first_step=2, stop_step=4
    )
    schema = pa.ipc.read_schema(pa.py_buffer(plan.schema))
    with grpc.insecure_channel(start_worker().address) as other:  # it has never seen the plan
        batches = [
            pa.ipc.read_record_batch(pa.py_buffer(r.data), schema)
            for r in FeedStub(other).Read(request)
        ]
    assert pa.Table.from_batches(batches)["id"].to_pylist() == list(range(13, 20))


def test_reflection_describes_the_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"lancefeed.v1.Feed", "grpc.health.v1.Health"} <= set(database.get_services())
    (service,) = database.FindFileContainingSymbol("lancefeed.v1.Feed").service
    assert [method.name for method in service.method] == ["List", "Plan", "Read"]


@pytest.mark.parametrize(
    "theirs, message",
    [
        ({"job": "as 0.1.0 names one"}, r"0.1.0 \(protocol 1\) and the worker has {}.*the trainer"),
        ({"clauses": [{"protocol": {"number": 99, "release": "7.1"}}]}, r"7.1 .*{}.*the worker"),
    ],
)
def test_a_trainer_of_another_protocol_is_refused(channel, write, theirs, message):
    query, _ = pinned(FeedStub(channel).Plan, write(numbered(5)))
    query.MergeFrom(pb.Query(**theirs))
    with pytest.raises(grpc.RpcError, match=message.format(lancefeed.__version__)):
        FeedStub(channel).Plan(pb.PlanRequest(query=query))
    with pytest.raises(grpc.RpcError, match=message.format(lancefeed.__version__)):
        next(FeedStub(channel).Read(pb.ReadRequest(query=query, stop_step=1)))


def test_a_worker_of_the_first_protocol_is_named():
    def plan(request, context):
        """As release 0.1.0 answers a kind of clause that it lacks."""
        assert pb.PlanRequest.FromString(request).query.clauses[0].HasField("protocol")
        message = "the query has a clause that this worker does not know"
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)

    methods = {"Plan": grpc.unary_unary_rpc_method_handler(plan)}
    handler = grpc.method_handlers_generic_handler("lancefeed.v1.Feed", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with pytest.raises(ValueError, match=f"{lancefeed.__version__}.*0.1.0.*upgrade the worker"):
        lancefeed.Feed(f"grpc://127.0.0.1:{port}/rows")
    server.stop(0)


def mutate(message, rng):
    """Gives one field, at any depth, an awkward value."""
    field = rng.choice(message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if field.message_type:
        if hasattr(value, "add"):
            value = rng.choice(value) if value and rng.random() < 0.8 else value.add()
        return mutate(value, rng)
    numbers = [0, 1, 2, 3, 7, 1 << 22, 1 << 31, 1 << 62, (1 << 63) - 1]
    choices = {
        field.TYPE_UINT64: [*numbers, (1 << 64) - 1],
        field.TYPE_UINT32: [0, 1, 2, 3, (1 << 32) - 1],
        field.TYPE_INT64: [*numbers, -1],
        field.TYPE_INT32: [0, 1, -1, 7, (1 << 31) - 1, -(1 << 31)],
        field.TYPE_SINT64: [*numbers, -1, -(1 << 63)],
        field.TYPE_ENUM: [0, 1, 2, 99, -1],
        field.TYPE_DOUBLE: [0.0, 0.5, 1.0, -1.0, float("nan")],
        field.TYPE_BOOL: [False, True],
        field.TYPE_BYTES: [b"", b"\xff" * 3],
        field.TYPE_STRING: [
            "",
            "id",
            "..",
            "`",
            "'",
            "\0",
            "é" * 3000,
            "id.x",
            "text > 1",
            "_rowid",
            "a\nb",
        ],
    }[field.type]
    if hasattr(value, "append"):
        value.append(rng.choice(choices))
    else:
        setattr(message, field.name, rng.choice(choices))


def test_no_request_crashes_the_worker_or_shows_its_paths(channel, worker, write, root):
    rng = random.Random(0)
    query, _ = pinned(FeedStub(channel).Plan, write(numbered(50)), "id > 4", select("id", "text"))
    stages = (Slice(1), Stratified(1, True, False, 16), Repeat(2), Batch(4), Repeat(), Slice(0, 2))
    order = Order(45, stages, Split(2, 1)).to_proto()
    seeds = {
        "/lancefeed.v1.Feed/List": pb.ListRequest(folder="absent"),
        "/lancefeed.v1.Feed/Plan": pb.PlanRequest(query=query, measure=True, explain=True),
        "/lancefeed.v1.Feed/Read": pb.ReadRequest(query=query, order=order, stop_step=5),
        "/tensorflow.rpc.RpcService/Call": pb.FetchRequest(query=query, order=order),
    }
    codes = set()
    for _ in range(sized(500, long=3000)):
        (method,) = rng.choices(list(seeds), [1, 10, 30, 20])
        request = type(seeds[method]).FromString(seeds[method].SerializeToString())
        for _ in range(rng.randint(1, 2)):
            mutate(request, rng)
        if method.endswith("Call"):
            position = [0, 0, 2, 1, 0]
            position[rng.randrange(5)] = rng.choice([0, 1, 3, -1, 1 << 40, (1 << 63) - 1])
            request = fetch_call(request, *position)
        data = bytearray(request.SerializeToString())
        if data and rng.random() < 0.15:
            data[rng.randrange(len(data))] = rng.randrange(256)
        call = channel.unary_stream(method)(bytes(data), timeout=60)
        try:
            next(call, None)
            call.cancel()
            codes.add("OK")
        except grpc.RpcError as error:
            assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND", "PERMISSION_DENIED"), (
                request,
                worker.log[-2000:],
            )
            assert str(root).lstrip("/") not in error.details() and ".rs" not in error.details()
            codes.add(error.code().name)
    assert len(codes) == 4 and worker.process.poll() is None


def test_sixty_four_clients_all_finish_within_the_memory_budget(start_worker, large):
    worker = start_worker("--memory-mib", 256)
    connection = connect(f"{worker.url}/{large}", timeout=5)
    query, plan = pinned(lambda request: connection.plan(request.query), large, protocol.OURS)
    pieces = Pieces(Order(plan.rows, (Stratified(1, True, False, 12_000), Batch(4000))), 1032, 2)
    source = Source(connection, query, pieces, pa.ipc.read_schema(pa.py_buffer(plan.schema)))

    def client(epoch):
        reader = Reader(source, epoch)
        while reader.wait(0, 2, 1) < 2:
            pass
        batches, _ = reader.take(2)
        reader.close()
        return ids_in(batches) == pieces.order.row_numbers(0, 2, epoch).tolist()

    with ThreadPoolExecutor(64) as pool:
        clients = [pool.submit(client, epoch) for epoch in range(64)]
        wait_until(lambda: worker.metric("waiting_calls") > 0)
        assert all(each.result() for each in clients)
    assert worker.peak_mib < 256 + 768  # the budget, and the documented overhead


def ids_in(batches):
    return pa.Table.from_batches(batches)["id"].to_pylist()
