"""The data port: `Read`'s stream over HTTP/1.1, as docs/reference/protocol.md specifies it."""

import hashlib
import struct

READ_PATH = "/lancefeed.v1.Feed/Read"
# In the trailing metadata of gRPC's replies. The secret is also a header of each request.
PORT_KEY = "lancefeed-data-port"
SECRET_KEY = "lancefeed-data-secret"
# Which of how many processes has a connection, as "0/4". It is a header of the port's answers too.
PROCESS_KEY = "lancefeed-process"
PROOF_HEADER = "lancefeed-proof"
# Before each record batch message: its size, and where its body starts. A frame with a start of 0
# is a report instead: the JSON of `lancefeed-seconds` so far, and the error if the read has failed.
FRAME = struct.Struct("<QQ")


def proof(secret: str) -> str:
    """Shows that a port is the worker's, before a client sends it a token."""
    return hashlib.sha256(secret.encode()).hexdigest()
