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
    """Runs a function on the workers: `transform("tokenize", column="text")`.

    Args:
        name: Of a function that the workers' operator registered with `@lancefeed.transform`.
        arguments: JSON values, which it gets as keyword arguments.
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
