import pytest

from lancefeed._reader.uri import parse


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        ("grpc://host/name", "grpc://host:7878/name"),
        (" GRPC://Host:1//a/b/\n", "grpc://host:1/a/b"),
        ("grpc+tls://a:1, b:2,a:1/my%20data", "grpc+tls://a:1,b:2/my data"),
        ("grpc://[::1]:9/name.lance", "grpc://[::1]:9/name.lance"),
        ("S3://Bucket/Key", "s3://Bucket/Key"),
    ],
)
def test_uris_as_people_write_them(written, clean):
    assert str(parse(written)) == clean


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "empty"),
        ("host:7878/name", "write a worker as grpc://"),
        ("grpc:/host/name", "write a worker as grpc://"),
        ("grpcs://host/name", r"grpc\+tls://"),
        ("http://host:7878/name", "starts with grpc://"),
        ("grpc://host:port/name", "not host:port"),
        ("grpc://host:99999/name", "not host:port"),
        ("grpc:///name", "needs LANCEFEED_WORKERS"),
        ("grpc://a:1,grpc://b:1/name", "Several workers are written"),
        ("grpc://secret@host/name", "^(?!.*secret).*credentials"),
    ],
)
def test_mistaken_uris_are_explained(written, message):
    with pytest.raises(ValueError, match=message):
        parse(written)
