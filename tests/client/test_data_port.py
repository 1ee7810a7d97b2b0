"""The data port changes the speed, and nothing else."""

import http.client
import socket
import ssl
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import grpc
import pytest
import trustme

import lancefeed
from lancefeed_server.serving.data_port import DataPort
from lancefeed_server.settings import Settings
from lancefeed_wire import data_port
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1.lancefeed_pb2_grpc import FeedStub
from support.arrays import elements, flat, ids
from support.processes import free_port, wait_until
from support.proxy import CuttingProxy
from support.routes import warmed
from support.tables import embeddings, numbered, pinned
from support.tiers import cases

EVERY_ROW = list(range(200_000))


@pytest.mark.parametrize(("compression", "processes"), [(None, 2), ("zstd", 1)])
def test_rows_take_the_port_and_are_the_same(start_worker, write, root, compression, processes):
    worker, name = start_worker("--processes", processes), write(numbered(5000))
    feed = warmed(lancefeed.Feed(f"{worker.url}/{name}", compression=compression), worker)
    before = worker.metric("sent_bytes_total") - worker.metric("data_port_bytes_total")
    chains = [each.shuffle().batch(64).epoch(1) for each in (feed, lancefeed.Feed(root / name))]
    assert all(elements(chains[0]) == elements(chains[1]) for _ in range(3))
    wait_until(
        lambda: worker.metric("sent_bytes_total") - worker.metric("data_port_bytes_total") == before
    )


@pytest.mark.parametrize("fault", ["closed", "dropping", "starts dropping", "cut"])
def test_a_port_that_fails_leaves_the_read_to_grpc(start_worker, scaled, fault, caplog):
    worker = start_worker()
    front = CuttingProxy(worker.port, 0, 0, "127.0.0.2")
    port = CuttingProxy(worker.data_port, 320_000, 0, "127.0.0.2", worker.data_port)
    port.is_dropping = fault == "dropping"
    if fault == "closed":
        port.close()
    feed = lancefeed.Feed(f"grpc://{front.address}/{scaled}").batch(2000)
    if fault in ("closed", "dropping"):
        assert flat(ids(feed)) == EVERY_ROW and worker.metric("data_port_bytes_total") == 0
        wait_until(lambda: "rows come by gRPC" in caplog.text)
    else:
        warmed(feed, worker)
        port.is_dropping, port.cuts_left = fault == "starts dropping", 100
        assert flat(ids(feed)) == EVERY_ROW and worker.metric("data_port_bytes_total") < 100e6 / 16
    assert "retrying" not in caplog.text


def test_an_error_is_reported_as_by_grpc(start_worker, write):
    worker = start_worker()
    feed = lancefeed.Feed(f"{worker.url}/{write(numbered(9))}").select({"y": "1 / (id - 4)"})
    with pytest.raises(ValueError, match="Divide by zero"):
        list(warmed(feed, worker))


