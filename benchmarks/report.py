"""Results as Markdown tables and a chart."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.workloads import MAIN

LABELS = {
    "shuffled": "lancefeed, shuffled",
    "grpc shuffled": "lancefeed by gRPC alone, shuffled",
    "service shuffled": "tf.data service, 10,000-row shuffle",
    "ordered": "lancefeed",
    "grpc": "lancefeed by gRPC alone",
    "service": "tf.data service",
    "prebatched": "tf.data service, pre-batched",
    "numpy": "Feed to NumPy",
    "torch": "Feed to PyTorch",
    "kept": "lancefeed, from memory",
    "service cache": "tf.data service with `cache()`",
    "ray": "Ray Data",
    "ray ordered": "Ray Data with no shuffle",
    "grain": "Grain",
    "mosaic": "Mosaic Streaming",
    "lancedb": "LanceDB's loader",
}
RATIOS = {
    "shuffled / tf.data service, shuffled": ("shuffled", "service shuffled"),
    "the same, by gRPC alone": ("grpc shuffled", "service shuffled"),
    "shuffled / release 0.2.0, shuffled": ("shuffled", "earlier"),
    "from memory / tf.data service": ("kept", "service shuffled"),
    "from memory / tf.data service with `cache()`": ("kept", "service cache"),
    "from memory / release 0.2.0": ("kept", "earlier"),
    "from memory / not kept, into NumPy": ("kept numpy", "unkept numpy"),
    "from `--cache-dir` / not kept, into NumPy": ("disk numpy", "unkept numpy"),
    "a new worker's first epoch, kept / not kept": ("first", "first unkept"),
    "tf.data / NumPy, from memory": ("kept", "kept numpy"),
    "tf.data / NumPy, not kept": ("unkept", "unkept numpy"),
    "NumPy / Ray Data": ("numpy", "ray"),
    "NumPy / Ray Data with no shuffle": ("numpy", "ray ordered"),
    "ordered / tf.data service": ("ordered", "service"),
    "ordered, by gRPC alone / tf.data service": ("grpc", "service"),
    "ordered / tf.data service, pre-batched": ("ordered", "prebatched"),
    "shuffled / ordered": ("shuffled", "ordered"),
    "graph / stream transport": ("graph", "ordered"),
    "batch 32 / tf.data service, the same": ("batch 32", "service batch 32"),
    "rows into `map` / tf.data service, the same": ("rows", "service rows"),
    "embedded / local TFRecord": ("embedded", "tfrecord"),
    "embedded / lance-tensorflow": ("embedded", "lance-tensorflow"),
    "ordered / a bare Lance scan": ("ordered", "bare scan"),
    "ordered / a bare gRPC stream": ("ordered", "bare stream"),
    "NumPy / Grain": ("numpy", "grain"),
    "PyTorch / Grain": ("torch", "grain"),
    "NumPy / Mosaic": ("numpy", "mosaic"),
    "PyTorch / Mosaic": ("torch", "mosaic"),
    "NumPy / LanceDB": ("numpy", "lancedb"),
    "PyTorch / LanceDB": ("torch", "lancedb"),
}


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


def ratio(ours: dict, theirs: dict) -> str:
    """The median, lowest and highest of the turns' own, whose two sides share their noise."""
    turns = [a / b for a, b in zip(ours["repeats"], theirs["repeats"], strict=True)]
    return f"{median(turns):.2f}x ({min(turns):.2f}-{max(turns):.2f})"


def cpu_per_row(rate: dict) -> float:
    return rate["client_cpu_per_row"] + rate["server_cpu_per_row"]


def throughput(results: dict) -> str:
    def cpu(name: str, side: str) -> Callable[[dict], str]:
        return lambda r: f"{r[name][f'{side}_cpu_per_row'] / r['row_bytes'] * 1e9:.2f}"

    run = next(iter(results.values()))
    speeds = {
        label: lambda r, n=name: short(r[n]["rows_per_second"])
        for name, label in LABELS.items()
        if name in run
    }
    ratios = {
        label: lambda r, a=a, b=b: ratio(r[a], r[b])
        for label, (a, b) in RATIOS.items()
        if a in run and b in run
    }
    tables = [table("ratio", results, ratios)]
    if "graph" not in run:  # or ordered rows would have a second figure
        tables.append(table("rows/s", results, speeds))
    if "service" in run:
        costs = {
            f"{LABELS[name]}: {label}": cpu(name, side)
            for side, label in [("client", "trainer"), ("server", "worker")]
            for name in ("shuffled", "ordered", "grpc", "service")
        }
        tables.append(table("CPU-seconds per GB", results, costs))
    if "settings" in run:
        tables.append(
            table("peers' best", results, {"settings": lambda r: "; ".join(r["settings"])})
        )
    return "\n\n".join(tables)


