"""Whether a table's rows still have the ids that they were written with."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import takewhile

import lance
import numpy as np

from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_Operation = lance.LanceOperation
REPLACED_KEY = b"lancefeed:replaced"  # in a schema, once `import --replace` has given rows new ids


class Change(Enum):
    MOVE = auto()  # by compaction or an update
    OVERWRITE = auto()
    UNKNOWN = auto()


def may_have_moved_rows(snapshot: Snapshot) -> bool:
    """Without stable ids, a row's id is its address, which compaction and updates change. Those
    leave deletions or drop fragments, but so does a delete. Only transactions tell them apart."""
    dataset, ids = snapshot.dataset, snapshot.fragment_ids.tolist()
    if dataset.has_stable_row_ids:
        return REPLACED_KEY in (dataset.schema.metadata or {})
    if ids == list(range(len(ids))) and not snapshot.has_deletions.any():
        return False
    changes = takewhile(lambda change: change != Change.OVERWRITE, _changes(snapshot, 1))
    return any(changes)


def changes_between(one: Snapshot, other: Snapshot) -> set[Change]:
    """Of two versions of one branch."""
    old, new = sorted((one, other), key=lambda snapshot: snapshot.dataset.version)
    rows = dict(zip(new.fragment_ids.tolist(), np.diff(new.starts).tolist(), strict=True))
    pairs = zip(old.fragment_ids.tolist(), np.diff(old.starts).tolist(), strict=True)
    has_lost = any(rows.get(fragment) != count for fragment, count in pairs)
    if not has_lost or np.isin(new.fragment_ids, old.fragment_ids).all():
        return set()  # a row that moves leaves one fragment, and joins a new one
    return set(_changes(new, old.dataset.version))


def _changes(snapshot: Snapshot, since: int) -> Iterator[Change]:
    """The latest first."""
    version = snapshot.dataset.version
    while version > since:
        check_cancelled()
        try:
            with reading(snapshot.label):
                transaction = snapshot.dataset.read_transaction(version)
        except FileNotFoundError:  # it was cleaned up
            transaction = None
        version -= 1
        match operation := transaction and transaction.operation:
            case None:
                yield Change.UNKNOWN
            case _Operation.Overwrite():
                yield Change.OVERWRITE
            case _Operation.Rewrite():
                yield Change.MOVE
            case _Operation.Update() if operation.new_fragments and (
                operation.updated_fragments or operation.removed_fragment_ids
            ):
                yield Change.MOVE
            case _Operation.Restore():  # what it undoes counts, if that came before `since`
                version, since = max(since, operation.version), min(since, operation.version)
