"""`lancefeed serve`."""

import os
import sys
import tempfile
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click

from lancefeed._cli.flags import FILE, PORT, POSITIVE, flag
from lancefeed._reader.uri import DEFAULT_PORT
from lancefeed_server import machine
from lancefeed_server.settings import (
    DEFAULT_CACHE_DIR_GIB,
    DEFAULT_TRANSFORM_SECONDS,
    Settings,
    Tls,
)
from lancefeed_wire.tokens import clean_token


@click.command()
@click.argument("root", envvar="LANCEFEED_ROOT")
@flag("--host", "The address to listen on; 0.0.0.0 is every one.", default="127.0.0.1")
@flag("--port", "The gRPC port. 0 picks a free one.", type=PORT, default=DEFAULT_PORT)
@flag("--data-port", "A faster second port for rows. The default is --port plus one.", type=PORT)
@flag("--no-data-port", "Send the rows by gRPC alone.", is_flag=True)
@flag(
    "--processes",
    "Serving processes behind the port. The default follows the cores.",
    type=POSITIVE,
)
@flag("--metrics-port", "Serve Prometheus metrics on this port, with no token.", type=PORT)
@flag(
    "--token-file",
    "Require one of this file's lines as a token. The default token is LANCEFEED_TOKEN.",
    type=FILE,
)
@flag("--access-file", "JSON that gives each team a token and its datasets.", type=FILE)
@flag("--no-auth", "Let anyone who can reach the worker read every dataset.", is_flag=True)
@flag("--tls-cert", "Turn on TLS, with this PEM certificate chain.", type=FILE)
@flag("--tls-key", "The key of that certificate.", type=FILE)
@flag("--tls-client-ca", "Require client certificates from these authorities.", type=FILE)
@flag(
    "--memory-mib",
    "Memory for the reads of each process. The default follows the machine.",
    type=POSITIVE,
)
@flag(
    "--cache-mib",
    "Memory for filter results and indexes in each process. The default follows the machine.",
    type=POSITIVE,
)
@flag(
    "--tables-mib",
    "Memory for keeping decoded rows, for all processes together. 0 keeps none. "
    "The default is what the other two leave.",
    type=click.IntRange(0),
)
@flag(
    "--announce",
    "Keep the worker's address in this folder, for trainers that open grpc:///name.",
    type=click.Path(file_okay=False, path_type=Path),
)
@flag(
    "--cache-dir",
    "Keep decoded rows in this local folder, in place of memory.",
    type=click.Path(file_okay=False, path_type=Path),
)
@flag(
    "--cache-dir-gib",
    "The size of --cache-dir, for all processes together.",
    type=click.FloatRange(0, 1e9, min_open=True),
    default=DEFAULT_CACHE_DIR_GIB,
)
@flag(
    "--transforms",
    "Import this module of registered functions. May be repeated.",
    multiple=True,
    metavar="MODULE",
)
@flag(
    "--transform-seconds",
    "End a call of a function that takes longer.",
    type=click.FloatRange(0, 1e8, min_open=True),
    default=DEFAULT_TRANSFORM_SECONDS,
)
@flag("--allow-outside-root", "Follow links, clones and blobs that leave ROOT.", is_flag=True)
def serve(
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    **flags: Any,
) -> None:
    """Serve the Lance datasets under ROOT, a folder or an object-store prefix."""
    tls = None
    if tls_cert and tls_key:
        if tls_client_ca and not tls_client_ca.read_bytes():
            raise ValueError(f"{tls_client_ca} is empty")
        tls = Tls(tls_cert, tls_key, tls_client_ca)
    elif tls_cert or tls_key or tls_client_ca:
        raise click.UsageError("TLS needs both --tls-cert and --tls-key")
    source = click.get_current_context().get_parameter_source("cache_dir_gib")
    if source != click.core.ParameterSource.DEFAULT and not flags["cache_dir"]:
        raise click.UsageError("--cache-dir-gib needs --cache-dir")
    flags["host"] = flags["host"].strip("[]")
    if flags["no_data_port"] and flags["data_port"] is not None:
        raise click.UsageError("give --data-port or --no-data-port, not both")
    token = None if flags["token_file"] else clean_token(os.environ.get("LANCEFEED_TOKEN", ""))
    if flags["cache_dir"] and flags["tables_mib"] is not None:
        raise click.UsageError("rows are kept in --cache-dir or in --tables-mib: give one of them")
    if flags["processes"] is None and not _can_have_several_processes():
        flags["processes"] = 1
    given = {each.name: flags[each.name] for each in fields(machine.Sizes)}
    sizes = machine.Sizes.of(machine.cores(), machine.Memory.now(), **given)
    settings = Settings(token=token, tls=tls, **flags | asdict(sizes))
    from lancefeed_server.serving.serve import serve as run  # here, since it loads Lance

    run(settings)


def _can_have_several_processes() -> bool:
    """Tells whether several processes can share the port.

    Only Linux deals a port's connections among them, and they need a temporary folder.
    """
    try:
        return sys.platform == "linux" and bool(tempfile.gettempdir())
    except FileNotFoundError:
        return False
