"""The exceptions that cross the wire, and their gRPC status codes."""

import difflib
from collections.abc import Iterable

from grpc import StatusCode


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
FINAL_CODES = [code for kind, code in _CODES.items() if not issubclass(kind, ConnectionError)]


def status_of(error: BaseException) -> StatusCode:
    return next(
        (code for kind, code in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL
    )


def error_of(code: StatusCode, message: str) -> Exception:
    """Codes that a worker never sends on purpose come from a broken link, so they are retried."""
    return next((kind for kind, known in _CODES.items() if known == code), ConnectionError)(message)


def quoted(text: str) -> str:
    """Users' text for a message or a log line: escaped, on one line, and short."""
    return repr(text if len(text) <= 200 else text[:200] + "...")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Says that `name` is not among `known`, and what might have been meant."""
    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    near = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1)
    message = f"there is no {what} {quoted(name)}"
    if near:
        return f"{message}: did you mean {quoted(by_folded[near[0]])}?"
    if names:
        more = ", ..." if len(names) > 12 else ""
        return f"{message}; there are {', '.join(map(quoted, names[:12]))}{more}"
    return message
