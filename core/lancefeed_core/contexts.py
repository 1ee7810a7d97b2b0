"""`contextmanager`, without the reference cycle that it makes on Python 3.10.

There, an exception that passes through it keeps every frame of its traceback until the next
collection. Closing a generator is such an exception, and our generators' frames hold rows.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class _Context(Generic[Value]):
    def __init__(self, inner: contextlib.AbstractContextManager[Value]) -> None:
        self._inner = inner

    def __enter__(self) -> Value:
        return self._inner.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool | None:
        try:
            return self._inner.__exit__(kind, error, traceback)
        finally:
            if error is not None:
                error.__traceback__ = traceback


def contextmanager(
    generator: Callable[Arguments, Iterator[Value]],
) -> Callable[Arguments, contextlib.AbstractContextManager[Value]]:
    inner = contextlib.contextmanager(generator)

    @wraps(generator)
    def make(*args: Arguments.args, **kwargs: Arguments.kwargs) -> _Context[Value]:
        return _Context(inner(*args, **kwargs))

    return make


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Sets a context variable for the length of a block.

    It uses no token, since a generator may be closed on another thread than it began on.
    """
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)
