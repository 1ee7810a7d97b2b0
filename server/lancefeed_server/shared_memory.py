"""Memory that several processes can map."""

import os
import tempfile


def shared_file(name: str) -> int:
    """Opens an empty file. It is not under /dev/shm, of which a container has only 64 MB."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
