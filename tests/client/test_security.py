"""Tokens and TLS."""

import pytest
import trustme

import lancefeed
from support.arrays import ids
from support.tables import numbered

TOKEN = "s3cret-t0ken"


def test_the_token_is_required_and_never_shown(start_worker, write, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    worker = start_worker("--token-file", tmp_path / "token")
    uri = f"{worker.url}/{write(numbered(3))}"
    for token, fault in [(None, "missing"), ("guess", "wrong")]:
        with pytest.raises(PermissionError, match=f"token is {fault}"):
            lancefeed.Feed(uri, token=token)
    monkeypatch.setenv("LANCEFEED_TOKEN", TOKEN + "\n")
    dataset = lancefeed.Feed(uri)
    assert ids(dataset) == [0, 1, 2]
    shown = [dataset, dataset._chain, dataset.explain(), dataset.state(0), worker.log]
    assert TOKEN not in repr(shown)


def test_tls_with_client_certificates(start_worker, write, tmp_path):
    authority = trustme.CA()
    ca, stranger, server, client = (
        tmp_path / name for name in ("ca", "stranger", "server", "client")
    )
    authority.cert_pem.write_to_path(ca)
    trustme.CA().cert_pem.write_to_path(stranger)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("trainer").private_key_and_cert_chain_pem.write_to_path(client)
    worker = start_worker("--tls-cert", server, "--tls-key", server, "--tls-client-ca", ca)
    assert worker.url.startswith("grpc+tls://")
    place = f"localhost:{worker.port}/{write(numbered(3))}"
    identity = {"tls_cert": client, "tls_key": client}
    assert ids(lancefeed.Feed(f"grpc+tls://{place}", tls_ca=ca, **identity)) == [0, 1, 2]
    for uri, options in [
        (f"grpc+tls://{place}", {"tls_ca": ca}),
        (f"grpc+tls://{place}", {"tls_ca": stranger, **identity}),
        (f"grpc+tls://{place.replace('localhost', '127.0.0.1')}", {"tls_ca": ca, **identity}),
        (f"grpc://{place}", {}),
    ]:
        with pytest.raises(ConnectionError):
            lancefeed.Feed(uri, timeout=0.2, **options)
    with pytest.raises(ValueError, match=r"grpc\+tls://"):
        lancefeed.Feed(f"grpc://{place}", tls_ca=ca)
