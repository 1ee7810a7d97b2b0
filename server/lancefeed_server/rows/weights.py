"""`resample`: the weight of each row, and the draws that follow from them."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, ceil_div, groups, running_total
from lancefeed_core.columns.schemas import is_number
from lancefeed_core.messages import quoted
from lancefeed_core.order.draws import BLOCK_ROWS, MAX_WEIGHT, Draws
from lancefeed_core.query.weigh import Weigh
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.classes import Coded, by_value, in_parts
from lancefeed_server.rows.rows import Rows, named, whole_table
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.plan import Output

_MAX_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Weights:
    key: str
    draws: Draws
    of: Callable[[Indices | slice], np.ndarray]  # some rows
    nbytes: int
    warnings: tuple[str, ...] = ()


def weights_of(
    relation: StoredRelation, clause: Weigh, outputs: tuple[Output, ...], classes: Coded | None
) -> Weights:
    """Reads each row's weight. With classes, each has the same number of draws in every epoch."""
    rows = relation.columns(dict(zip([clause.by or "weight", "unrounded"], outputs, strict=False)))
    coded = None if clause.by is None else by_value(relation, clause.by, outputs[0], _MAX_VALUES)
    key = key_of(clause, rows.key, classes and classes.key)

    def make() -> Weights:
        table, warnings = _by_code(clause, coded) if coded else (None, ())
        values = coded.codes if coded else _evaluated(rows, clause)

        def of(numbers: Indices | slice) -> np.ndarray:
            return values[numbers] if table is None else table[values[numbers]]

        draws = _draws(of, rows.count, classes)
        return Weights(key, draws, of, draws.nbytes + (0 if coded else values.nbytes), warnings)

    return relation.resources.results.get(key, (9 if classes else 5) * rows.count, make)


def _draws(of: Callable[[Indices], np.ndarray], rows: int, classes: Coded | None) -> Draws:
    strata, members = _sorted(classes) if classes and len(classes.values) > 1 else (None, None)

    def of_blocks(blocks: Indices) -> np.ndarray:
        if members is None:
            numbers = blocks[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)
        else:
            numbers = members.reshape(-1, BLOCK_ROWS)[blocks]
        if numbers[:, -1].max() < rows:
            return of(numbers)
        return of(np.minimum(numbers, rows - 1)) * (numbers < rows)

    blocks = ceil_div(rows, BLOCK_ROWS) if strata is None else int(strata[-1])
    return Draws.of(of_blocks, blocks, strata, members)


def _sorted(classes: Coded) -> tuple[Indices, np.ndarray]:
    """Returns the first block of each class, and the rows by class.

    One past the last fills blocks up.
    """
    codes, strata = classes.codes, running_total(-(-classes.counts // BLOCK_ROWS))
    members = np.full(strata[-1] * BLOCK_ROWS, len(codes), np.min_scalar_type(len(codes)))
    filled = strata[:-1] * BLOCK_ROWS
    for part in in_parts(codes):
        order = np.argsort(codes[part], kind="stable")
        for code, own in groups(codes[part][order]):
            members[filled[code] :][: own.stop - own.start] = order[own] + part.start
            filled[code] += own.stop - own.start
    return strata, members


def _evaluated(rows: Rows, clause: Weigh) -> np.ndarray:
    kind, subject = rows.columns.wire.types[0], f"the weight {quoted(clause.sql or '')}"
    if not (is_number(kind) or pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.null())):
        raise ValueError(f"{subject} is {kind}, not a number. To balance its values, write by=")
    found = np.empty(rows.count, np.float32)
    for numbers, batch in whole_table(rows):
        own = _floats(column := batch[0])
        exact = _floats(batch["unrounded"]) if "unrounded" in batch.schema.names else own
        if len(rounded := np.flatnonzero(np.abs(own - exact) > 1e-4 * np.abs(exact))):
            raise ValueError(
                f"{subject} is {own[rounded[0]]:g} for {named(rows, numbers[rounded[:1]])}, and "
                f"not {exact[rounded[0]]:g}, since an integer over an integer is rounded down. "
                "Write a float, as in 1.0 / n. To round on purpose, write floor()"
            )
        if not (is_fine := (own >= 0) & (own <= MAX_WEIGHT)).all():
            at = int(is_fine.argmin())
            value = own[at] if column[at].is_valid else "null"
            raise ValueError(
                f"{subject} is {value} for {named(rows, [numbers[at]])}, and must be from 0 to "
                f"{MAX_WEIGHT:,}: mend it with coalesce() or CASE, or filter() such rows out"
            )
        found[numbers] = own
    return found


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _by_code(clause: Weigh, coded: Coded) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the weight of each value, and the doubts."""
    if not clause.values:
        table = len(coded.codes) / max(1, len(coded.values)) / coded.counts
        if table.max(initial=0) > MAX_WEIGHT:
            raise ValueError(f"an equal share would repeat a row more than {MAX_WEIGHT:,} times")
        return table, ()
    name, kind = quoted(clause.by or ""), coded.values.type
    wanted = pa.concat_arrays([_value(text, kind, name) for text in clause.values])
    places = pc.index_in(coded.values, wanted).fill_null(len(wanted)).to_numpy()
    absent = ", ".join(clause.values[at] for at in np.setdiff1d(range(len(wanted)), places)[:8])
    warning = f"resample(): no row has {absent} in column {name}, so that weight does nothing"
    return np.append(clause.weights, 1.0)[places], (warning,) if absent else ()


def _value(text: str, kind: pa.DataType, name: str) -> pa.Array:
    try:
        value = json.loads(text)
        if value in (0, 1) and pa.types.is_boolean(kind):
            return pa.array([bool(value)])
        if value is not None and isinstance(value, str) == is_number(kind):
            raise TypeError
        return pa.array([value]).cast(kind)
    except (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
        raise ValueError(
            f"resample(): column {name} is {kind}, and cannot hold {text:.80}"
        ) from None
