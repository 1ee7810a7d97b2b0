"""An import from start to end: survey the sources, write the parts, and commit them at once."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import joblib
import lance
import pyarrow as pa
from lance.fragment import FragmentMetadata
from tqdm import tqdm

from lancefeed_core.messages import quoted
from lancefeed_server.importing import files, runners
from lancefeed_server.importing.formats.format import Records, Survey
from lancefeed_server.importing.journal import FOLDER, Journal, Written
from lancefeed_server.importing.parts import Part, Work, parts_of
from lancefeed_server.importing.recipe import Recipe
from lancefeed_server.importing.sources import Sources

_FORMAT = 1  # of the journal, and of how sources are cut into parts
_TRIED_ROWS = 64


@dataclass(frozen=True)
class Outcome:
    table: lance.LanceDataset
    rows: int
    size: int
    skipped: list[str]
    reused_parts: int


def run(
    sources: Sources,
    dest: str,
    recipe: Recipe,
    appends: bool,
    skips: bool,
    processes: int | None,
    ray: str | None,
) -> Outcome:
    journal, identity = Journal(dest), _identity(sources, recipe, appends)
    begun, existing = journal.plan(), _table_at(dest)
    finished = journal.finished() if begun else {}
    # An earlier run may have been killed after its commit, before it tidied up.
    if existing is not None and _is_committed(finished, existing):
        if begun and begun[0] == identity:
            return _finish(journal, existing, finished, len(finished))
        begun, finished = None, {}
    _check_dest(dest, appends, existing, has_journal=bool(begun))
    if begun and finished:
        _check_same(begun[0], identity, journal.folder if appends else dest)
    work = Work(sources.format, sources.subfolders, recipe, skips, journal, appends)
    parts, stored = parts_of(sources.files, work.format()), getattr(existing, "schema", None)
    left, reused = [part for part in parts if part.number not in finished], len(finished)
    with closing(runners.runner(min(len(left), processes or joblib.cpu_count()), ray)) as runner:
        source = begun[1] if begun and finished else _survey(runner, work, parts, stored)
        work = replace(work, recipe=recipe.planned(source, _samples(work, parts, source), stored))
        if not finished:
            journal.begin(identity, source)
        with _progress("writing", parts, left) as progress:
            results = runner.map(work.write, left, progress)
            finished |= {part.number: done for part, done in zip(left, results, strict=True)}
    table = _commit(dest, work.recipe.table, _fragments(finished), existing)
    return _finish(journal, table, finished, reused)


def _survey(
    runner: runners.InProcess, work: Work, parts: Sequence[Part], stored: pa.Schema | None
) -> pa.Schema:
    found: Survey = {}
    if work.format().needs_survey:
        with _progress("finding the schema", parts, parts) as progress:
            for more in runner.map(work.survey, parts, progress):
                found |= {trait: place for trait, place in more.items() if trait not in found}
    return work.format().schema(found, stored)


def _samples(work: Work, parts: Sequence[Part], source: pa.Schema) -> Iterator[pa.RecordBatch]:
    """For the functions to show their types on: the first rows together, and then each alone."""
    for part in parts:
        for records in work.format().read(part.spans, source):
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


def _identity(sources: Sources, recipe: Recipe, appends: bool) -> dict[str, Any]:
    def digest(value: object) -> str:
        return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()

    identity = {
        "release of lancefeed": _FORMAT,
        "source files": digest([sources.files, sources.subfolders]),
        "--format": sources.format,
        "--columns": recipe.columns,
        "--tokenize": recipe.tokenize,
        "--tokenizer": digest(recipe.tokenizer),
        "--transform": [
            (c.registered.name, c.registered.version, c.arguments) for c in recipe.calls
        ],
        "--append": appends,
    }
    return json.loads(json.dumps(identity))


def _check_same(theirs: dict[str, Any], ours: dict[str, Any], leftovers: str) -> None:
    if changed := [key for key in ours if theirs.get(key) != ours[key]]:
        raise ValueError(
            f"an unfinished import into this table had other {' and '.join(changed)}. Run it as it "
            f"was, or delete {quoted(leftovers)} to start afresh"
        )


def _table_at(dest: str) -> lance.LanceDataset | None:
    return lance.dataset(dest) if files.listing(f"{dest}/_versions", False) else None


def _check_dest(
    dest: str, appends: bool, existing: lance.LanceDataset | None, has_journal: bool
) -> None:
    if existing is not None:
        if not appends:
            raise FileExistsError(f"{quoted(dest)} is a table already: to add to it, pass --append")
    elif appends:
        raise FileNotFoundError(f"--append: there is no table at {quoted(dest)}")
    elif files.info_of(dest).is_file or (
        not has_journal and {*files.listing(dest, False)} - {FOLDER}
    ):
        raise FileExistsError(
            f"{quoted(dest)} holds other files. The last argument names the new table"
        )


def _fragments(finished: dict[int, Written]) -> list[FragmentMetadata]:
    texts = (text for number in sorted(finished) for text in finished[number].fragments)
    return list(map(FragmentMetadata.from_json, texts))


def _is_committed(finished: dict[int, Written], table: lance.LanceDataset) -> bool:
    ours = {fragment.files[0].path for fragment in _fragments(finished)}
    return bool(ours) and any(each.metadata.files[0].path in ours for each in table.get_fragments())


def _commit(
    dest: str,
    schema: pa.Schema,
    fragments: list[FragmentMetadata],
    existing: lance.LanceDataset | None,
) -> lance.LanceDataset:
    if existing is not None:
        appending = lance.LanceOperation.Append(fragments)
        return (
            lance.LanceDataset.commit(dest, appending, existing.version) if fragments else existing
        )
    if _table_at(dest) is not None:
        raise FileExistsError(f"something else has made a table at {quoted(dest)} meanwhile")
    # From version 0, Lance too refuses to replace a table.
    creating = lance.LanceOperation.Overwrite(schema, fragments)
    table = lance.LanceDataset.commit(
        dest, creating, read_version=0, max_retries=0, enable_stable_row_ids=True
    )
    kept = {file.path.partition(".")[0] for fragment in fragments for file in fragment.files}
    for name, info in files.listing(f"{dest}/data", False).items():
        if name.partition(".")[0] not in kept:  # of a part that was killed
            files.remove(f"{dest}/data/{name}", is_folder=not info.is_file)
    return table


def _finish(
    journal: Journal, table: lance.LanceDataset, finished: dict[int, Written], reused: int
) -> Outcome:
    journal.remove()
    fragments = _fragments(finished)
    ours = {file.path.partition(".")[0] for fragment in fragments for file in fragment.files}
    stored = files.listing(f"{journal.dest}/data", True).items()  # with the blobs' own files
    size = sum(info.size or 0 for name, info in stored if re.split("[./]", name)[0] in ours)
    skipped = [line for number in sorted(finished) for line in finished[number].skipped]
    return Outcome(table, sum(each.physical_rows for each in fragments), size, skipped, reused)
