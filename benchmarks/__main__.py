"""Runs the benchmarks, prints their tables as Markdown and draws the chart."""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

from benchmarks import report
from benchmarks.remote import call_by_name
from benchmarks.workloads import FILES, MAIN, WORKLOADS

SPAWN = multiprocessing.get_context("spawn")  # no measurement inherits another's threads or heap
REPEATS = 3


class Section(NamedTuple):
    function: str  # by name, so that each process imports only its own peers
    workloads: list[str] | None = None  # those that it runs on, one by one
    repeats: int | None = None  # where that is fixed


SECTIONS = {
    "throughput": Section("throughput:measure", list(WORKLOADS)),
    "decoding": Section("decoding:measure"),
    "media": Section("media:measure"),
    "forms": Section("throughput:forms", ["tabular", "images"]),
    "kept": Section("throughput:kept", MAIN),
    "ray": Section("throughput:beside_ray", MAIN),
    "loaders": Section("loaders:shuffled_rows", ["embeddings", "tokens"]),
    "language": Section("loaders:language"),
    "vision": Section("vision:measure"),
    "waiting": Section("conditions:waiting", ["embeddings", "tokens"]),
    "links": Section("conditions:links", ["embeddings", "tokens"]),
    "slow": Section("conditions:slow_worker"),
    "scale": Section("scale:measure", ["tokens"], repeats=1),
    "wide": Section("wide:measure"),
    "shuffling": Section("shuffling:measure"),
    "hosts": Section("hosts:measure"),
    "alone": Section("hosts:alone", MAIN),
    "packs": Section("packs:measure"),
    "choosing": Section("choosing:measure"),
    "features": Section("features:measure"),
    "import": Section("importing:measure", repeats=1),
    "writing": Section("writing:measure"),
    "store": Section("object_store:measure"),
}


def in_new_process(function: str, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(call_by_name, function, *arguments).result()


def write_workloads(names: list[str], folder: Path) -> None:
    missing = [WORKLOADS[name] for name in names if not (folder / f"{name}.done").exists()]
    with ProcessPoolExecutor(mp_context=SPAWN) as pool:
        tasks = [pool.submit(w.write_records, folder, n) for w in missing for n in range(FILES)]
        for task in [*tasks, *(pool.submit(each.write_table, folder) for each in missing)]:
            task.result()
    for each in missing:
        (folder / f"{each.name}.done").touch()


def measure(section: Section, workloads: list[str], folder: Path, repeats: int) -> dict:
    """It leaves the folder as it was."""
    before, repeats = set(folder.iterdir()), section.repeats or repeats
    try:
        if section.workloads is None:
            return in_new_process(section.function, folder, repeats)
        return {
            name: in_new_process(section.function, WORKLOADS[name], folder, repeats)
            for name in workloads
            if name in section.workloads
        }
    finally:
        for path in set(folder.iterdir()) - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(".bench"),
        help="needs about 14 GB; on a tmpfs, no contender's files can leave the page cache",
    )
    parser.add_argument("--sections", nargs="*", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=MAIN)
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--chart", type=Path, default=Path("docs/throughput.svg"))
    args = parser.parse_args()

    folder = args.folder.resolve()
    folder.mkdir(exist_ok=True)
    if any(SECTIONS[name].workloads for name in args.sections):
        write_workloads(args.workloads, folder)
    for name in args.sections:
        started = time.monotonic()
        results = measure(SECTIONS[name], args.workloads, folder, args.repeats)
        (folder / f"{name}.json").write_text(json.dumps(results, indent=1))
        print(f"## {name}\n\n{report.TABLES[name](results)}\n", flush=True)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        if name == "throughput" and set(MAIN) <= set(results):
            report.draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
