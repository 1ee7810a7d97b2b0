"""A Keras backup holds the model and the epoch. This adds the table's version to it."""

import json
import os
from contextlib import suppress
from dataclasses import replace

from pyarrow import fs

from lancefeed._chain.chain import Chain
from lancefeed._chain.earlier import as_format_3
from lancefeed._chain.identity import fingerprint
from lancefeed._state.formats import STATE_FILE, opened
from lancefeed._state.position import Position
from lancefeed._state.resume import resumed


def as_backed_up(chain: Chain, backup: str) -> Chain:
    """At the version that the run began with. If this is its beginning, that is written down."""
    if chain.whole_stages is not None:  # the program keeps a state of its own
        return chain
    store, folder = _opened(backup)
    listed = store.get_file_info(fs.FileSelector(folder, allow_not_found=True))
    names, path = {each.base_name for each in listed}, f"{folder}/{STATE_FILE}"
    if names > {STATE_FILE}:
        with store.open_input_stream(path) as file:
            saved = opened(json.loads(file.read()))
        try:
            found = resumed(chain, saved, allow_changes=True).whole
        except ValueError as error:
            raise ValueError(f"{error}, for which you delete the backup in {backup}") from None
        found = replace(found, epoch=chain.epoch, counts_on=False)
        return chain if fingerprint(found) == fingerprint(chain) else found
    if names - {STATE_FILE}:
        chain = as_format_3(chain)  # an earlier release began this run, and chose its order
        for table in chain.tables:
            table.opening.is_format_3 = True
    store.create_dir(folder)
    with store.open_output_stream(path) as file:
        file.write(json.dumps(Position(chain).state()).encode())
    return chain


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
