"""What an unfinished import keeps beside its table, so that the same command can go on."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from lancefeed_server.storage import files

FOLDER = "_import"


@dataclass(frozen=True)
class Written:
    fragments: list[str]  # as Lance's JSON
    skipped: list[str]
    entries: Sequence[Sequence[Any]] = ()  # for the ledger, of the files that begin in this part
    rows: dict[str, int] = field(default_factory=dict)  # by the location of their file
    filled_columns: Sequence[str] = ()  # that have a value in some row


@dataclass(frozen=True)
class Plan:
    identity: dict[str, Any]
    source: pa.Schema
    id: str = ""  # by which the ledger knows this import
    layout: str = ""
    columns: list[str] = field(default_factory=list)
    is_proposed: bool = False  # `source` comes of the first rows, and the others must bear it out


@dataclass(frozen=True)
class Journal:
    dest: str

    @property
    def folder(self) -> str:
        return f"{self.dest}/{FOLDER}"

    def begin(self, plan: Plan) -> None:
        self.remove()
        stored = vars(plan) | {"source": base64.b64encode(plan.source.serialize()).decode()}
        files.write(f"{self.folder}/plan.json", json.dumps(list(stored.values())))

    def plan(self) -> Plan | None:
        if (text := files.read_text(f"{self.folder}/plan.json")) is None:
            return None
        identity, schema, *more = json.loads(text)
        return Plan(identity, pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))), *more)

    def record(self, part: int, written: Written) -> None:
        files.write(f"{self.folder}/{part}.part", json.dumps(asdict(written)))

    def finished(self) -> dict[int, Written]:
        names = (name for name in files.listing(self.folder, False) if name.endswith(".part"))
        texts = {name: files.read_text(f"{self.folder}/{name}") or "" for name in names}
        return {int(name.partition(".")[0]): Written(**json.loads(texts[name])) for name in texts}

    def remove(self) -> None:
        files.remove(f"{self.folder}/plan.json")  # first, so that a part of a journal is none
        files.remove(self.folder, is_folder=True)
