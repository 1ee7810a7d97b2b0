"""Names for what is cached."""

import hashlib

_FORMAT = 4  # of blocks and of keys. Raising it leaves what is on disk unread, until it is evicted


def key_of(*parts: object) -> str:
    """Returns a name for what these parts make, alike in every process.

    Each `repr` must stand for it.
    """
    return hashlib.blake2b(repr((_FORMAT, parts)).encode(), digest_size=16).hexdigest()
