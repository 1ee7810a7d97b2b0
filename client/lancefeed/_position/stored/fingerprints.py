"""The fingerprints of earlier formats, which told fewer chains apart."""

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import digest, files_id, fingerprint_parts

_PARTS_SINCE = {"details": 3, "context": 4, "meaning": 4}


def earlier_fingerprints(chain: Chain, epoch: int, earlier_passes: int) -> list[str]:
    """Lists the fingerprints that an iterator checkpoint of this chain may hold."""
    if any(table.meaning > 3 for table in chain.tables):
        return []
    return [fingerprint_in(format, chain, epoch, earlier_passes) for format in (1, 2, 3)]


def fingerprint_in(format: int, chain: Chain, epoch: int, earlier_passes: int = 0) -> str:
    parts = fingerprint_parts(chain, epoch, earlier_passes)
    if format == 1:  # It missed a branch with main's files under other column names.
        parts["snapshot"] = files_id(chain.tables[0].plan.snapshot)
    if chain.mixture:
        parts["sources"] = [
            fingerprint_in(max(2, format), own, source.first_epoch)
            for source, own in zip(chain.sources, chain.source_chains, strict=True)
        ]
    return digest([part for name, part in parts.items() if _PARTS_SINCE.get(name, 1) <= format])
