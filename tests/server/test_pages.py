"""What the worker answers to the graph transport's calls, asked with no TensorFlow."""

from functools import partial

import grpc
import numpy as np
import pytest

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stratified import Stratified
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import tensorflow_rpc_pb2 as rpc
from lancefeed_wire.v1.lancefeed_pb2_grpc import FeedStub
from support.processes import wait_until
from support.tables import fetch_call, pinned


class Pages:
    """One table in one order, on one worker."""

    def __init__(self, worker, name, *stages):
        self._channel = grpc.insecure_channel(worker.address)
        query, plan = pinned(FeedStub(self._channel).Plan, name)
        self._request = pb.FetchRequest(query=query, order=Order(plan.rows, stages).to_proto())

    def call(self, request):
        method = self._channel.unary_unary("/tensorflow.rpc.RpcService/Call")
        reply = rpc.CallResponse.FromString(method(request.SerializeToString()))
        return [each.string_val[0] for each in reply.results]

    def page(self, first, stop, number=0):
        """The count of pages, the buffers' sizes and the page. None while the worker reads."""
        header, page = self.call(fetch_call(self._request, 3, first, stop, 0, number))
        count, *sizes = np.frombuffer(header, np.int64)
        return (count, sizes, page) if sizes else None

    def buffers(self, first, stop):
        """Where each step starts, and then the columns. All are empty if the steps are deferred."""
        count, sizes, page = wait_until(partial(self.page, first, stop))
        later = [self.page(first, stop, number)[2] for number in range(1, count)]
        return np.split(np.frombuffer(b"".join([page, *later]), np.uint8), np.cumsum(sizes)[:-1])

    def ids(self, first, stop):
        return self.buffers(first, stop)[1].view(np.int64).tolist()


def test_a_ping_gets_an_empty_answer(worker, medium):
    assert Pages(worker, medium).call(rpc.CallRequest(method="lancefeed.v1.ping")) == []


def test_any_worker_gives_the_same_page(worker, large, start_worker):
    stages = Stratified(1, True, False, 50_000), Batch(10_000)
    ours, other = (Pages(each, large, *stages) for each in (worker, start_worker()))
    assert wait_until(lambda: ours.page(7, 8, 1)) == wait_until(lambda: other.page(7, 8, 1))


@pytest.mark.parametrize("rows", [5000, 66_000])
def test_steps_of_several_pages_arrive_whole(worker, large, rows):
    pages = Pages(worker, large, Batch(rows))
    for step in range(2):
        _, ids, vectors = pages.buffers(step, step + 1)
        assert ids.view(np.int64).tolist() == list(range(step * rows, (step + 1) * rows))
        assert len(vectors) == 1024 * rows


def test_steps_far_larger_than_the_sample_are_deferred_and_then_come_alone(spotty, start_worker):
    pages = Pages(start_worker("--memory-mib", 256), spotty, Batch(50))
    assert pages.ids(0, 400) == []
    assert pages.ids(399, 400) == list(range(19_950, 20_000))


def test_slow_storage_is_polled_for_and_a_failure_of_it_may_be_retried(store, start_worker):
    worker = start_worker("--tables-mib", 0, root="s3://bucket/sets", env=store.env)
    pages = Pages(worker, "déjà/rows", Batch(100))
    store.is_open.clear()
    try:
        assert pages.page(0, 1) is None
    finally:
        store.is_open.set()
    assert pages.ids(0, 1) == list(range(100))
    pages = Pages(worker, "déjà/rows", Batch(50))  # of which it holds no piece
    store.failures_left = 10**6
    try:
        with pytest.raises(grpc.RpcError) as failure:
            pages.ids(0, 1)
    finally:
        store.failures_left = 0
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
    assert pages.ids(0, 1) == list(range(50))


def test_a_piece_is_held_until_its_last_step_has_been_given(medium, start_worker):
    waits = {"_KEEP_IF_WANTED_SECONDS": 1000, "_KEEP_SECONDS": 1000, "_LINGER_SECONDS": 0.1}
    worker = start_worker(constants={"lancefeed_server.serving.graph.held_pieces": waits})
    pages = Pages(worker, medium, Batch(1000), Slice(0, 1, 2))
    assert pages.ids(0, 1) == list(range(1000))
    wait_until(lambda: worker.metric("cache_bytes", cache="pages") > 0)
    assert pages.ids(1, 2) == list(range(1000, 2000))
    wait_until(
        lambda: worker.metric("cache_bytes", cache="pages") + worker.metric("reserved_bytes") == 0
    )
