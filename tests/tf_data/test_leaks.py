import json

from support.processes import run_with, wait_until
from support.tables import embeddings

# In a process of its own, where nothing else makes threads or memory come and go.
MEASURE = """
    import json, sys, threading, time, psutil, lancefeed, pyarrow as pa
    uri, transport, passes = sys.argv[1:]
    dataset = lancefeed.from_lance(uri, transport=transport).shuffle().batch(100)

    def after(count):
        for _ in range(count):
            next(iter(dataset))
        while any(thread.name == "lancefeed-fetch" for thread in threading.enumerate()):
            time.sleep(0.05)
        me = psutil.Process()
        return me.num_threads(), me.num_fds(), me.memory_info().rss >> 20

    print(json.dumps([after(6), after(int(passes))]))
"""


def test_abandoned_iterators_leave_nothing_behind(write, start_worker, transport):
    worker = start_worker()
    uri = f"{worker.url}/{write(embeddings(6000))}"  # a leaked pass would hold about 6 MB
    passes = 40 if transport == "stream" else 20
    before, after = json.loads(run_with("tensorflow", MEASURE, uri, transport, passes))
    threads, files, mib = (late - early for early, late in zip(before, after, strict=True))
    assert threads < 12 and files < 5 and mib < 2.5 * passes, (before, after)
    assert worker.metric("sent_rows_total") > passes * 100
    wait_until(lambda: worker.metric("open_streams") + worker.metric("reserved_bytes") == 0)
