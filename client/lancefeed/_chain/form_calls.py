"""The calls that change a chain's form, and their checks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lancefeed._arguments import flag, unwrapped
from lancefeed._chain.chain import Chain, column_names
from lancefeed_core.columns.describe import Leaf, describe_column
from lancefeed_core.columns.fill import encode, suits
from lancefeed_core.columns.form import Names, is_within
from lancefeed_core.columns.pad import Pad
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.order.located import VALID


def fill_null(chain: Chain, value: Any, mask: bool) -> Chain:
    if isinstance(value, Mapping):
        names = column_names(value.keys())
        chosen = [
            (leaf, unwrapped(value[name])) for name in names for leaf in _leaves_of(chain, name)
        ]
    else:
        value = unwrapped(value)
        chosen = [(leaf, value) for leaf in _all_leaves(chain) if suits(value, leaf)]
        names = list(dict.fromkeys(leaf.path[0] for leaf, _ in chosen))
        if not chosen:
            raise ValueError(f"no column can be filled with {value!r}")
    form = chain.form
    # What an earlier call filled has no nulls left.
    fills = {leaf.name: encode(one, leaf) for leaf, one in chosen if leaf.name not in form.fills}
    masks = [name for name in names if mask and name not in form.null_masks]
    _check_free(chain, [f"{name}_valid" for name in masks])
    form = replace(form, fills={**form.fills, **fills}, null_masks=(*form.null_masks, *masks))
    return replace(chain, form=form)


def pad(chain: Chain, sizes: Mapping[str, Any], value: Any, truncate: Any, mask: bool) -> Chain:
    if not isinstance(sizes, Mapping):
        raise ValueError('pad() takes {column: size}, such as {"tokens": 128} or {"tokens": None}')
    if not isinstance(truncate, str):
        truncate = "right" if flag("truncate", truncate) else None
    elif truncate not in ("left", "right"):
        raise ValueError(f"truncate is True, False, 'left' or 'right', not {truncate!r}")
    pads, value = dict(chain.form.pads), unwrapped(value)
    for name in column_names(sizes.keys()):
        _check_free(chain, [f"{name}_mask"] if mask else [])
        for index, leaf in enumerate(_ragged_leaves_of(chain, name)):
            mask_name = f"{name}_mask" if mask and index == 0 else None
            pads[leaf.name] = Pad.of(leaf, _sizes(sizes[name]), value, truncate, mask_name)
    return replace(chain, form=replace(chain.form, pads=pads))


def _sizes(given: Any) -> Any:
    given = unwrapped(given)
    return list(map(unwrapped, given)) if isinstance(given, list | tuple) else given


def to_sparse(chain: Chain, columns: str | Iterable[str]) -> Chain:
    names = {leaf.name for name in column_names(columns) for leaf in _ragged_leaves_of(chain, name)}
    return replace(chain, form=replace(chain.form, sparse=chain.form.sparse | names))


def as_supervised(
    chain: Chain,
    parts: Sequence[str | Iterable[str]],
    yield_fn: Callable[..., Any] | None,
    output_signature: Any,
) -> Chain:
    if chain.form.supervised:
        raise ValueError("as_supervised() was already called: call it once")
    if output_signature is not None and yield_fn is None:
        raise ValueError("output_signature describes what yield_fn returns: give yield_fn too")
    if any(isinstance(part, Mapping) for part in parts):
        raise ValueError("as_supervised() takes names: put select({name: expression}) before it")
    supervised: tuple[Names, ...] = tuple(
        part if isinstance(part, str) else tuple(column_names(part)) for part in parts
    )
    if () in supervised:
        raise ValueError("as_supervised() needs at least one column in each of its parts")
    stored, masks = chain.storage_schema.names, chain.form.mask_columns
    names = [name for part in supervised for name in column_names(part)]
    needed = [masks.get(name, name) for name in names if name != VALID or VALID in stored]
    needed = list(dict.fromkeys(_column_holding(name, stored, name in names) for name in needed))
    for name in needed:
        if name not in stored and not any(is_within(name, column) for column in stored):
            raise ValueError(unknown("column", name, [*stored, *masks]))
    form = replace(
        chain.form, supervised=supervised, yield_fn=yield_fn, output_signature=output_signature
    )
    return replace(chain.select(needed), form=form)


def _column_holding(name: str, stored: list[str], was_named: bool) -> str:
    """A mask may belong to a field inside a list, which cannot be selected alone."""
    if was_named or name in stored:
        return name
    return next((column for column in stored if is_within(name, column)), name)


def _all_leaves(chain: Chain) -> list[Leaf]:
    leaves: list[Leaf] = []
    for index in range(len(chain.storage_schema)):
        with suppress(ValueError):  # a later select may drop a column that has no tensor form
            leaves += describe_column(chain.storage_schema, index).leaves
    return leaves


def _leaves_of(chain: Chain, name: str) -> list[Leaf]:
    schema = chain.storage_schema
    columns = [
        describe_column(schema, index)
        for index, column in enumerate(schema.names)
        if is_within(name, column)
    ]
    found = [leaf for column in columns for leaf in column.leaves if is_within(leaf.name, name)]
    if not found:
        fields = [field.name for column in columns for field in column.masks]
        raise ValueError(unknown("column", name, dict.fromkeys([*schema.names, *fields])))
    return found


def _ragged_leaves_of(chain: Chain, name: str) -> list[Leaf]:
    leaves = _leaves_of(chain, name)
    ragged = [leaf for leaf in leaves if leaf.ragged_rank]
    if not ragged:
        raise ValueError(f"column {quoted(name)} is not ragged: it is {leaves[0].describe()}")
    if any(leaf.name in chain.form.pads or leaf.name in chain.form.sparse for leaf in ragged):
        raise ValueError(f"column {quoted(name)} is no longer ragged: it is padded or sparse")
    return ragged


def _check_free(chain: Chain, names: list[str]) -> None:
    for name in names:
        if name in chain.storage_schema.names:
            raise ValueError(
                f"the mask would replace column {quoted(name)}: rename that column with select()"
            )
