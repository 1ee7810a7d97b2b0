"""No function takes a worker, another step or another job down."""

import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

import lancefeed
import support.functions  # noqa: F401 (for embedded workers)
from lancefeed._reader import data_port, pace
from lancefeed_server.functions.turns import Task, Turns
from lancefeed_server.request.admission import Budget
from lancefeed_server.request.callers import Caller, working_for
from support.arrays import elements, flat
from support.processes import PROGRAMS, WorkerProcess, run_program, uri_of, wait_until
from support.tables import numbered

FLAGS = "--transforms", "support.functions"


@pytest.fixture(scope="module")
def name(write):
    return write(numbered(400))


@pytest.fixture(scope="module")
def guarded(root):
    flags = "--transform-seconds", 2, "--memory-mib", 512
    started = WorkerProcess(root, *FLAGS, *flags, env={"LOKY_MAX_CPU_COUNT": "2"})
    yield started
    started.kill()


def by_data_port(worker, name, **options):
    feed = lancefeed.Feed(f"{worker.url}/{name}", **options)
    wait_until(lambda: list(feed.take(1)) and feed.stats()["route"] == "data port")
    return feed


def assert_only_step_4_fails(feed, message):
    iterator = iter(feed.batch(50))
    found = [next(iterator)["id"].tolist() for _ in range(4)]
    with pytest.raises(ValueError, match=message):
        next(iterator)
    found += [batch["id"].tolist() for batch in iterator]
    assert flat(found) == [*range(200), *range(250, 400)]


@pytest.mark.parametrize(
    ("function", "fault", "message"),
    [
        ("deadly", "segfault", r"crashed its process \(Segmentation fault\) .in _rowid 203 "),
        ("deadly_threads", "segfault", "crashed its process .* _rowid 203 "),
        ("deadly", "exit", "ended its process with exit code 3 .in _rowid 203 "),
        ("deadly", "panic", "failed: Panic: 'index out of bounds', at functions.py.* _rowid 203 "),
        ("deadly", "sleep", r"was ended after 2 s .* _rowid (20[0-2], )*203"),
        ("deadly", "spin", "was ended after 2 s"),
    ],
)
def test_a_deadly_row_fails_only_its_step(guarded, name, function, fault, message):
    before = guarded.metric("errors_total", method="Read")
    feed = by_data_port(guarded, name).transform(function, fault=fault, at=203)
    assert_only_step_4_fails(feed, f"transform '{function}' {message}")
    assert guarded.metric("errors_total", method="Read") == before + 1  # not again by gRPC
    assert guarded.process.poll() is None


def test_a_panic_in_an_embedded_worker_fails_only_its_step(root, name):
    feed = lancefeed.Feed(root / name).transform("deadly", fault="panic", at=203)
    assert_only_step_4_fails(feed, "Panic.*_rowid 203 ")


def test_a_row_that_crashes_the_trial_is_left_to_its_step(guarded, name):
    feed = lancefeed.Feed(f"{guarded.url}/{name}").transform("deadly", fault="exit", at=53)
    assert elements(feed.take(1))[0]["id"] == 0


def test_others_go_on_while_a_job_hangs_and_the_metrics_name_it(start_worker, write, name):
    worker = start_worker(*FLAGS, env={"LOKY_MAX_CPU_COUNT": "1"})
    stuck = lancefeed.Feed(f"{worker.url}/{name}", job="stuck\\'")
    stuck = stuck.transform("deadly", fault="spin", at=0).batch(50)._arrays.reading.reader(0)

    def names_it():
        stuck.wait(0, 1, 0.2)
        running = worker.metric("function_seconds_total", function="deadly", job="stuck\\'")
        waiting = worker.metric("read_seconds_total", cause="transforms", job="stuck\\'")
        return running >= 1 and waiting > 0.5

    wait_until(names_it)
    other = lancefeed.Feed(f"{worker.url}/{name}").transform("letters").batch(400)
    assert len(elements(other)[0]["letters"]) == 400
    family = psutil.Process(worker.process.pid).children(recursive=True)
    stuck.close()
    wait_until(lambda: not all(each.is_running() for each in family))  # the one that spins
    worker.kill()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))


