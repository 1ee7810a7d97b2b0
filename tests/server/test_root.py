"""Nothing outside the root is served unless the operator allows it."""

import lance
import pyarrow as pa
import pytest

from lancefeed_server.delivery.worker import Worker
from lancefeed_server.storage.root import Root
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from support.tables import numbered, read_ids, read_rows, select


@pytest.fixture
def place(tmp_path):
    inside, outside = tmp_path / "root", tmp_path / "root-private"
    secret = lance.write_dataset(numbered(3), outside / "secret")
    lance.write_dataset(numbered(3), inside / "public").shallow_clone(
        str(inside / "inner-clone"), 1
    )
    (inside / "inner-link").symlink_to(inside / "public")
    secret.shallow_clone(str(inside / "clone"), 1)
    (inside / "link").symlink_to(outside / "secret")
    (inside / "folder").symlink_to(outside)
    for part in ("data", "_versions"):
        (inside / "file-links" / part).mkdir(parents=True)
        for file in (outside / "secret" / part).iterdir():
            (inside / "file-links" / part / file.name).symlink_to(file)
    (outside / "file").write_bytes(b"private")
    column = lance.blob_array([(outside / "file").as_uri()])
    table = pa.table(
        [[0], column], schema=pa.schema([("id", pa.int64()), lance.blob_field("blob")])
    )
    lance.write_dataset(
        table, inside / "blobs", data_storage_version="2.2", allow_external_blob_outside_bases=True
    )
    return str(inside)


@pytest.mark.parametrize("name", ["clone", "link", "folder/secret", "file-links", "blobs"])
def test_what_leads_outside_needs_the_operators_leave(place, name):
    with pytest.raises(PermissionError, match="--allow-outside-root") as caught:
        read_ids(Worker(Root(place)), name)
    assert "private" not in str(caught.value)
    assert read_ids(Worker(Root(place, allow_outside=True)), name)[0] == 0


def test_an_external_blob_cannot_be_reached_through_an_expression(place):
    worker = Worker(Root(place))
    with pytest.raises(PermissionError):
        read_rows(worker, "blobs", select(alias="(BLOB)"))
    assert read_ids(worker, "blobs", select("id")) == [0]


@pytest.mark.parametrize(
    "name",
    [
        "../root-private/secret",
        "public/../../root-private/secret",
        "%2e%2e/root-private/secret",
        "..\\root-private",
        "a\0b",
        "",
        "{outside}",
        "file://{outside}",
    ],
)
def test_names_cannot_climb_out(place, name):
    with pytest.raises((PermissionError, FileNotFoundError, ValueError)):
        read_ids(
            Worker(Root(place, allow_outside=True)), name.format(outside=f"{place}-private/secret")
        )


def test_links_and_clones_inside_the_root_are_served_and_the_rest_is_not_listed(place):
    worker = Worker(Root(place))
    assert read_ids(worker, "inner-link") == read_ids(worker, "inner-clone") == [0, 1, 2]
    listed = {entry.name: entry.rows for entry in worker.list(pb.ListRequest()).datasets}
    assert listed == {
        "blobs": 1,
        "clone": 0,
        "file-links": 0,
        "inner-clone": 3,
        "inner-link": 3,
        "public": 3,
    }
