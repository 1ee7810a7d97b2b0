"""Results as Markdown tables and a chart."""

import math
from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.workloads import MAIN

LABELS = {
    "ordered": "lancefeed",
    "shuffled": "lancefeed, shuffled",
    "graph": "lancefeed, graph transport",
    "service": "tf.data service",
    "service shuffled": "tf.data service, 10,000-row shuffle",
    "embedded": "lancefeed, embedded",
    "tfrecord": "local TFRecord",
    "lance-tensorflow": "lance-tensorflow, local",
    "bare scan": "ceiling: bare Lance scan",
    "bare stream": "ceiling: bare gRPC stream",
}
RATIOS = {
    "ordered / tf.data service": ("ordered", "service"),
    "shuffled / ordered": ("shuffled", "ordered"),
    "shuffled / tf.data service, shuffled": ("shuffled", "service shuffled"),
    "graph / stream transport": ("graph", "ordered"),
    "batch 32 / tf.data service, the same": ("batch 32", "service batch 32"),
    "rows into `map` / tf.data service, the same": ("rows", "service rows"),
    "embedded / local TFRecord": ("embedded", "tfrecord"),
}
# Rows a second that one accelerator is assumed to take, for the sizing table.
APPETITE = {"tabular": 500_000, "embeddings": 50_000, "tokens": 2_000, "images": 2_500}


def short(number: float) -> str:
    return f"{number / 1e6:.2f}M" if number >= 1e6 else f"{number / 1e3:.3g}k"


def table(corner: str, results: dict, lines: dict[str, Callable[[dict], object]]) -> str:
    def cell(line: Callable[[dict], object], found: dict) -> object:
        try:
            return line(found)
        except KeyError:
            return "-"

    rows = [[label, *(cell(line, r) for r in results.values())] for label, line in lines.items()]
    return tabulate(rows, [corner, *results], "github", disable_numparse=True)


def throughput(results: dict) -> str:
    def speed(found: dict, name: str) -> float:
        return found[name]["rows_per_second"]

    def cpu(name: str, side: str) -> Callable[[dict], str]:
        return lambda r: f"{r[name][f'{side}_cpu_per_row'] / r['row_bytes'] * 1e9:.2f}"

    speeds = {label: lambda r, n=name: short(speed(r, n)) for name, label in LABELS.items()}
    ratios = {
        label: lambda r, a=a, b=b: f"{speed(r, a) / speed(r, b):.2f}x"
        for label, (a, b) in RATIOS.items()
    }
    costs = {
        f"{LABELS[name]}: {label}": cpu(name, side)
        for side, label in [("client", "trainer"), ("server", "worker")]
        for name in ("ordered", "shuffled", "graph", "service")
    }
    sized = {
        name: {
            "need": APPETITE[name],
            "cores": APPETITE[name] * r["shuffled"]["server_cpu_per_row"],
        }
        for name, r in results.items()
        if name in APPETITE
    }
    sizing = {"assumed rows/s for one accelerator": lambda r: f"{r['need']:,}"} | {
        f"{count} accelerators": lambda r, n=count: max(2, math.ceil(n * r["cores"] / 1.4))
        for count in (8, 64, 512)
    }
    return "\n\n".join(
        [
            table("rows/s", results, speeds),
            table("ratio", results, ratios),
            table("CPU-seconds per GB", results, costs),
            table("2-core workers at 70% load", sized, sizing),
        ]
    )


def waiting(results: dict) -> str:
    keys = next(iter(results.values()))
    return table("time lost to input", results, {k: lambda r, k=k: f"{r[k]:.1%}" for k in keys})


def links(results: dict) -> str:
    pairs = {
        "20 ms round trip / none": ("far", "near"),
        "1 Gbit/s: lz4 / none": ("slow lz4", "slow"),
        "1 Gbit/s: zstd / none": ("slow zstd", "slow"),
        "no limit: lz4 / none": ("near lz4", "near"),
        "no limit: zstd / none": ("near zstd", "near"),
    }
    lines = {label: lambda r, a=a, b=b: f"{r[a] / r[b]:.2f}x" for label, (a, b) in pairs.items()}
    return table("rows/s through a proxy", results, lines)


def scale(results: dict) -> str:
    def both(key: str, show: Callable[[float], str]) -> Callable[[dict], str]:
        return lambda r: f"{show(r['1x'][key])} / {show(r['10x'][key])}"

    seconds, megabytes = "{:.2f}".format, lambda size: f"{size / 1e6:.0f}"
    lines = {
        "shuffled rows/s": both("rows/s", short),
        "trainer's peak memory, MB": both("client bytes", megabytes),
        "worker's peak memory, MB": both("worker bytes", megabytes),
        "first batch, s": both("first ordered seconds", seconds),
        "first shuffled batch, s": both("first shuffled seconds", seconds),
        "six calls and the spec, s": both("chain seconds", seconds),
    }
    return table("1x / 10x the rows", results, lines)


def mixing(results: dict) -> str:
    lines = {
        "labels in a batch, first 10 steps": lambda r: f"{r[0]:.0f}",
        "labels in a batch, whole epoch": lambda r: f"{r[1]:.0f}",
        "rows/s": lambda r: short(r[2]),
    }
    return table("order", results, lines)


TABLES = {
    "throughput": throughput,
    "waiting": waiting,
    "links": links,
    "scale": scale,
    "mixing": mixing,
    "learning": lambda results: table("order", results, {"held-out accuracy": "{:.1%}".format}),
    "requests": lambda results: table("epoch", results, {"requests": "{:,}".format}),
}


def draw_chart(results: dict, path: Path) -> None:
    names = ["ordered", "shuffled", "graph", "service", "lance-tensorflow"]
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    for axes, workload in zip(figure.subplots(1, len(MAIN), sharey=True), MAIN, strict=True):
        speeds = [results[workload][name]["rows_per_second"] for name in names]
        bars = axes.barh(
            [LABELS[n] for n in names], speeds, color=["#1f6feb"] * 3 + ["#8b949e"] * 2
        )
        axes.bar_label(bars, list(map(short, speeds)), padding=3)
        axes.set(
            title=f"{workload}, rows/s", xticks=[], xlim=(0, 1.35 * max(speeds)), ylim=(4.6, -0.6)
        )
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "lancefeed"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
