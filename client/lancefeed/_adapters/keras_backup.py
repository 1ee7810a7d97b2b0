"""A Keras backup holds the model and the epoch. This adds the table's version to it."""

import json
import os
import secrets
from contextlib import suppress
from dataclasses import replace

from pyarrow import fs

from lancefeed._adapters.keras_fit import Fit
from lancefeed._chain.chain import Chain
from lancefeed._chain.earlier import as_format_3
from lancefeed._chain.identity import fingerprint
from lancefeed._state.agreement import Agreement
from lancefeed._state.compare import Mismatch
from lancefeed._state.formats import STATE_FILE, opened
from lancefeed._state.position import Position
from lancefeed._state.resume import resumed
from lancefeed._state.state import State


def as_backed_up(chain: Chain, fit: Fit, follow: bool) -> Chain:
    """At the version that the run was on, unless it follows. A new one is written down."""
    backup = fit.backup or ""
    if chain.whole_stages is not None:  # the program keeps a state of its own
        return chain
    store, folder = _opened(backup)
    listed = store.get_file_info(fs.FileSelector(folder, allow_not_found=True))
    names, path = {each.base_name for each in listed}, f"{folder}/{STATE_FILE}"
    if names > {STATE_FILE}:
        with store.open_input_stream(path) as file:
            saved = opened(json.loads(file.read()))
        found = _restored(chain, saved, fit, follow)
        chain = chain if fingerprint(found) == fingerprint(chain) and not found.change else found
        if not follow:
            return chain
    elif names - {STATE_FILE}:
        chain = as_format_3(chain)  # an earlier release began this run, and chose its order
        for table in chain.tables:
            table.opening.is_format_3 = True
    store.create_dir(folder)
    scrap = f"{folder}.{secrets.token_hex(8)}"  # other hosts may be reading the state
    with store.open_output_stream(scrap) as file:
        file.write(json.dumps(Position(chain).state()).encode())
    store.move(scrap, path)
    return chain


def _restored(chain: Chain, saved: State, fit: Fit, follow: bool) -> Chain:
    """With `steps_per_epoch`, Keras's epochs are not the table's, and one may be half done."""
    is_midway = bool(fit.steps_per_epoch) and (follow or saved.since is not None)
    if is_midway and chain.order.steps is not None:
        raise ValueError("to follow its table with steps_per_epoch, the dataset must repeat()")
    if is_midway:
        saved = replace(saved, step=backed_up_epoch(fit.backup or "") * (fit.steps_per_epoch or 0))
    if follow:
        chain = Agreement(is_strict=False).on(chain)
    try:
        found = resumed(chain, saved, allow_changes=True, follow=follow)
    except Mismatch as error:
        raise ValueError(f"{error}, for which you delete the backup in {fit.backup}") from None
    found = found.unresumed[0] if is_midway else found.whole
    return replace(found, epoch=chain.epoch, counts_on=False)


def backed_up_epoch(backup: str) -> int:
    store, folder = _opened(backup)
    with (
        suppress(FileNotFoundError),
        store.open_input_stream(f"{folder}/training_metadata.json") as file,
    ):
        return json.loads(file.read())["epoch"]
    return 0


def _opened(folder: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(folder if "://" in folder else os.path.abspath(folder))
