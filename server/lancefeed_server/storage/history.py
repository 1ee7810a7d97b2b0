"""Whether a table's rows still have the ids that they were written with."""

import lance

from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_Operation = lance.LanceOperation


def may_have_moved_rows(snapshot: Snapshot) -> bool:
    """Without stable ids, a row's id is its address, which compaction and updates change. Those
    leave deletions or drop fragments, but so does a delete. Only transactions tell them apart."""
    dataset, ids = snapshot.dataset, snapshot.fragment_ids.tolist()
    if dataset.has_stable_row_ids:
        return False
    if ids == list(range(len(ids))) and not snapshot.has_deletions.any():
        return False
    version = dataset.version
    while version > 1:
        check_cancelled()
        try:
            with reading(snapshot.label):
                transaction = dataset.read_transaction(version)
        except FileNotFoundError:  # it was cleaned up
            return True
        match operation := transaction and transaction.operation:
            case _Operation.Overwrite():
                return False
            case None | _Operation.Rewrite():
                return True
            case _Operation.Update() if operation.new_fragments and (
                operation.updated_fragments or operation.removed_fragment_ids
            ):
                return True
            case _Operation.Restore():
                version = operation.version
            case _:
                version -= 1
    return False
