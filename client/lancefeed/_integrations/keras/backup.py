"""A Keras backup holds the model and the epoch. This adds the table's version to it."""

import json
import os
from dataclasses import replace

from lancefeed._integrations.hosts.versions import at_agreed_versions
from lancefeed._integrations.keras.fit import Fit
from lancefeed._position import stored
from lancefeed._position.compare import Mismatch
from lancefeed._position.cursor import Cursor
from lancefeed._position.formats import STATE_FILE, opened, state_dict
from lancefeed._position.pins import pin_meaning
from lancefeed._position.resume import resumed
from lancefeed._position.run import Run
from lancefeed._position.state import State
from lancefeed_server.storage import files


def as_backed_up(run: Run, fit: Fit, follow: bool) -> Run:
    """Moves the run to the version that it was on, unless it follows. A new one is written down."""
    if run.is_resumed:  # The program keeps a state of its own.
        return run
    folder = _location(fit.backup or "")
    names, path = set(files.listing(folder, recursive=False)), f"{folder}/{STATE_FILE}"
    names = {name for name in names if not name.endswith(".draft")}  # Another host is writing.
    if names > {STATE_FILE}:
        found = _restored(run.origin, opened(json.loads(files.read_bytes(path))), fit, follow)
        is_same = found.fingerprint == run.origin.fingerprint and not found.change
        run = run if is_same else replace(run, start=found)
        if not follow:
            return run
    elif names - {STATE_FILE}:  # A release that wrote no state began this run, and chose its order.
        pin_meaning(run.start.chain, stored.UNNOTED_MEANINGS[0])
    files.write(path, json.dumps(state_dict(run.origin)))
    return run


def _restored(start: Cursor, saved: State, fit: Fit, follow: bool) -> Cursor:
    """Returns the position from which a restored `fit` goes on.

    With `steps_per_epoch`, Keras's epochs are not the table's, and one may be half done.
    """
    is_midway = bool(fit.steps_per_epoch) and (follow or saved.since is not None)
    if is_midway and start.steps is not None:
        raise ValueError("to follow its table with steps_per_epoch, the dataset must repeat()")
    if is_midway:
        saved = replace(saved, step=backed_up_epoch(fit.backup or "") * (fit.steps_per_epoch or 0))
    try:
        found = resumed(at_agreed_versions(start) if follow else start, saved, True, follow)
    except Mismatch as error:
        raise ValueError(f"{error}, for which you delete the backup in {fit.backup}") from None
    # Keras counts the epochs and the steps itself.
    return (
        replace(found, epoch=start.epoch, step=0)
        if is_midway
        else Cursor(found.whole_chain, start.epoch)
    )


def backed_up_epoch(backup: str) -> int:
    text = files.read_text(f"{_location(backup)}/training_metadata.json")
    return json.loads(text)["epoch"] if text else 0


def _location(folder: str) -> str:
    return os.path.abspath(folder) if files.is_local(folder) else folder.rstrip("/")
