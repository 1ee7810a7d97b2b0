"""`resume(follow=True)`: from the legs of an epoch to the rows that it has yet to give.

Each leg is gone through again on its own version, by arithmetic alone, and what it gave is noted
under the rows' ids. Stored states depend on this.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.order.class_index import rows_of_classes
from lancefeed_core.order.cycles import Cycles, cycle_depth
from lancefeed_core.order.kinds import stage_from_proto
from lancefeed_core.order.located import VALID
from lancefeed_core.order.order import Order
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.stage import Stage, counted
from lancefeed_core.query.clauses import clauses_of
from lancefeed_server.cache.keys import key_of
from lancefeed_server.delivery.tallies import PackTally, RowTally
from lancefeed_server.delivery.view import View
from lancefeed_server.request import progress
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.rows.rest import Rest, RestOfPack, RestOfRows
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.history import Change, changes_between
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.protocol import OURS
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_PART_ROWS = 1 << 19
_OR_ELSE = "Resume without follow=True, or start a new epoch"

Tally = RowTally | PackTally


def following(view: View, message: pb.Order, epoch: int) -> View:
    """Returns the view with the rest of the epoch, if the order has a sequel."""
    stages = list(map(stage_from_proto, message.stages))
    sequel = next((stage for stage in stages if isinstance(stage, Sequel)), None)
    if not (sequel and sequel.legs):
        return view
    draws_key = _draws_key(stages, sequel.epoch_of(sequel.cycle, epoch) + message.first_epoch)
    key = key_of("rest", view.rows_key, view.measures.key, sequel.legs, draws_key)

    def make() -> RestOfRows | RestOfPack:
        return _rest(view, sequel.parsed_legs, draws_key, key)

    return view.going_on(
        Rest(key, cache(lambda: view.table.resources.results.get(key, None, make)))
    )


def _rest(view: View, legs: Sequence[pb.Leg], draws_key: int, key: str) -> RestOfRows | RestOfPack:
    tally = PackTally() if view.pack else RowTally()
    last: Snapshot | None = None
    for number, leg in enumerate(legs):
        old = _opened(leg, view)
        _go_through(leg, old, last, tally, key_of(key, number))
        last = old.table.snapshot
        progress.report((number + 1) / (len(legs) + 1))
    with tally.at(view, draws_key) as rest:
        _check_ids_last(last, view.table.snapshot, tally)
        return rest


def _go_through(leg: pb.Leg, view: View, last: Snapshot | None, tally: Tally, key: str) -> None:
    stages = counted(list(map(stage_from_proto, leg.order.stages)), lambda: [view.measures.counts])
    order, epoch = Order(leg.rows, stages, first_epoch=leg.order.first_epoch), int(leg.epoch or 0)
    view.order_of(order)  # its passes over the table must not wait for memory under the tally's
    with tally.at(view, _draws_key(stages, epoch + order.first_epoch)) as rest:
        _check_ids_last(last, view.table.snapshot, tally)
        own = view.going_on(Rest(key, lambda: rest)) if last else view
        order = own.order_of(order)
        if not leg.classes:
            return tally.give(own, _given(order, leg.elements, epoch))
        codes = [at for at, each in enumerate(own.measures.counts.classes) if each.rows]
        if len(codes) != len(leg.classes) or not order.sequel or order.mix:
            raise ValueError("a leg of the epoch does not fit its classes")
        by_code = dict(zip(codes, leg.classes, strict=True))
        if isinstance(tally, RowTally):  # A pack is one class, so it forgets all its legs at once.
            draws_keys = {
                code: _draws_key(stages, int(each.epoch) + order.first_epoch)
                for code, each in by_code.items()
                if each.is_whole
            }
            tally.start_anew(own, draws_keys)
        return tally.give(own, _given_by_class(order, by_code))


def _opened(leg: pb.Leg, view: View) -> View:
    snapshot = view.table.snapshot
    query = pb.Query(dataset=snapshot.name, clauses=[OURS])
    query.MergeFrom(leg.query)
    # Not pinned, or a snapshot that is still open would hide that the table was written anew.
    files, _, branch = query.snapshot.partition("@")
    query.dataset, query.snapshot, query.identity = snapshot.name, branch and f"@{branch}", ""
    try:
        resources = view.table.resources
        old = View(StoredRelation(resources, resources.open(query)), clauses_of(query))
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"this epoch has read version {query.version}, which must be kept until the epoch ends "
            f"to tell the rows that it gave: {error}"
        ) from None
    if old.table.snapshot.id != files or leg.query.identity not in (
        "",
        old.table.snapshot.identity,
    ):
        raise FileNotFoundError(
            f"{old.table.snapshot.label} is not what this epoch has read: the state is from "
            "another table, or this one was written anew"
        )
    if old.table.snapshot.branch != snapshot.branch:
        raise ValueError(f"a run cannot follow its table to another branch. {_OR_ELSE}")
    if bool(old.pack) != bool(view.pack):
        raise ValueError("a leg of the epoch does not fit the query")
    if old.rows.count != leg.rows:
        raise ValueError(
            f"the state's filters match {old.rows.count:,} rows of version {query.version}, and "
            f"it says {leg.rows:,}: follow with those filters first, and then change them"
        )
    return old


def _draws_key(stages: Sequence[Stage], epoch: int) -> int:
    return next((stage.key(epoch) for stage in stages if isinstance(stage, Resample)), 0)


def _given(order: Order, elements: int, epoch: int) -> Iterator[Indices]:
    level = Cycles(order).first
    if elements > (level.length or 0) or order.mix:
        raise ValueError("a leg has given more than its epoch had")
    batch, batches = order.batching
    size = max(1, _PART_ROWS // batch.usual_rows(batches)) if level.is_batched else _PART_ROWS
    for first in range(0, elements, size):
        check_cancelled()
        located = level.locate(np.arange(first, min(elements, first + size)), epoch)
        yield located.numbers[located.added.get(VALID, slice(None))]


def _given_by_class(order: Order, by_code: dict[int, pb.Leg.Class]) -> Iterator[Indices]:
    head, whole = Cycles(order).first, order.levels[cycle_depth(order.stages)]
    count = len(order.known.counts.classes)
    for code, given in by_code.items():
        level = (whole if given.is_whole else head).plain
        for first in range(0, given.rows, _PART_ROWS):
            check_cancelled()
            places = np.arange(first, min(given.rows, first + _PART_ROWS))
            classes = np.full_like(places, code)
            yield rows_of_classes(level, count, classes, places, int(given.epoch)).numbers


def _check_ids_last(old: Snapshot | None, new: Snapshot, tally: Tally) -> None:
    if old is None:
        return
    changes, is_stable = changes_between(old, new), new.dataset.has_stable_row_ids
    span = f"between version {old.dataset.version} and {new.label}"
    is_in_doubt = Change.UNKNOWN in changes and is_stable and not tally.has_known_rows
    if Change.OVERWRITE in changes or is_in_doubt or is_stable != old.dataset.has_stable_row_ids:
        raise ValueError(
            f"the table was overwritten {span}, so no row can be told from those that this epoch "
            f"has given. {_OR_ELSE}"
        )
    if changes and not is_stable:
        what = "has" if Change.MOVE in changes else "may have"
        raise ValueError(
            f"compaction or an update {what} moved rows {span}, and without stable row ids they "
            f"cannot be told from new ones. {_OR_ELSE}. `lancefeed import` writes stable ids"
        )
