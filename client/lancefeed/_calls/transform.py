"""`transform`."""

import json
from collections.abc import Mapping
from typing import Any

from lancefeed._arguments import plain_value
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Self
from lancefeed_core.columns.form import Form
from lancefeed_core.query.transform import Transform


def transform(self: Self, name: str, /, **arguments: Any) -> Self:
    """Runs one of your own functions on the workers.

    Args:
        name: The name of a function that has `@lancefeed.transform`, in a module that the workers
            have loaded.
        **arguments: JSON values, which the function gets as keyword arguments.

    Example:
        >>> @lancefeed.transform(version=1, inputs=["stars"])
        ... def scaled(batch, seeds, by):
        ...     return {"score": batch["stars"].to_numpy() * by}
        >>> feed = lancefeed.Feed("sample/reviews").transform("scaled", by=20)
        >>> feed.head(3)["score"].to_pylist()
        [100, 60, 80]
    """
    return self._derive(transformed(self._chain, name, arguments, "transform()"))


def transformed(
    chain: Chain,
    name: str,
    arguments: Mapping[str, Any],
    call: str,
    written: Mapping[str, Any] | None = None,
) -> Chain:
    if chain.form != Form():
        raise ValueError(
            f"{call} works on stored rows: put it before fill_null(), pad(), to_sparse() and "
            "as_supervised()"
        )
    if not isinstance(name, str):
        raise ValueError(f"a transform is given by the name that workers know, not as {name!r}")
    own, given = (Transform(name, _text(each, call)) for each in (arguments, written or arguments))
    return chain.with_clause(own, written=given)


def _text(arguments: Mapping[str, Any], call: str) -> str:
    try:
        return json.dumps(arguments, sort_keys=True, allow_nan=False, default=plain_value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the arguments of {call} must be JSON values: {error}") from None
