"""An import from start to end: survey the sources, write the parts, and commit them at once."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from lancefeed_core.messages import quoted
from lancefeed_server.storage import file_names, files
from lancefeed_server.writing import runners
from lancefeed_server.writing.importing import appending, ledger, partitions
from lancefeed_server.writing.importing.formats.dialect import dialect_of
from lancefeed_server.writing.importing.formats.format import Broken, Records, Refuted, Survey
from lancefeed_server.writing.importing.metadata import Metadata
from lancefeed_server.writing.importing.parts import Part, Work, parts_of
from lancefeed_server.writing.importing.recipe import Recipe
from lancefeed_server.writing.importing.sources import Sources
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.target import (
    Outcome,
    Request,
    Target,
    holds_other_files,
    table_at,
)
from lancefeed_server.writing.lock import locked

_FORMAT = 3  # of the journal, and of how sources are cut into parts
_TRIED_ROWS = 64


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    skipped: Sequence[str] = ()  # of the metadata
    empty_columns: Sequence[str] = ()
    header: Sequence[str] = ()  # of the first file of separated text


def run(
    sources: Sources,
    dest: str,
    recipe: Recipe,
    appends: bool,
    replaces: bool,
    skips: bool,
    processes: int | None,
    ray: str | None,
) -> Report:
    work = Work(sources.format, sources.classes, recipe, skips)
    with ExitStack() as stack:
        tables = _tables(sources, dest)
        # A run that was stopped between two splits has made the first table.
        may_exist = appends or (len(tables) > 1 and None in map(table_at, tables))
        identity_of, has_metadata = partial(_identity, sources, recipe), bool(sources.metadata)
        request = Request(may_exist, replaces, recipe.functions, has_metadata, identity_of)
        targets = [
            Target(own, given, request, stack.enter_context(locked(own, ledger.FOLDER, "import")))
            for own, given in tables.items()
        ]
        pending = [each for each in targets if not each.outcome]
        broken: list[Broken] = []
        metadata = None
        if sources.metadata and pending:
            metadata = Metadata.read(sources.metadata, recipe.options, sources.files, broken)
            if not skips:  # so that it stops before anything is written
                broken += metadata.unlisted(f.location for each in pending for f in each.files)
        skipped = list(map(work.passed_over, broken))
        parts = {each: parts_of(each.files, work.format(), metadata) for each in pending}
        try:
            empty = _write(work, parts, metadata, processes, ray, may_propose=not ray)
        except Refuted:
            for target in pending:
                target.start_over()
            empty = _write(work, parts, metadata, processes, ray, may_propose=False)
        outcomes = [each.outcome for each in targets if each.outcome]
        return Report(outcomes, skipped, empty, _header(sources, recipe, pending))


def _write(
    work: Work,
    parts: dict[Target, list[Part]],
    metadata: Metadata | None,
    processes: int | None,
    ray: str | None,
    may_propose: bool,
) -> list[str]:
    """Gives each target its outcome. Returns the columns that never have a value."""
    if not parts:
        return []
    with closing(runners.runner(sum(map(len, parts.values())), processes, ray)) as runner:
        works = (may_propose and _proposed(work, parts)) or _planned(runner, work, parts, metadata)
        for target, own in works.items():
            target.begin(own.recipe.source, own.recipe.table, own.written, own.is_proposed)
        for target, own in works.items():
            target.outcome = _written(runner, own, target, parts[target])
        return own.recipe.empty_columns


def _header(sources: Sources, recipe: Recipe, written: Sequence[Target]) -> Sequence[str]:
    if sources.format != "csv" or not written:
        return ()
    return dialect_of(written[0].files[0].location, recipe.options).header


def _tables(sources: Sources, dest: str) -> dict[str, list[File]]:
    """Returns a table for each split, if there are several now or have been before."""
    if (info := files.info_of(dest)) and info.is_file:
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


def _proposed(work: Work, parts: dict[Target, list[Part]]) -> dict[Target, Work] | None:
    """Takes the types of the first rows, and has each later row checked as it is written.

    That saves a survey, but a row that refutes them wastes what has been written. So it is only
    for one table that gets no new column, and for rows that cost little.
    """
    (target, own), recipe = next(iter(parts.items())), work.recipe
    is_costly = recipe.transforms or recipe.tokenize or recipe.chat or recipe.named_files
    if is_costly or target.plan or len(parts) > 1:
        return None
    try:
        if (found := work.format().propose([part.spans for part in own])) is None:
            return None
        works = _works(replace(work, is_proposed=True), parts, found, None)
    except ValueError:  # A whole survey may find otherwise, and else says what is wrong.
        return None
    has_new_columns = target.table is not None and works[target].recipe.table != target.table.schema
    return None if has_new_columns else works


def _planned(
    runner: runners.InProcess,
    work: Work,
    parts: dict[Target, list[Part]],
    metadata: Metadata | None,
) -> dict[Target, Work]:
    """Plans the import of each table.

    The splits are surveyed together, so that they have the same columns.
    """
    if all(plans := [each.plan for each in parts]) and (plan := plans[0]):
        return _works(replace(work, is_proposed=plan.is_proposed), parts, {}, metadata, plan.source)
    found = _survey(runner, work, [part for own in parts.values() for part in own])
    return _works(work, parts, found, metadata)


def _works(
    work: Work,
    parts: dict[Target, list[Part]],
    found: Survey,
    metadata: Metadata | None,
    source: pa.Schema | None = None,
) -> dict[Target, Work]:
    every = [part for own in parts.values() for part in own]
    stored = next((each.table.schema for each in parts if each.table is not None), None)
    for target in parts if not work.recipe.columns else ():
        appending.check_one_table(found, {file.location for file in target.files})
    if source is None:
        source = work.format().schema(found, stored)
        if source.names or stored is None or metadata:
            source = _source(work, source, every, stored, metadata)
    is_empty_night = not source.names and all(each.table is not None for each in parts)
    recipe, works = work.recipe, {}
    if not is_empty_night:
        recipe = recipe.planned(source, _samples(work, every, source), stored)
    for target in parts:
        table, schema = target.table, recipe.table
        if table is not None and is_empty_night:
            schema = table.schema
        elif table is not None:
            schema = appending.extended(table.schema, schema)
            imported = {*table.schema.names} & (target.ledger.columns or {*table.schema.names})
            given = [*recipe.table.names, *recipe.empty_columns]
            appending.check_none_missing(table, imported - {*(recipe.columns or ())}, given, found)
        works[target] = replace(
            work,
            recipe=replace(recipe, table=schema),
            journal=target.journal,
            appends=table is not None,
            written=recipe.table.names,
        )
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
    """Returns the format's columns, and those that come from beside its files."""
    fields, wants = {field.name: field for field in own}, work.format().wants
    if work.format_name not in file_names.MEDIA:
        for field in partitions.fields_of((s.file for p in parts for s in p.spans), stored):
            if wants(field.name) and pa.types.is_null(
                fields.get(field.name, pa.field("", pa.null())).type
            ):
                fields[field.name] = field
    joined = {f.name: f for f in metadata.table.schema if wants(f.name)} if metadata else {}
    for name in joined.keys() & fields.keys() & {"image", "audio", "video"}:
        raise ValueError(
            f"the metadata has a column {quoted(name)}, which is the name for the files' bytes: "
            f"rename it, or import the metadata file itself with --files '{name}={{file_name}}'"
        )
    return pa.schema((fields | joined).values(), None if "label" in joined else own.metadata)


def _written(runner: runners.InProcess, work: Work, target: Target, parts: list[Part]) -> Outcome:
    left, reused = [p for p in parts if p.number not in target.finished], len(target.finished)
    with _progress("writing", parts, left) as progress:
        results = runner.map(work.write, left, progress)
        target.finished |= {part.number: done for part, done in zip(left, results, strict=True)}
    return target.commit(work.recipe.table, reused)


def _samples(work: Work, parts: Sequence[Part], source: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yields the batches on which the functions show their types: the first rows together, and then
    each alone."""
    for part in parts:
        for records in work.records(part, source, work.format()):
            if isinstance(records, Records) and len(records.batch):
                yield (first := records.batch[:_TRIED_ROWS])
                yield from (first.slice(row, 1) for row in range(len(first)))
                return


def _progress(label: str, parts: Sequence[Part], left: Sequence[Part]) -> tqdm:
    total = sum(part.size for part in parts)
    return runners.progress_bar(label, total, total - sum(part.size for part in left))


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
        "--files": repr(recipe.named_files),
        "--transform": recipe.functions,
    }
    return json.loads(json.dumps(identity))
