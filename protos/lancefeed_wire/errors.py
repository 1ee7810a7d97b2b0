"""The exceptions that cross the wire, and their gRPC status codes."""

import re

from grpc import StatusCode

from lancefeed_wire import protocol


class BusyError(ConnectionError):
    """The worker is alive but at capacity."""


class TokenError(PermissionError):
    """The token is missing or wrong."""


# Subclasses come first: the first match wins.
_CODES: dict[type[Exception], StatusCode] = {
    BusyError: StatusCode.RESOURCE_EXHAUSTED,
    ConnectionError: StatusCode.UNAVAILABLE,
    TokenError: StatusCode.UNAUTHENTICATED,
    PermissionError: StatusCode.PERMISSION_DENIED,
    FileNotFoundError: StatusCode.NOT_FOUND,
    OSError: StatusCode.DATA_LOSS,
    ValueError: StatusCode.INVALID_ARGUMENT,
}
# A worker never sends these on purpose: it has a bug, or something else is at its address.
_FAULT_CODES = [StatusCode.INTERNAL, StatusCode.UNIMPLEMENTED]
FINAL_CODES = [
    *(code for kind, code in _CODES.items() if not issubclass(kind, ConnectionError)),
    *_FAULT_CODES,
]
# How gRPC itself words an INTERNAL for a stream that was cut, as by a proxy whose worker died.
BROKEN_LINK = "RST_STREAM|GOAWAY|Stream removed|Socket closed|TLS|SSL"
# Under any code: a proxy or a size limit has turned the message down, and would again.
REFUSED_ON_THE_WAY = "http2 header with status: 4(0[05-7]|1[0-9]|2[1-6]|31)|message larger than max"


def status_of(error: BaseException) -> StatusCode:
    return next(
        (code for kind, code in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL
    )


def error_of(code: StatusCode, message: str) -> Exception:
    """Returns the exception for a status. Only a `ConnectionError` is worth retrying."""
    message = message.replace(protocol.FIRST_REFUSAL, protocol.mismatch())
    is_ours = code in _CODES.values() and code != StatusCode.RESOURCE_EXHAUSTED
    if not is_ours and re.search(REFUSED_ON_THE_WAY, message):
        return RuntimeError(f"a proxy or a size limit on the way refused the call: {message}")
    if code in _FAULT_CODES and not re.search(BROKEN_LINK, message):
        hint = ". Is that address a lancefeed worker?" if code == StatusCode.UNIMPLEMENTED else ""
        return RuntimeError(f"{code.name}: {message}{hint}")
    return next((kind for kind, known in _CODES.items() if known == code), ConnectionError)(message)


def error_named(code: str, message: str) -> Exception:
    return error_of(getattr(StatusCode, code, StatusCode.UNKNOWN), message)
