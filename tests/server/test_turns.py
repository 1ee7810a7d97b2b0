"""Every caller gets a turn, and one that has gone costs nothing."""

import signal
import threading
import time

import grpc
import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import lancefeed
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.split import Split
from lancefeed_core.order.stratified import Stratified
from lancefeed_server.request.admission import Budget
from lancefeed_wire import frames
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1.lancefeed_pb2_grpc import FeedStub
from support.processes import wait_until
from support.tables import numbered, pinned


def test_a_large_need_is_not_overtaken_by_small_ones():
    budget, admitted = Budget(100), []

    def ask(size):
        with budget.reserve(size):
            admitted.append(size)

    with budget.reserve(30):
        threads = [threading.Thread(target=ask, args=[size]) for size in (500, 1, 2, 3)]
        for count, thread in enumerate(threads):
            thread.start()
            wait_until(lambda count=count: budget.waiting == count + 1)
        assert admitted == [] and budget.reserve_if_idle(1) is None
    for thread in threads:
        thread.join()
    assert admitted[0] == 500 and len(admitted) == 4 and budget.used_bytes == 0


def test_streams_that_nobody_reads_give_way_and_lose_nothing(start_worker, large, scaled):
    worker = start_worker("--memory-mib", 256)
    with grpc.insecure_channel(worker.address) as channel:
        query, plan = pinned(FeedStub(channel).Plan, large)
        order = Order(plan.rows, (Stratified(1, True, False, 30_000), Batch(1000)))
        request = pb.ReadRequest(query=query, order=order.to_proto(), stop_step=60)
        read = channel.unary_stream("/lancefeed.v1.Feed/Read")
        stalled = [read(request.SerializeToString()) for _ in range(5)]
        wait_until(lambda: worker.metric("waiting_calls") > 0)
        wait_until(lambda: 32 << 20 < worker.metric("reserved_bytes") <= 256 << 20)
        feed = lancefeed.Feed(f"{worker.url}/{large}").filter("id % 2 = 0").batch(50_000)
        assert sum(len(batch["id"]) for batch in feed) == 100_000
        wait_until(lambda: worker.metric("reserved_bytes") == 0)
        assert worker.metric("open_streams") == 5
        resumed = frames.decode(stalled[0], feed.schema, print)
        found = [row for batch in resumed for row in batch["id"].to_pylist()]
        assert found == order.row_numbers(0, 60, 0).tolist()


def test_a_cancelled_read_of_an_empty_split_stops(start_worker, write):
    worker = start_worker()
    process = psutil.Process(worker.process.pid)
    with grpc.insecure_channel(worker.address) as channel:
        query, _ = pinned(FeedStub(channel).Plan, write(numbered(1)))
        order = Order(1, (Batch(2), Repeat()), Split(2, 0)).to_proto()
        call = FeedStub(channel).Read(pb.ReadRequest(query=query, order=order, stop_step=1 << 60))
        wait_until(lambda: worker.metric("open_streams") == 1)
        call.cancel()
        wait_until(lambda: worker.metric("open_streams") == 0)
    before = process.cpu_times().user
    time.sleep(1)
    assert process.cpu_times().user - before < 0.2
    worker.signal(signal.SIGTERM)
    assert worker.process.wait() == 0


def test_health_is_answered_while_every_call_waits_for_storage(store, start_worker):
    worker = start_worker(root="s3://bucket/sets", env=store.env)
    with grpc.insecure_channel(worker.address) as channel:
        query, _ = pinned(FeedStub(channel).Plan, "déjà/rows")
        store.is_open.clear()
        try:
            stub = FeedStub(channel)
            calls = [stub.Read(pb.ReadRequest(query=query, stop_step=5)) for _ in range(300)]
            calls += [
                stub.Plan.future(pb.PlanRequest(query=query, measure=True)) for _ in range(300)
            ]
            wait_until(lambda: worker.metric("open_streams") == 300)
            health = HealthStub(channel).Check(HealthCheckRequest(), timeout=30)
            assert health.status == HealthCheckResponse.SERVING
            assert not any(call.done() for call in calls)
        finally:
            worker.kill()
            store.is_open.set()
