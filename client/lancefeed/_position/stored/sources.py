"""Makes up for what earlier formats did not record of a source."""

from dataclasses import replace

from lancefeed._chain.chain import Chain
from lancefeed._chain.versions import over
from lancefeed._position.compare import Difference, Mismatch, at_saved_version
from lancefeed._position.saved import SavedSource, deciding_clauses
from lancefeed._position.stored.fingerprints import fingerprint_in


def completed(saved: SavedSource, source: Chain, first_epoch: int, follow: bool) -> SavedSource:
    """Takes what the state lacks from the source that is to go on from it."""
    if saved.fingerprint:
        opened = replace(source.tables[0], asked_version=None) if follow else source.tables[0]
        found = _with_fingerprint(replace(source, input=opened), saved, first_epoch)
        return replace(SavedSource.of(found), epoch=first_epoch)
    if saved.format > 3:
        return saved
    if saved.format < 3 and source.redefines_measured is not None:
        raise ValueError(
            "the state is from a release in which a select() after bucket_by reordered the "
            "batches: to resume it, put that select() before batch()"
        )
    own = SavedSource.of(source)
    return replace(
        saved,
        details=own.details if saved.format < 3 else saved.details,
        context=own.context,
        query=deciding_clauses(source) if saved.filters == own.filters else None,
    )


def _with_fingerprint(source: Chain, saved: SavedSource, first_epoch: int) -> Chain:
    """Upgrades a state that has only a fingerprint.

    A fingerprint says nothing of the windows, which are nearly always those of its version.
    """
    (table,) = source.tables
    table = at_saved_version(table, saved.version, table.branch)
    for found in (replace(source, input=table), over(source, table)):
        if fingerprint_in(2, found, first_epoch) == saved.fingerprint:
            return found
    raise Mismatch(Difference("chain", "its data, filter, packing, transforms or shuffle differ"))