@pytest.mark.parametrize("route", ["data port", "grpc"])
def test_a_slow_row_is_done_once_and_named_while_it_runs(
    route, guarded, start_worker, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(data_port, "_GIVE_UP_AFTER_SECONDS", 1.0)
    if route == "grpc":
        feed = lancefeed.Feed(f"{start_worker(*FLAGS, '--no-data-port').url}/{name}")
    else:
        feed = by_data_port(guarded, name)
    slow = feed.transform("waits", seconds=1.8, only=1, log=str(tmp_path / "log")).batch(400)
    reader = slow._arrays.reading.reader(0)
    while slow.stats()["waited"]["transforms"] < 0.6:
        assert reader.wait(0, 1, 0.1) == 0
    reader.read(0)
    assert (tmp_path / "log").read_text().split().count("1") == 1
    assert slow.stats()["route"] == route


def test_an_embedded_worker_never_blames_the_network(root, name):
    slow = lancefeed.Feed(root / name).transform("waits", seconds=1, only=1).batch(400)
    reader = slow._arrays.reading.reader(0)
    while slow.stats()["waited"]["transforms"] < 0.3:
        assert reader.wait(0, 1, 0.1) == 0
    assert slow.stats()["waited"]["network"] == 0


def test_work_ahead_is_bounded_in_time(worker, write, tmp_path):
    log, uri = tmp_path / "log", f"{worker.url}/{write(numbered(200_000).select(['id']))}"
    feed = lancefeed.Feed(uri).transform("waits", seconds=0.002, log=str(log))
    batches = iter(feed.shuffle().batch(32))
    next(batches)
    assert len(log.read_text().split()) < 600
    for _ in range(9):
        next(batches)
    wait_until(lambda: not worker.metric("open_streams"))
    assert 320 < len(log.read_text().split()) < 3000


def test_a_process_that_leaks_is_replaced(guarded, name):
    feed = lancefeed.Feed(f"{guarded.url}/{name}").transform("leaky")
    held = [elements(feed.skip(row).take(1))[0]["held"] for row in range(16)]
    # Growth counts from the first call, which may be the trial. Seven more pass the 256 MiB.
    served = Counter(count - row for row, count in enumerate(held))  # by each process in turn
    assert max(held) > 5 and max(served.values()) <= 8
    assert "replacing a process of transform 'leaky'" in guarded.log


def test_threads_are_the_calls_at_once_in_a_process(worker, name):
    feed = lancefeed.Feed(f"{worker.url}/{name}").transform("side_by_side").batch(100)
    assert max(flat(batch["together"] for batch in elements(feed))) == 3


def test_a_slow_worker_is_left_out(start_worker, worker, write):
    slow = start_worker(*FLAGS, env={"WORKER_SLOWNESS": "20"})
    name = write(numbered(120))
    feed = lancefeed.Feed(uri_of([worker, slow], name)).transform("waits", seconds=0.0003)
    for _ in range(40):
        assert elements(feed.batch(120))[0]["id"] == list(range(120))
    assert 0 < feed.stats()["workers"][slow.address]["rows"] <= 6 * 120


def test_jobs_take_equal_turns():
    turns, order, gate = Turns(1), [], threading.Event()

    def submit(job, count):
        def work(slot):
            gate.wait()
            time.sleep(0.01)
            order.append(job)

        return [turns.submit(Task(work, "", None, caller=Caller(job=job))) for _ in range(count)]

    tasks = [task for job in "abcdef" for task in submit(job, 30 if job == "a" else 3)]
    gate.set()
    for task in tasks:
        task.result()
    assert len(order) == 45 and set(order[35:]) == {"a"}


def test_slow_reads_of_one_job_leave_memory_for_others():
    budget, leases = Budget(100), []

    def ask():
        with working_for(Caller(job="slow")):
            leases.append(budget.reserve(20, is_slow=True))

    for _ in range(5):
        threading.Thread(target=ask, daemon=True).start()
    wait_until(lambda: len(leases) == 3 and budget.waiting == 2)
    with budget.reserve(40):
        assert (budget.used_bytes, len(leases), budget.waiting) == (100, 3, 2)
    for done in range(2):  # each that ends lets one more in
        leases[done].resize(0)
        wait_until(lambda done=done: len(leases) == 4 + done)
        assert (budget.used_bytes, budget.waiting) == (60, 1 - done)


def test_an_embedded_worker_leaves_opencv_alone_and_runs_functions_from_main(root, name):
    assert run_program("client/function_in_main", root / name).split() == ["400", "3"]


def test_a_replaced_process_leaves_no_child_and_runs_the_code_that_it_had(
    start_worker, name, tmp_path
):
    def write_modules(value):
        text = (PROGRAMS / "client/edited.py").read_text()
        (tmp_path / "edited.py").write_text(text.replace("OWN = 1", f"OWN = {value}"))
        (tmp_path / "edited_helper.py").write_text(f"VALUE = {value}")

    write_modules(1)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "LOKY_MAX_CPU_COUNT": "1"}
    worker = start_worker("--transforms", "edited", "--transform-seconds", 1.5, env=env)
    write_modules(22)
    feed = lancefeed.Feed(f"{worker.url}/{name}").transform("made", file=str(tmp_path / "children"))
    with pytest.raises(ValueError, match="was ended after"):
        list(feed.skip(203).take(1))
    children = list(map(int, (tmp_path / "children").read_text().split()))

    def is_alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: children and not any(map(is_alive, children)))
    assert {int(row["made"]) for row in feed.take(5)} == {11}


def test_a_worker_that_lags_is_left_once_in_the_middle_of_a_step(
    guarded, worker, name, monkeypatch
):
    monkeypatch.setattr(pace.Pace, "watcher", lambda *_: lambda rows: True)
    feed = lancefeed.Feed(uri_of([worker, guarded], name)).transform("waits", seconds=0.002)
    assert elements(feed.batch(400))[0]["id"] == list(range(400))
    fewer, more = sorted(each["rows"] for each in feed.stats()["workers"].values())
    assert 0 < fewer <= 200 <= more
