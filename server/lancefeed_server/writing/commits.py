"""What every commit needs: another try when the table has changed, and Lance's own schemas."""

import json
from collections.abc import Mapping

import lance
import tenacity
from lance.commit import CommitConflictError
from lance.schema import LanceSchema

from lancefeed_server.storage.page_index import proto_fields
from lancefeed_wire.frames import length_delimited

_COMMIT_TRIES = 20
_NAME, _ID, _PARENT = 2, 3, 4  # the numbers in a field's message, in the table format's spec

retrying = tenacity.retry(
    retry=tenacity.retry_if_exception_type(CommitConflictError),
    wait=tenacity.wait_random_exponential(0.05, 2),
    stop=tenacity.stop_after_attempt(_COMMIT_TRIES),
    reraise=True,
)


def schema_with(
    table: lance.LanceDataset,
    notes: Mapping[bytes, bytes] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> LanceSchema:
    """Gives its schema with more metadata, and with some columns in place of others.

    Only its pickled form can be changed, and still keeps the fields' ids.
    """
    make, (_, *fields) = table.lance_schema.__reduce__()
    ids = {each.name(): each.id() for each in table.lance_schema.fields()}
    gone = {ids[name] for name in (renamed or {}).values() if name in ids}
    names, kept = {ids[old]: new for old, new in (renamed or {}).items()}, []
    for message in fields:  # A parent comes before its children.
        values = dict(proto_fields(message))
        own = values.get(_ID, 0)
        if own in gone or values.get(_PARENT, 0) in gone:
            gone.add(own)
        elif own in names:  # Of two values for one number, the last holds.
            kept.append(b"".join([message, *length_delimited(_NAME, [names[own].encode()])]))
        else:
            kept.append(message)
    metadata = {**(table.schema.metadata or {}), **(notes or {})}
    return make(json.dumps({key.decode(): list(v) for key, v in metadata.items()}), *kept)
