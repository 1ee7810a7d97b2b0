"""Runs the benchmarks, prints their tables as Markdown and draws the chart."""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

from benchmarks import (
    choosing,
    conditions,
    decoding,
    hosts,
    importing,
    loaders,
    media,
    object_store,
    packs,
    report,
    scale,
    shuffling,
    throughput,
    wide,
)
from benchmarks.workloads import MAIN, WORKLOADS

PER_WORKLOAD = {
    "throughput": throughput.measure,
    "small": throughput.small,
    "ray": throughput.beside_ray,
    "ray-ordered": partial(throughput.beside_ray, shuffles=False),
    "forms": throughput.forms,
    "loaders": loaders.shuffled_rows,
    "waiting": conditions.waiting,
    "links": conditions.links,
    "scale": scale.measure,
    "alone": hosts.alone,
}
# To keep a whole run short, lesser sections have fewer workloads and repeats.
ONLY = {
    "throughput": list(WORKLOADS),
    "forms": ["tabular", "images"],
    "loaders": ["embeddings", "tokens"],
    "waiting": ["embeddings", "tokens"],
    "links": ["embeddings", "tokens"],
    "scale": ["tokens"],
    "alone": MAIN,
    "small": MAIN,
    "ray": MAIN,
    "ray-ordered": MAIN,
}
MOST_REPEATS = {"forms": 3, "loaders": 3, "shuffling": 3, "waiting": 3, "scale": 1, "import": 1}
MOST_REPEATS |= {"decoding": 3, "media": 3, "throughput": 3, "store": 3, "choosing": 3}
MOST_REPEATS |= {"small": 3, "ray": 3, "ray-ordered": 2, "slow": 3}
WHOLE = {
    "decoding": decoding.measure,
    "media": media.measure,
    "language": loaders.language,
    "wide": wide.measure,
    "shuffling": shuffling.measure,
    "hosts": hosts.measure,
    "packs": packs.measure,
    "choosing": choosing.measure,
    "slow": conditions.slow_worker,
    "import": importing.measure,
    "store": object_store.measure,
}
SECTIONS = [*PER_WORKLOAD, *WHOLE]


def in_new_process(function, *arguments):
    """No measurement inherits another's threads or heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(".bench"),
        help="needs about 20 GB; on a tmpfs, no contender's files can leave the page cache",
    )
    parser.add_argument("--sections", nargs="*", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=MAIN)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart", type=Path, default=Path("docs/throughput.svg"))
    args = parser.parse_args()

    folder = args.folder.resolve()
    folder.mkdir(exist_ok=True)
    for name in args.workloads if set(args.sections) & set(PER_WORKLOAD) else []:
        if not (folder / f"{name}.done").exists():
            in_new_process(WORKLOADS[name].write, folder)
    for section in args.sections:
        repeats = min(args.repeats, MOST_REPEATS.get(section, args.repeats))
        if section in WHOLE:
            results = in_new_process(WHOLE[section], folder, repeats)
        else:
            results = {
                name: in_new_process(PER_WORKLOAD[section], WORKLOADS[name], folder, repeats)
                for name in args.workloads
                if name in ONLY[section]
            }
        (folder / f"{section}.json").write_text(json.dumps(results, indent=1))
        print(f"## {section}\n\n{report.TABLES[section](results)}\n", flush=True)
        if section == "throughput" and set(MAIN) <= set(results):
            report.draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
