import gc
import json

import pytest

import lancefeed
from support.processes import run_program, wait_until
from support.tables import embeddings
from support.tiers import both_transports


@pytest.mark.slow
@both_transports
def test_abandoned_iterators_leave_nothing_behind(write, start_worker, transport):
    worker = start_worker()
    uri = f"{worker.url}/{write(embeddings(6000))}"  # a leaked pass would hold about 6 MB
    passes = 40 if transport == "stream" else 20
    before, after = json.loads(
        run_program("tf_data/abandon_iterators", uri, transport, passes, framework="tensorflow")
    )
    threads, files, mib = (late - early for early, late in zip(before, after, strict=True))
    assert threads < 12 and files < 5 and mib < 2.5 * passes, (before, after)
    assert worker.metric("sent_rows_total") > passes * 100
    wait_until(lambda: worker.metric("open_streams") + worker.metric("reserved_bytes") == 0)


def test_an_abandoned_iterator_closes_its_reader_without_a_collection(scaled, start_worker):
    from lancefeed._adapters.tensorflow.stream import _passes as open_readers

    worker, before = start_worker(), {*open_readers}
    dataset = lancefeed.from_lance(f"{worker.url}/{scaled}").shuffle().batch(100)
    gc.disable()
    try:
        iterator = iter(dataset)
        next(iterator)
        assert {*open_readers} - before
        del iterator
        wait_until(lambda: {*open_readers} <= before)
    finally:
        gc.enable()
    wait_until(lambda: worker.metric("open_streams") + worker.metric("reserved_bytes") == 0)
