"""Ctrl-C while the main thread waits inside TensorFlow."""

import faulthandler
import signal
import subprocess
import threading
import time

import pytest

from support.processes import start_program, uri_of
from support.tables import embeddings


@pytest.mark.parametrize("ending", ["wait", "exit"])
def test_ctrl_c_and_exit_do_not_wait_for_the_timeout(start_worker, write, ending):
    worker = start_worker()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    uri = uri_of([worker], write(embeddings(1000)))
    trainer = start_program("tf_data/stalled", uri, ending, framework="tensorflow", **pipes)
    try:
        assert trainer.stdout.readline() == "reading\n"
        worker.kill()
        print(file=trainer.stdin, flush=True)
        if ending == "wait":
            assert any("retrying" in line for line in trainer.stderr)
            time.sleep(2)  # it uses up what it had read ahead
            trainer.send_signal(signal.SIGINT)
        errors = trainer.communicate(timeout=60)[1]
    finally:
        trainer.kill()
    assert ("KeyboardInterrupt" in errors) == (trainer.returncode != 0) == (ending == "wait")


@pytest.mark.parametrize("moment", ["check", "is_stuck"], ids=["between polls", "on deferring"])
def test_no_ctrl_c_is_missed_and_none_loses_a_step(start_worker, write, moment):
    worker = start_worker()
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    uri = uri_of([worker], write(embeddings(1000)))
    trainer = start_program("tf_data/pressing", uri, moment, framework="tensorflow", **pipes)
    patience = threading.Timer(60, trainer.kill)
    try:
        assert trainer.stdout.readline() == "reading\n"
        worker.kill()
        patience.start()
        print(file=trainer.stdin, flush=True)
        assert trainer.stdout.readline() == "stopped twice\n"
        start_worker(port=worker.port)
        assert trainer.wait(60) == 0
    finally:
        patience.cancel()
        trainer.kill()


def test_waiting_works_where_faulthandler_cannot_watch_a_signal(monkeypatch):
    from lancefeed._adapters.tensorflow import interrupt

    monkeypatch.delattr(faulthandler, "register")
    watch = interrupt.Watch()
    watch.begin(0)
    assert watch.unanswered_seconds() == 0
    watch.end(0)
