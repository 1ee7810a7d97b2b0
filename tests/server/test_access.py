"""A team's token shows nothing of other teams' datasets, by any route."""

import json
import struct
from dataclasses import replace

import grpc
import lance
import pyarrow as pa
import pytest

import lancefeed
from lancefeed._reader.connection import connect
from lancefeed._reader.fleet import Fleet
from lancefeed._reader.read_ahead import Reader
from lancefeed_server.request.callers import Caller
from lancefeed_server.serving import metrics
from lancefeed_server.serving.access import Access
from lancefeed_server.settings import Settings
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import tensorflow_rpc_pb2 as rpc
from support.processes import WorkerProcess, wait_until
from support.tables import numbered

TEAMS = {
    "eyes": {"token": "e", "datasets": ["vision/*", "twin", "lake/open"]},
    "ears": {"token": "s", "datasets": ["speech/*"]},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("teams")
    for name in ("vision/cats.lance", "speech/calls", "twin", "twin.lance", "vision2"):
        lance.write_dataset(numbered(3), root / name)
    lance.dataset(root / "vision/cats.lance").create_branch("new")
    calls = lance.dataset(root / "speech/calls")
    calls.create_branch("new")
    calls.shallow_clone(root / "vision/clone", 1)
    (root / "vision/link").symlink_to(root / "speech/calls")
    lance.write_dataset(numbered(3), root / "vision/inner")
    (root / "vision/inner/more").symlink_to(root / "speech/calls/data")
    tables = {"open": "a1_open", "closed": "b2_closed"}
    rows = [{"object_id": k, "object_type": "table", "location": v} for k, v in tables.items()]
    lance.write_dataset(pa.Table.from_pylist(rows), root / "lake/__manifest")
    for folder in tables.values():
        lance.write_dataset(numbered(3), root / "lake" / folder)
    file = tmp_path_factory.mktemp("config") / "access.json"
    file.write_text(json.dumps(TEAMS))
    worker = WorkerProcess(root, "--access-file", file)
    worker.file = file
    yield worker
    worker.kill()


def opened(worker, name, token="e", **options):
    return lancefeed.Feed(f"{worker.url}/{name}", token=token, **options)


@pytest.mark.parametrize(
    "name", ["vision/cats", "vision/cats.lance", "vision/cats/tree/new", "twin", "lake/open"]
)
def test_a_token_opens_its_own(shared, name):
    assert len(list(opened(shared, name))) == 3


def test_other_names_get_one_answer_whether_they_exist_or_not(shared):
    for name in [
        *("speech/calls", "speech/absent", "speech/calls.lance", "speech/calls/tree/new"),
        *("vision2", "lake/closed", "lake/b2_closed", "lake/__manifest", "Vision/cats"),
    ]:
        with pytest.raises(PermissionError, match=f"the token does not open '{name}': it opens"):
            opened(shared, name)
    with pytest.raises(PermissionError, match="outside"):
        opened(shared, "vision/../speech/calls")


@pytest.mark.parametrize("name", ["vision/link", "vision/clone", "vision/inner", "twin.lance"])
def test_no_name_of_its_own_leads_to_anothers_files(shared, name):
    with pytest.raises(PermissionError, match="refers to a dataset that the token") as refusal:
        opened(shared, name)
    assert not any(word in str(refusal.value) for word in ("speech", "closed", "vision2"))


def test_a_join_opens_only_what_the_first_tables_token_does(shared):
    own, theirs = opened(shared, "twin", columns="id"), opened(shared, "speech/calls", "s")
    assert len(own.join(f"{shared.url}/vision/cats", "id").head()) == 3
    with pytest.raises(PermissionError, match="does not open 'speech/calls'"):
        own.join(theirs, "id")


def test_lists_and_hints_hold_only_its_own(shared):
    def listed(folder):
        found = connect(f"{shared.url}/{folder}", "e").list().datasets
        return {each.name: each.rows for each in found}

    broken = dict.fromkeys(["vision/clone", "vision/inner", "vision/link"], 0)
    assert listed("") == {"lake/open": 3, "twin": 3, "vision/cats": 3} | broken
    assert listed("speech") == listed("absent") == {}
    with pytest.raises(FileNotFoundError, match="did you mean 'vision/cats'"):
        opened(shared, "vision/cat")


def test_a_query_that_another_team_pinned_is_refused_by_every_route(shared):
    wait_until(lambda: list(own := opened(shared, "twin")) and own.stats()["route"] == "data port")
    theirs = opened(shared, "speech/calls", "s")
    (source,) = theirs._arrays.reading.sources
    assert len(list(theirs)) == 3
    ours = replace(source, connection=connect(f"{shared.url}/speech/calls", "e"))
    with pytest.raises(PermissionError, match="the token does not open"):
        Reader(ours, 0).read(0)

    def fetch(token):
        request = pb.FetchRequest(query=source.query, token=token).SerializeToString()
        arguments = [
            {"string_val": [each]} for each in (request, struct.pack("<5q", 0, 0, 1, 0, 0))
        ]
        call = rpc.CallRequest(method="lancefeed.v1.fetch", arguments=arguments)
        with grpc.insecure_channel(shared.address) as channel:
            return channel.unary_unary("/tensorflow.rpc.RpcService/Call")(call.SerializeToString())

    assert fetch("s")
    with pytest.raises(grpc.RpcError, match="the token does not open"):
        fetch("e")


def test_the_file_is_read_again_and_a_bad_one_changes_nothing(shared):
    shared.file.write_text(json.dumps(TEAMS | {"new": {"token": "n", "datasets": ["*"]}}))
    wait_until(lambda: "again" in shared.log)
    feed = opened(shared, "vision2", "n", job='a"b')
    shared.file.write_text("{")
    wait_until(lambda: "is refused: Expecting" in shared.log)
    assert len(list(feed)) == shared.metric("sent_rows_total", team="new", job='a"b') == 3
    assert """team='new' job='a"b'""" in shared.log
    shared.file.write_text(json.dumps(TEAMS))
    wait_until(lambda: shared.log.count("again") == 2)
    with pytest.raises(PermissionError, match="token is wrong"):
        list(feed)


@pytest.mark.parametrize("flag", ["--access-file", "--token-file"])
def test_a_token_is_replaced_under_a_running_job(start_worker, write, tmp_path, monkeypatch, flag):
    def accept(*tokens):
        teams = {"team": {"token": tokens, "datasets": ["*"]}}
        text = json.dumps(teams) if flag == "--access-file" else "\r\n".join(tokens)
        draft.write_text(text)
        draft.replace(workers_file)

    workers_file, own_file, draft = (tmp_path / name for name in ("workers", "own", "draft"))
    accept("old")
    own_file.write_text("old\n")
    monkeypatch.setenv("LANCEFEED_TOKEN_FILE", str(own_file))
    worker = start_worker(flag, workers_file, env={"LANCEFEED_TOKEN_FILE": ""})
    feed = lancefeed.Feed(uri := f"{worker.url}/{write(numbered(3))}")
    wait_until(lambda: list(feed) and feed.stats()["route"] == "data port")
    accept("old", "new")
    assert len(list(feed)) == len(list(lancefeed.Feed(uri, token="new"))) == 3
    call = Fleet.call

    def call_with_token_that_goes(fleet, attempt, *rest):
        """The last two steps come between reading the token and the worker's check of it."""
        monkeypatch.setattr(Fleet, "call", call)
        own_file.write_text("new\n")
        accept("new")
        wait_until(lambda: worker.log.count("again") == 2)
        return lancefeed.Feed(uri, token="old")

    monkeypatch.setattr(Fleet, "call", call_with_token_that_goes)
    assert len(list(feed)) == 3 and feed.stats()["route"] == "data port"
    with pytest.raises(PermissionError, match="token is wrong"):
        lancefeed.Feed(uri, token="old")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("[]", "must look like"),
        ('{"a": {"token": "x"}}', "must have just"),
        ('{"a": {"token": " ", "datasets": []}}', "not empty"),
        ('{"a": {"token": ["x", 1], "datasets": []}}', "or a list"),
        ('{"a": {"token": "x", "datasets": "v/*"}}', "list of patterns"),
        ('{"a": {"token": "admin", "datasets": []}}', "already in use"),
        ('{"a": {}, "a": {}}', "'a' stands in it twice"),
    ],
)
def test_a_bad_file_is_refused_with_its_reason(tmp_path, text, reason):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ValueError, match=reason):
        Access(
            Settings("", "", 0, 1, None, "admin", None, 1, 1, False, access_file=tmp_path / "file")
        )


def test_only_so_many_jobs_have_labels_at_a_time(monkeypatch):
    def jobs():
        return {each.labels["job"] for each in metrics.SENT_ROWS.collect()[0].samples}

    for number in range(500):
        metrics.of_job(metrics.SENT_ROWS, Caller("team", str(number)), "rows").inc()
    assert len(jobs()) == metrics.MAX_JOBS + 1 and "(other)" in jobs()
    monkeypatch.setattr(metrics, "JOB_IDLE_SECONDS", -1)
    metrics.forget_idle_jobs()
    assert not jobs()
