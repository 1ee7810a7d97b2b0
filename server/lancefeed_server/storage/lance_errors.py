"""Lance's failures as our exceptions.

Lance's exception types do not tell a bad request from a storage fault, so its text decides. That
text holds server paths, so only what it says of a request reaches a client. The rest stays in
`__cause__`, for the log. The text may quote a cell, which must decide nothing.
"""

import re
from collections.abc import Iterator, Sequence

from lancefeed_core.contexts import contextmanager
from lancefeed_core.messages import unknown
from lancefeed_server.request.cancellation import Cancelled

_STORE_FAULT = re.compile(r"Generic (S3|GCS|MicrosoftAzure|HTTP) error|Error performing [A-Z]")
_PASSING = re.compile(
    r"Generic (RateLimited|Unexpected|IoError) error|\((temporary|persistent)\)|Too many open files"
)
_DAMAGED = re.compile(
    r"(?i)corrupt|magic|not a (valid )?lance|decod|decompress|panic|too small|out of bounds"
    r"|unsupported|not supported|invalid (range|file|data|metadata)|minor version|fill whole buffer"
)
_REFUSED = re.compile(
    r"Permission ?[dD]enied|lacked (the necessary|valid)|40[13] (Forbidden|Unauth)"
)
_MISSING = re.compile(
    r"Not found: |NotFound \(|was not found|at location .* not found|(Ref|Version) not found"
)
_BAD_REQUEST = re.compile(
    r"Invalid user input|Schema error|Error during planning|Cast error|Divide by zero"
    r"|Arithmetic overflow|Invalid argument error|Compute error|Execution error: |regex"
    r"|does not support logical expression|Parser error|This feature is not implemented"
)
# Lance's own words end with the first of these, or with the first quotation after the others.
_BEFORE_USERS_TEXT = re.compile(
    r"Cast error|Parser error|Compute error|Divide by zero|Arithmetic overflow|regex parse error"
    r"|((?<!Query )Execution error: |Invalid user input|Invalid argument error|not implemented)"
    r"[^'\"`\n]*"
)
_UNKNOWN_COLUMN = re.compile(r"No field named \"?(.*?)\"?\.(?: |\n|,|$)")
_SYNTAX_ERROR = re.compile(r"sql parser error: (.*)")
_RUST_LOCATION = re.compile(r",? (?:location: )?(?:Location \{.*?\}|\S+\.rs:\d+(?::\d+)?)")
_PREFIXES = re.compile(
    r"(Invalid user input|LanceError\(\w+\)|External error|Query Execution error|Arrow error): "
)


@contextmanager
def reading(subject: str) -> Iterator[None]:
    """Translates Lance's errors in calls that touch storage.

    `subject` names the dataset as the client knows it.
    """
    try:
        yield
    except BaseException as error:
        if not _is_from_lance(error):
            raise
        raise _storage_error(
            subject, f"{error} ({type(error).__name__})" if _is_panic(error) else str(error)
        ) from error


@contextmanager
def planning(subject: str, columns: Sequence[str]) -> Iterator[None]:
    """Translates Lance's errors in calls that only compile `subject`, a piece of the client's
    SQL."""
    try:
        yield
    except BaseException as error:
        if not _is_from_lance(error):
            raise
        text = str(error)
        own = "" if text.startswith("Invalid user input") else _own_words(text)
        if _STORE_FAULT.search(own) or _PASSING.search(own):
            raise _storage_error(subject, text) from error
        column = _UNKNOWN_COLUMN.search(text)
        reason = unknown("column", column[1], columns) if column else plain_text(text)
        raise ValueError(f"{subject}: {reason}") from None


def _is_from_lance(error: BaseException) -> bool:
    return (isinstance(error, Exception) and not isinstance(error, Cancelled)) or _is_panic(error)


def _is_panic(error: BaseException) -> bool:
    """Tells whether the error is a panic in Lance.

    A Rust panic arrives as a BaseException of a class that cannot be imported.
    """
    return type(error).__name__ == "PanicException"


def _own_words(message: str) -> str:
    found = _BEFORE_USERS_TEXT.search(message)
    if not found or "LanceError(IO)" in message[: found.start()]:
        return message
    return message[: found.end()]


def _storage_error(subject: str, message: str) -> Exception:
    text = _own_words(message)
    if _MISSING.search(text):
        return FileNotFoundError(
            f"{subject}: a file is missing. The version was cleaned up, or the dataset was "
            "moved or written anew"
        )
    if _STORE_FAULT.search(text) and "builder error" in text:
        return ValueError(
            f"{subject}: the store's address was refused. For an http:// endpoint, set "
            "AWS_ALLOW_HTTP=true where the table is read"
        )
    if _REFUSED.search(text):
        return PermissionError(f"{subject}: storage refused the worker access")
    if _STORE_FAULT.search(text) or _PASSING.search(text):
        return ConnectionError(f"{subject}: a request to storage failed")
    if _BAD_REQUEST.search(text) and "LanceError(IO)" not in text and "corrupt" not in text:
        return ValueError(f"{subject}: {_advice(text) or _tidied(message)}")
    if _DAMAGED.search(text):
        return OSError(f"{subject}: the stored data cannot be read")
    return ConnectionError(f"{subject}: storage failed in a way that may pass")


def plain_text(text: str) -> str:
    return _advice(text) or _tidied(text)


def _advice(text: str) -> str | None:
    if re.search(r"logical expression (Aggregate|Window)Function", text):
        return (
            "an expression sees one row at a time, so count(), sum() and their kind do not work. "
            "`num_rows` counts the rows"
        )
    if re.search(r"arithmetic (expression|operation).*Boolean", text):
        return "a bool is not a number here: write CAST(name AS INT)"
    if "Invalid function 'if'" in text:
        return "there is no if(): write CASE WHEN condition THEN a ELSE b END"
    if unsupported := re.search(r"does not support logical expression (\w+)", text):
        return f"Lance does not support this kind of expression ({unsupported[1]})"
    return None


def _tidied(text: str) -> str:
    if syntax := _SYNTAX_ERROR.search(text[-1000:]):  # it follows a copy of the whole expression
        return _RUST_LOCATION.sub("", syntax[1]).removesuffix(")")[:400]
    first_line = _RUST_LOCATION.sub("", text[:2000]).split("\n")[0]
    return _PREFIXES.sub("", first_line)[:400]
