"""A folder in which workers keep their addresses: one file each, which holds `host:port`."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

RENEW_SECONDS = 5.0
_STALE_SECONDS = 60.0
_SUFFIX = ".worker"


def file_for(folder: Path, address: str) -> Path:
    return folder / f"{quote(address, safe='')}{_SUFFIX}"


def announce(folder: Path, address: str) -> None:
    """Writes or renews the entry. No reader sees half of it."""
    folder.mkdir(parents=True, exist_ok=True)
    file = file_for(folder, address)
    (draft := file.with_suffix(".draft")).write_text(address)
    os.replace(draft, file)


def announced(folder: Path) -> list[str]:
    """Leaves out an entry that is much older than the newest, since its worker has died. No host's
    clock is compared with the file system's."""
    entries = []
    with suppress(OSError):
        for file in folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError, ValueError):  # It may be withdrawn just now.
                entries.append((file.stat().st_mtime, file.read_text().strip()))
    newest = max((renewed for renewed, _ in entries), default=0)
    return sorted(address for renewed, address in entries if newest - renewed < _STALE_SECONDS)