def decoding(results: dict) -> str:
    """Each job's first contender is lancefeed."""
    rows = [
        [
            job,
            name,
            f"{rate['rows_per_second']:,.0f}",
            ratio(next(iter(rates.values())), rate) if at else "",
            f"{rate['client_cpu_per_row'] * 1e3:.2f}" if rate["client_cpu_per_row"] else "",
        ]
        for job, rates in results.items()
        for at, (name, rate) in enumerate(rates.items())
    ]
    headers = ["job", "loader", "rows/s", "lancefeed over it", "trainer's CPU for a row, ms"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def language(results: dict) -> str:
    ours, theirs = results["lancefeed"], results["grain"]
    rows = [
        ["lancefeed, tokens/s", short(ours["rows_per_second"])],
        [f"Grain with {results['settings']}, tokens/s", short(theirs["rows_per_second"])],
        ["lancefeed / Grain", ratio(ours, theirs)],
        ["bytes that one of 8 hosts reads, over its share", f"{results['read over share']:.2f}x"],
    ]
    return tabulate(rows, ["packed, mixed and shuffled", ""], "github", disable_numparse=True)


def wide(results: dict) -> str:
    lines = {
        "CPU for a row on both sides, µs": lambda r: f"{cpu_per_row(r) * 1e6:.0f}",
        "over plain Lance": lambda r: f"{cpu_per_row(r) / cpu_per_row(results['lance']):.1f}x",
    }
    return table("2,000 columns", results, lines)


def waiting(results: dict) -> str:
    keys = next(iter(results.values()))
    return table("time lost to input", results, {k: lambda r, k=k: f"{r[k]:.1%}" for k in keys})


def links(results: dict) -> str:
    pairs = {
        "20 ms round trip / none": ("far", "near"),
        "1 Gbit/s: lz4 / none": ("slow lz4", "slow"),
        "1 Gbit/s: zstd / none": ("slow zstd", "slow"),
        "no limit: zstd / none": ("near zstd", "near"),
    }
    lines = {label: lambda r, a=a, b=b: ratio(r[a], r[b]) for label, (a, b) in pairs.items()}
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


def shuffling(results: dict) -> str:
    forms = {"labels": "{:.0f}".format, "rows/s": short, "accuracy": "{:.1%}".format}
    names = {"labels": "labels in a batch", "rows/s": "rows/s", "accuracy": "held-out accuracy"}
    lines = {
        f"{who}: {names[key]}": lambda r, hosts=hosts, key=key: forms[key](r[hosts][key])
        for hosts, who in [("1", "one host"), ("64", "one of 64")]
        for key in forms
    }
    return table("order", results, lines)


def hosts(results: dict) -> str:
    rows = [
        [name, f"{one:.2f}", f"{four:.2f}", f"{most:.0%}"]
        for name, (one, _, four, most) in results.items()
    ]
    headers = [
        "bytes read over bytes delivered",
        "one worker",
        "four workers",
        "the busiest one's share",
    ]
    return tabulate(rows, headers, "github", disable_numparse=True)


def object_store(results: dict) -> str:
    forms = ["{:.2f}", "{:.2f}", "{:,.0f}", "{:.2f}", "{:,.0f}"]
    rows = [[name, *map(str.format, forms, found)] for name, found in results.items()]
    headers = [
        "",
        "first batch, s",
        "first epoch, s",
        "its requests",
        "second epoch, s",
        "its requests",
    ]
    return tabulate(rows, headers, "github", disable_numparse=True).replace("nan", "-  ")


def importing(results: dict) -> str:
    rows = []
    for kind, runs in results.items():
        ours = median(runs["lancefeed"])
        for name, seconds in list(runs.items())[1:]:
            theirs = median(seconds)
            rows.append([kind, name, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}x"])
    headers = ["source", "peer", "lancefeed, s", "peer, s", "our speed over its"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def packs(results: dict) -> str:
    headers = ["packed", "index, MiB for a billion", "first plan, s", "after a restart, s"]
    headers += ["an epoch's first step, s", "worker's peak, MiB"]
    rows = [[name, *found] for name, found in results["packs"].items()]
    first, tenth, step = results["sources"]
    last = f"1,000 sources, CPU-s: first batch {first:.1f}, ten {tenth:.1f}, then each {step:.3f}"
    return f"{tabulate(rows, headers, 'github', floatfmt='.2f')}\n\n{last}"


def choosing(results: dict) -> str:
    rates, (seconds, peak, plain, size) = results["rates"], results["large"]
    names = [name for each in rates.values() for name in each if name != "plain"]
    lines = {name: lambda r, name=name: ratio(r[name], r["plain"]) for name in names}
    return (
        f"{table('over the plain shuffle', rates, lines)}\n\n"
        f"100M rows after ten changes: {seconds:.1f} s to the first batch, {peak:.0f} MiB at the "
        f"worker's peak ({plain:.0f} for a plain shuffle), and a state of {size:,} bytes"
    )


def features(results: dict) -> str:
    rates = {
        "over the same values stored": lambda r: ratio(r["made"], r["stored"]),
        "rows/s": lambda r: f"{r['made']['rows_per_second']:,.0f}",
    }
    planning, (rows, alone, peak) = results["planning"], results["images"]
    lines = {name: lambda r, name=name: f"{r[name]:,.2f}" for name in planning["5M"]}
    return (
        f"{table('shuffled', results['rates'], rates)}\n\n{table('clicks', planning, lines)}\n\n"
        f"Joined images: {rows:,.0f} rows/s, at a peak of {peak:.0f} MiB ({alone:.0f} without them)"
    )


def writing(results: dict) -> str:
    def middle(turns: list[dict], way: str, at: int) -> float:
        return median(turn[way][at] for turn in turns)

    lines = {
        "`write_columns`, s": lambda r: f"{middle(r, 'write_columns', 0):.2f}",
        "`add_columns`, s": lambda r: f"{middle(r, 'add_columns', 0):.2f}",
        "our speed over its": lambda r: (
            f"{middle(r, 'add_columns', 0) / middle(r, 'write_columns', 0):.2f}x"
        ),
        "our peak, MiB": lambda r: f"{middle(r, 'write_columns', 1):,.0f}",
    }
    return table("768 floats a row", results, lines)


def vision(results: dict) -> str:
    def speeds(turns: list[dict], name: str) -> list[float]:
        return [turn[name]["tokens_per_second"] for turn in turns]

    def ratios(turns: list[dict]) -> str:
        each = [
            a / b for a, b in zip(speeds(turns, "lancefeed"), speeds(turns, "trl"), strict=True)
        ]
        return f"{median(each):.2f}x ({min(each):.2f}-{max(each):.2f})"

    lines = {
        "lancefeed, tokens/s": lambda r: f"{median(speeds(r, 'lancefeed')):,.0f}",
        "datasets, DataLoader and TRL, tokens/s": lambda r: f"{median(speeds(r, 'trl')):,.0f}",
        "lancefeed / those": ratios,
        "padding, lancefeed": lambda r: f"{median(t['lancefeed']['padding'] for t in r):.0%}",
        "padding, TRL": lambda r: f"{median(t['trl']['padding'] for t in r):.0%}",
    }
    return table("chats with images", results, lines)


def slow_worker(ratios: list[float]) -> str:
    return f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f}) the time of the two alone"


def alone(results: dict) -> str:
    lines = {f"one of {count}": lambda r, at=at: f"{r[at]:.2f}" for at, count in enumerate((8, 64))}
    return table("bytes read over its share", results, lines)


TABLES = {
    "alone": alone,
    "choosing": choosing,
    "features": features,
    "writing": writing,
    "packs": packs,
    "import": importing,
    "throughput": throughput,
    "forms": throughput,
    "kept": throughput,
    "ray": throughput,
    "slow": slow_worker,
    "loaders": throughput,
    "decoding": decoding,
    "media": decoding,
    "language": language,
    "vision": vision,
    "wide": wide,
    "waiting": waiting,
    "links": links,
    "scale": scale,
    "shuffling": shuffling,
    "hosts": hosts,
    "store": object_store,
}


def draw_chart(results: dict, path: Path) -> None:
    names = ["shuffled", "service shuffled", "ordered", "service", "prebatched"]
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    for axes, workload in zip(figure.subplots(1, len(MAIN), sharey=True), MAIN, strict=True):
        speeds = [results[workload][name]["rows_per_second"] for name in names]
        bars = axes.barh(
            [LABELS[n] for n in names],
            speeds,
            color=["#8b949e" if "service" in LABELS[n] else "#1f6feb" for n in names],
        )
        axes.bar_label(bars, list(map(short, speeds)), padding=3)
        axes.set(
            title=f"{workload}, rows/s", xticks=[], xlim=(0, 1.35 * max(speeds)), ylim=(4.6, -0.6)
        )
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "lancefeed"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
