import os
import signal
from subprocess import PIPE

import grpc
import psutil
import pytest
from click.testing import CliRunner
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import lancefeed
from lancefeed._cli import main
from lancefeed_server.serving.serve import is_open_to_anyone
from lancefeed_server.settings import Settings
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1.lancefeed_pb2_grpc import FeedStub
from support.forks import Child
from support.processes import wait_until
from support.tables import numbered, pinned


def read_on_a_new_connection(worker, name):
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(worker.address, options) as channel:
        query, plan = pinned(FeedStub(channel).Plan, name, "id >= 0\n")
        return len(list(FeedStub(channel).Read(pb.ReadRequest(query=query, stop_step=plan.rows))))


def test_it_listens_on_loopback_and_counts_and_logs_its_work(start_worker, write, root):
    worker, name = start_worker(), write(numbered(10))
    assert worker.banner == f"serving {root} on grpc://127.0.0.1:{worker.port}"
    read_on_a_new_connection(worker, name)
    with pytest.raises(grpc.RpcError):
        read_on_a_new_connection(worker, "absent\nforged line")
    assert worker.metric("sent_rows_total") == 10
    assert worker.metric("errors_total", method="Plan", code="INVALID_ARGUMENT") == 1
    assert worker.metric("call_seconds_count", method="Read") == 1
    assert worker.metric("filter_evaluations_total") == 1
    for positive in ("sent_bytes_total", "storage_requests_total", "cache_bytes"):
        wait_until(lambda name=positive: worker.metric(name) > 0)
    release, sizes, _metrics, _data_port, plan, failure = worker.log.splitlines()
    assert f"lancefeed {lancefeed.__version__}" in release and "--processes 1 --memory" in sizes
    assert worker.metric("build_info", version=lancefeed.__version__) == 1
    assert f"plan dataset='{name}'" in plan and "Plan failed" in failure


def test_sigterm_turns_health_off_then_lets_reads_finish(start_worker, large):
    worker = start_worker()
    with grpc.insecure_channel(worker.address) as channel:
        query, _ = pinned(FeedStub(channel).Plan, large)
        read = FeedStub(channel).Read(pb.ReadRequest(query=query, stop_step=100_000))
        size = len(next(read).data)
        health = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(health).status == HealthCheckResponse.SERVING
        worker.signal(signal.SIGTERM)
        assert next(health).status == HealthCheckResponse.NOT_SERVING
        health.cancel()
        wait_until(lambda: not is_listening(worker))
        assert size + sum(len(response.data) for response in read) > 100_000 * 1032
    assert worker.process.wait() == 0


def is_listening(worker):
    sockets = psutil.Process(worker.process.pid).net_connections()
    return any(s.status == psutil.CONN_LISTEN and s.laddr.port == worker.port for s in sockets)


def test_processes_share_a_port_and_metrics_and_are_replaced(start_worker, write):
    worker, name = start_worker(env={"LANCEFEED_PROCESSES": "2"}), write(numbered(10))

    def listening():
        return [
            child
            for child in psutil.Process(worker.process.pid).children()
            if any(s.status == psutil.CONN_LISTEN for s in child.net_connections())
        ]

    for _ in range(24):
        read_on_a_new_connection(worker, name)
    assert worker.metric("filter_evaluations_total") == 2  # one in each process
    first, second = listening()
    first.kill()
    wait_until(lambda: "replacing process" in worker.log)
    wait_until(lambda: len(listening()) == 2)
    assert second in listening()
    read_on_a_new_connection(worker, name)
    assert worker.metric("sent_rows_total") == 250
    children = listening()
    worker.signal(signal.SIGTERM)
    assert worker.process.wait() == 0 and not any(child.is_running() for child in children)


@pytest.mark.parametrize(
    ("host", "token", "is_open"),
    [
        ("0.0.0.0", None, True),
        ("::", None, True),
        ("0.0.0.0", "t", False),
        ("localhost", None, False),
    ],
)
def test_which_workers_are_open_to_anyone(host, token, is_open):
    settings = Settings("/data", host, 7878, 1, None, token, None, 1, 1, False)
    assert is_open_to_anyone(settings) == is_open


def test_an_open_worker_starts_only_if_that_is_meant(root, monkeypatch):
    started = []
    monkeypatch.setattr(
        "lancefeed_server.serving.process.run", lambda *given: started.append(given)
    )
    monkeypatch.setattr("lancefeed_server.serving.process.stop_signal", lambda: None)
    monkeypatch.setattr("lancefeed_server.serving.process.configure_logging", lambda: None)
    command = ["serve", str(root), "--host", "0.0.0.0"]  # nothing listens, since `run` is replaced
    refused = CliRunner().invoke(main, command)
    assert refused.exit_code == 1 and "--no-auth" in refused.output and not started
    assert CliRunner().invoke(main, [*command, "--no-auth"]).exit_code == 0 and started


def test_an_http_store_names_its_remedy(store):
    options = store.options | {"aws_allow_http": "false"}
    with pytest.raises(ValueError, match="AWS_ALLOW_HTTP=true"):
        lancefeed.Feed("s3://bucket/sets/déjà/rows", storage_options=options)
    env = os.environ | store.env | {"AWS_ALLOW_HTTP": "false"}
    child = Child("-m", "lancefeed", "serve", "s3://bucket/sets", "--port", 0, env=env, stderr=PIPE)
    assert "AWS_ALLOW_HTTP=true" in child.communicate(60)[1] and child.returncode == 1
