"""Whether a table's rows still have the ids that they were written with."""

import bisect
from collections.abc import Iterator
from enum import Enum, auto
from itertools import takewhile

import lance
import numpy as np

from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage import deletions
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_Operation = lance.LanceOperation
_APPENDS_TO_SKIP = 16
REPLACED_KEY = b"lancefeed:replaced"  # in a schema, once `import --replace` has given rows new ids


class Change(Enum):
    MOVE = auto()  # by compaction or an update
    OVERWRITE = auto()
    UNKNOWN = auto()


def may_have_moved_rows(snapshot: Snapshot) -> bool:
    """Tells whether some row may have another id than it first came in with."""
    dataset = snapshot.dataset
    if not dataset.has_stable_row_ids:
        return any(_changes_of_addresses(snapshot))
    if REPLACED_KEY in (dataset.schema.metadata or {}):
        return True
    if not snapshot.rows or snapshot.fragment_ids[0] == 0:  # Lance never uses an id again.
        return False
    with reading(snapshot.label):
        first_row = dataset.to_table(columns=["_row_created_at_version"], limit=1)
    changes = _changes(snapshot, 1, first_row[0][0].as_py(), skips_appends=True)
    return Change.OVERWRITE in takewhile(lambda change: change != Change.UNKNOWN, changes)


def has_lost_order_of_writing(snapshot: Snapshot) -> bool:
    """Tells whether the rows' ids may not tell which of them was written first."""
    if snapshot.dataset.has_stable_row_ids:
        return False
    changes = _changes_of_addresses(snapshot)
    return any(takewhile(lambda change: change != Change.OVERWRITE, changes))


def _changes_of_addresses(snapshot: Snapshot) -> Iterator[Change]:
    """Yields the changes that may have given rows new ids.

    Without stable ids, a row's id is its address, which compaction and updates change. Those leave
    deletions or drop fragments, but so does a delete. Only transactions tell them apart.
    """
    ids = snapshot.fragment_ids.tolist()
    if ids != list(range(len(ids))) or snapshot.has_deletions.any():
        yield from _changes(snapshot, 1, snapshot.dataset.version, skips_appends=True)


def changes_between(one: Snapshot, other: Snapshot) -> set[Change]:
    """Returns the kinds of change between two versions of one branch."""
    old, new = sorted((one, other), key=lambda snapshot: snapshot.dataset.version)
    places = {fragment: index for index, fragment in enumerate(new.fragment_ids.tolist())}
    has_lost, has_gained = False, not np.isin(new.fragment_ids, old.fragment_ids).all()
    for was, fragment in enumerate(old.fragment_ids.tolist()):
        if (now := places.get(fragment)) is None:
            has_lost = True
        elif _deletions_of(old, was) != _deletions_of(new, now):  # A restore brings rows back.
            before, after = deletions.live_mask(old, was), deletions.live_mask(new, now)
            has_lost |= bool((before & ~after).any())
            has_gained |= bool((after & ~before).any())
    if not (has_lost and has_gained):
        return set()  # A row that moves leaves one place, and comes to another.
    return set(_changes(new, old.dataset.version, new.dataset.version))


def _deletions_of(snapshot: Snapshot, index: int) -> int | None:
    file = snapshot.fragments[index].metadata.deletion_file
    return file.id if file else None


def _changes(
    snapshot: Snapshot, since: int, version: int, skips_appends: bool = False
) -> Iterator[Change]:
    """Yields the changes after `since` and up to `version`, with the latest first."""
    appends = 0  # in a row
    while version > since:
        check_cancelled()
        if skips_appends and appends > _APPENDS_TO_SKIP:
            version, appends = _before_appends(snapshot, since, version), 0
            continue
        try:
            with reading(snapshot.label):
                transaction = snapshot.dataset.read_transaction(version)
        except FileNotFoundError:  # it was cleaned up
            transaction = None
        operation, version = transaction and transaction.operation, version - 1
        appends = appends + 1 if isinstance(operation, _Operation.Append | _Operation.Merge) else 0
        match operation:
            case None:
                yield Change.UNKNOWN
            case _Operation.Overwrite() if _losses_at(snapshot, version + 1) != (0, 0):
                yield Change.OVERWRITE
            case _Operation.Rewrite():
                yield Change.MOVE
            case _Operation.Update() if operation.new_fragments and (
                operation.updated_fragments or operation.removed_fragment_ids
            ):
                yield Change.MOVE
            case _Operation.Restore():  # what it undoes counts, if that came before `since`
                version, since = max(since, operation.version), min(since, operation.version)


def _before_appends(snapshot: Snapshot, since: int, version: int) -> int:
    """Finds the earliest version from which the table has only grown up to this one."""
    losses, earlier = _losses_at(snapshot, version), range(since, version)
    if losses is None:
        return version
    return since + bisect.bisect_left(
        earlier, True, key=lambda v: _losses_at(snapshot, v) == losses
    )


def _losses_at(snapshot: Snapshot, version: int) -> tuple[int, int] | None:
    """Counts the fragments that are gone, and the deleted rows in the others."""
    try:
        with reading(snapshot.label):
            dataset = snapshot.dataset.checkout_version(version)
            fragments, deleted = dataset.get_fragments(), dataset.stats.dataset_stats()
    except FileNotFoundError:
        return None
    made = fragments[-1].fragment_id + 1 if fragments else 0
    return made - len(fragments), deleted["num_deleted_rows"]
