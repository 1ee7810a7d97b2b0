"""The exceptions that cross the wire, and their gRPC status codes."""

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