def post(worker, body, headers, context=None):
    connection = http.client.HTTPConnection("127.0.0.1", worker.data_port, timeout=30)
    if context:
        connection = http.client.HTTPSConnection("localhost", worker.data_port, context=context)
    connection.request("POST", data_port.READ_PATH, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_it_wants_the_token_and_the_secret_that_only_grpc_tells(start_worker, write):
    impatient = {"lancefeed_server.serving.data_port": {"IDLE_SECONDS": 2.0}}
    worker = start_worker(env={"LANCEFEED_TOKEN": "t"}, constants=impatient)
    idle = socket.create_connection(("127.0.0.1", worker.data_port), timeout=60)
    idle.sendall(b"POST / HTTP/1.1\r\n")
    token = {"authorization": "Bearer t"}
    with grpc.insecure_channel(worker.address) as channel:
        plan = FeedStub(channel).Plan
        query, _ = pinned(lambda r: plan(r, metadata=[*token.items()]), write(numbered(3)))
        request = pb.PlanRequest(query=query)
        told = dict(plan.with_call(request, metadata=[*token.items()])[1].trailing_metadata())
        assert data_port.SECRET_KEY not in dict(plan.future(request).trailing_metadata())
    secret = {data_port.SECRET_KEY: told[data_port.SECRET_KEY]}
    body = pb.ReadRequest(query=query, stop_step=3).SerializeToString()
    status, stream = post(worker, body, token | secret)
    assert status == 200 and b"row 2" in stream
    for headers in ({}, token, secret, token | {data_port.SECRET_KEY: "guess"}):
        assert post(worker, b"", headers)[0] == 403
    assert post(worker, b"", token | secret | {"content-length": str(1 << 30)})[0] == 413
    assert told[data_port.SECRET_KEY] not in worker.log
    while idle.recv(1000):  # the worker hangs up on a request that never ends
        pass


def test_it_has_the_same_tls_and_client_certificates(start_worker, write, tmp_path):
    authority = trustme.CA()
    ca, server, client = (tmp_path / name for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("trainer").private_key_and_cert_chain_pem.write_to_path(client)
    tls = ["--tls-cert", server, "--tls-key", server, "--tls-client-ca", ca]
    worker = start_worker(*tls)
    uri = f"grpc+tls://localhost:{worker.port}/{write(numbered(3))}"
    feed = lancefeed.Feed(uri, tls_ca=ca, tls_cert=client, tls_key=client)
    assert ids(warmed(feed, worker)) == [0, 1, 2]
    for context in (None, ssl.create_default_context(cafile=ca)):
        with pytest.raises((OSError, http.client.HTTPException)):
            post(worker, b"", {}, context)


def test_a_slow_link_is_not_taken_for_a_dead_one(start_worker, write, monkeypatch):
    monkeypatch.setattr("lancefeed._reader.data_port._GIVE_UP_AFTER_SECONDS", 1.0)
    worker = start_worker()
    front = CuttingProxy(worker.port, 0, 0, "127.0.0.2")
    port = CuttingProxy(worker.data_port, 0, 0, "127.0.0.2", worker.data_port)
    feed = warmed(lancefeed.Feed(f"grpc://{front.address}/{write(embeddings(5000))}"), worker)
    port.bytes_per_second, before = 2e6, worker.metric("sent_rows_total")
    assert ids(whole := feed.batch(5000)) == [list(range(5000))]
    assert whole.stats()["route"] == "data port"
    assert worker.metric("sent_rows_total") == before + 5000


def test_it_listens_on_each_address_that_the_name_has(monkeypatch):
    def both(*_, **__):
        return [(socket.AF_INET, 0, 0, "", (host, 0)) for host in ("127.0.0.1", "127.0.0.3")]

    settings = Settings("", "name", 0, 1, None, None, None, 1, 1, False, data_port=0)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", both)
        port = DataPort(settings, SimpleNamespace(place="0/1"), 0)
    for host in ("127.0.0.1", "127.0.0.3"):
        connection = http.client.HTTPConnection(host, port.port)
        connection.request("HEAD", "/")
        assert connection.getresponse().status == 200
    port.stop_accepting()


@cases("processes", 1, slow=[2])
def test_it_is_on_by_default_and_takes_the_next_port_or_any(start_worker, write, processes):
    name, port = write(numbered(3)), free_port()
    with ExitStack() as stack:
        with suppress(OSError):  # then it is taken already
            stack.enter_context(socket.create_server(("127.0.0.1", port + 1)))
        crowded = start_worker("--processes", processes, port=port)
        assert crowded.data_port != port + 1
        assert warmed(lancefeed.Feed(f"{crowded.url}/{name}"), crowded).stats()["fallback"] is None
    assert Settings("", "", 7878, 1, None, None, None, 1, 1, False).data_ports_beside(7878) == [
        7879,
        0,
    ]


def test_stats_say_that_it_is_out_of_reach(start_worker, write):
    worker = start_worker()
    front = CuttingProxy(worker.port, 0, 0, "127.0.0.2")
    feed = lancefeed.Feed(f"grpc://{front.address}/{write(numbered(3))}")
    wait_until(lambda: ids(feed) == [0, 1, 2] and feed.stats()["fallback"])
    assert feed.stats()["route"] == "grpc"
    assert feed.stats()["fallback"] == f"the data port 127.0.0.2:{worker.data_port} does not answer"
