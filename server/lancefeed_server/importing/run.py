"""An import from start to end: survey the sources, write the parts, and commit them at once."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import joblib
import pyarrow as pa
from tqdm import tqdm

from lancefeed_core.messages import quoted
from lancefeed_server.importing import appending, files, partitions, runners
from lancefeed_server.importing.files import File
from lancefeed_server.importing.formats.format import Broken, Records, Survey
from lancefeed_server.importing.lock import locked
from lancefeed_server.importing.metadata import Metadata
from lancefeed_server.importing.parts import Part, Work, parts_of
from lancefeed_server.importing.recipe import Recipe
from lancefeed_server.importing.sources import Sources
from lancefeed_server.importing.target import Outcome, Target, holds_other_files, table_at
from lancefeed_server.storage import file_names

_FORMAT = 2  # of the journal, and of how sources are cut into parts
_TRIED_ROWS = 64


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    skipped: Sequence[str] = ()  # of the metadata
    empty_columns: Sequence[str] = ()


def run(
    sources: Sources,
    dest: str,
    recipe: Recipe,
    appends: bool,
    skips: bool,
    processes: int | None,
    ray: str | None,
) -> Report:
    work = Work(sources.format, sources.classes, recipe, skips)
    identity_of = partial(_identity, sources, recipe)
    with ExitStack() as stack:
        tables = _tables(sources, dest)
        # A run that was stopped between two splits has made the first table.
        may_exist = appends or (len(tables) > 1 and None in map(table_at, tables))
        targets = [
            Target(own, given, may_exist, identity_of, stack.enter_context(locked(own)))
            for own, given in tables.items()
        ]
        pending = [each for each in targets if not each.outcome]
        broken: list[Broken] = []
        metadata = (
            Metadata.read(sources.metadata, recipe.options, sources.files, broken)
            if sources.metadata and pending
            else None
        )
        skipped, empty = list(map(work.passed_over, broken)), list[str]()
        parts = {each: parts_of(each.files, work.format(), metadata) for each in pending}
        count = min(sum(map(len, parts.values())), processes or joblib.cpu_count())
        runner = stack.enter_context(closing(runners.runner(count, ray if pending else None)))
        for target, own in _planned(runner, work, parts, metadata).items():
            target.outcome, empty = (
                _written(runner, own, target, parts[target]),
                own.recipe.empty_columns,
            )
        return Report([each.outcome or each.unchanged() for each in targets], skipped, empty)


def _tables(sources: Sources, dest: str) -> dict[str, list[File]]:
    """A table for each split, if there are several now or have been before."""
    if files.info_of(dest).is_file:
        raise holds_other_files(dest)
    there = {*files.listing(dest, False)}
    has_splits = any(
        table_at(f"{dest}/{name}") is not None for name in there & {"train", *sources.splits}
    )
    if not (len(sources.splits) > 1 or (sources.splits and has_splits)):
        return {dest: sources.files}
    if table_at(dest) is not None:
        raise FileExistsError(
            f"{quoted(dest)} is one table, and the sources hold the splits "
            f"{' and '.join(sources.splits)}: import them to a new folder, or append one of them"
        )
    if there - sources.splits.keys() and not has_splits:
        raise holds_other_files(dest)
    return {f"{dest}/{name}": own for name, own in sources.splits.items()}


def _planned(
    runner: runners.InProcess,
    work: Work,
    parts: dict[Target, list[Part]],
    metadata: Metadata | None,
) -> dict[Target, Work]:
    """The splits are surveyed together, so that they have the same columns."""
    if not parts:
        return {}
    every = [part for own in parts.values() for part in own]
    stored = next((each.table.schema for each in parts if each.table is not None), None)
    plans, found = [each.plan for each in parts if each.plan], Survey()
    if len(plans) == len(parts):
        source = plans[0].source
    else:
        found = _survey(runner, work, every)
        source = _source(work, work.format().schema(found, stored), every, stored, metadata)
    if not (source.names or work.skips) and all(each.table is not None for each in parts):
        return {}  # a night with no records
    recipe, works = work.recipe.planned(source, _samples(work, every, source), stored), {}
    for target in parts:
        table, schema = target.table, recipe.table
        if table is not None:
            schema = appending.extended(table.schema, schema)
            imported = {*table.schema.names} & (target.ledger.columns or {*table.schema.names})
            given = [*recipe.table.names, *recipe.empty_columns]
            appending.check_none_missing(table, imported - {*(recipe.columns or ())}, given, found)
        works[target] = replace(
            work,
            recipe=replace(recipe, table=schema),
            journal=target.journal,
            appends=table is not None,
        )
    for target, own in works.items():
        target.begin(source, own.recipe.table, recipe.table.names)
    return works


def _survey(runner: runners.InProcess, work: Work, parts: Sequence[Part]) -> Survey:
    found: Survey = {}
    if work.format().needs_survey:
        with _progress("finding the schema", parts, parts) as progress:
            for more in runner.map(work.survey, parts, progress):
                found |= {trait: place for trait, place in more.items() if trait not in found}
    return found


def _source(
    work: Work,
    own: pa.Schema,
    parts: Sequence[Part],
    stored: pa.Schema | None,
    metadata: Metadata | None,
) -> pa.Schema:
    """The format's columns, and those that come from beside its files."""
    fields, wants = {field.name: field for field in own}, work.format().wants
    if work.format_name not in file_names.MEDIA:
        for field in partitions.fields_of((s.file for p in parts for s in p.spans), stored):
            if wants(field.name) and pa.types.is_null(
                fields.get(field.name, pa.field("", pa.null())).type
            ):
                fields[field.name] = field
    joined = {f.name: f for f in metadata.table.schema if wants(f.name)} if metadata else {}
    return pa.schema((fields | joined).values(), None if "label" in joined else own.metadata)


def _written(runner: runners.InProcess, work: Work, target: Target, parts: list[Part]) -> Outcome:
    left, reused = [p for p in parts if p.number not in target.finished], len(target.finished)
    with _progress("writing", parts, left) as progress:
        results = runner.map(work.write, left, progress)
        target.finished |= {part.number: done for part, done in zip(left, results, strict=True)}
    return target.commit(work.recipe.table, reused)


def _samples(work: Work, parts: Sequence[Part], source: pa.Schema) -> Iterator[pa.RecordBatch]:
    """For the functions to show their types on: the first rows together, and then each alone."""
    for part in parts:
        for records in work.records(part, source, work.format()):
            if isinstance(records, Records) and len(records.batch):
                yield (first := records.batch[:_TRIED_ROWS])
                yield from (first.slice(row, 1) for row in range(len(first)))
                return


def _progress(label: str, parts: Sequence[Part], left: Sequence[Part]) -> tqdm:
    total = sum(part.size for part in parts)
    done = total - sum(part.size for part in left)
    return tqdm(
        desc=label, total=total, initial=done, unit="B", unit_scale=True, delay=1, leave=False
    )


def _identity(sources: Sources, recipe: Recipe, given: Sequence[File]) -> dict[str, Any]:
    def digest(value: object) -> str:
        return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()

    identity = {
        "release of lancefeed": _FORMAT,
        "source files": digest([given, sources.classes, sources.metadata]),
        "--format": sources.format,
        "flags for reading": digest(recipe.options),
        "--columns": recipe.columns,
        "--tokenize": recipe.tokenize,
        "--chat": repr(recipe.chat),
        "--tokenizer": digest(recipe.tokenizer),
        "--transform": [
            (c.registered.name, c.registered.version, c.arguments) for c in recipe.calls
        ],
    }
    return json.loads(json.dumps(identity))
