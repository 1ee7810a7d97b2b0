"""Transforms that the tests' workers load."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import lancefeed


@lancefeed.transform(version=os.environ.get("FUNCTIONS_VERSION", 1))
def letters(batch, seeds, column="text", offset=0):
    codes = [[ord(letter) + offset for letter in text] for text in batch[column].to_pylist()]
    return batch.append_column("letters", pa.array(codes))


@lancefeed.transform(version=1)
def seeded(batch, seeds):
    return batch.append_column("seed", pa.array(seeds))


@lancefeed.transform(version=1)
def faulty(batch, seeds, fault, at):
    if not pc.any(pc.equal(batch["id"], at)).as_py():
        return batch
    if fault == "raise":
        raise ConnectionError("its own trouble")
    return batch.slice(1) if fault == "rows" else batch.append_column("extra", batch["id"])


@lancefeed.transform(version=1)
def slow(batch, seeds, seconds):
    """Says when each call ran, and for which worker."""
    started = time.time()
    time.sleep(seconds)
    values = {"process": os.getppid(), "started": started, "ended": time.time()}
    for name, value in values.items():
        batch = batch.append_column(name, pa.array(np.full(len(batch), value)))
    return batch


@lancefeed.transform(version=1)
def total(batch, seeds):
    return pa.record_batch({"total": sum(column.to_numpy() for column in batch.columns)})


@lancefeed.transform(version=1)
def clip(batch, seeds):
    return batch.set_column(1, "y", pc.min_element_wise(batch["y"], 5))


@lancefeed.transform(version=1, inputs=["x"])
def double_x(batch, seeds):
    given = np.full(len(batch), batch.num_columns)
    return pa.record_batch({"given": given, "x": pc.multiply(batch["x"], 2)})


@lancefeed.transform(version=1, inputs=["text"])
def text_length(batch, seeds):
    return pa.record_batch({"length": pc.utf8_length(batch["text"])})


class Panic(BaseException):
    pass


def _misbehave(batch, seeds, fault, at):
    if pc.any(pc.equal(batch["id"], at)).as_py():
        if fault == "segfault":
            signal.raise_signal(signal.SIGSEGV)
        elif fault == "exit":
            os._exit(3)
        elif fault == "panic":
            raise Panic("index out of bounds")
        elif fault == "spin":
            sum(range(1 << 62))  # which holds the GIL
        time.sleep(1e6)
    return batch


@lancefeed.transform(version=1)
def deadly(batch, seeds, fault, at):
    return _misbehave(batch, seeds, fault, at)


@lancefeed.transform(version=1, threads=4)
def deadly_threads(batch, seeds, fault, at):
    time.sleep(0.004 * len(batch))
    return _misbehave(batch, seeds, fault, at)


@lancefeed.transform(version=1)
def waits(batch, seeds, seconds, only=None, log=None):
    """That long for each row, or for one. WORKER_SLOWNESS multiplies it."""
    ids = batch["id"].to_pylist()
    if log:
        with Path(log).open("a") as file:
            file.write("".join(f"{each}\n" for each in ids))
    count = len(ids) if only is None else ids.count(only)
    time.sleep(seconds * count * float(os.environ.get("WORKER_SLOWNESS", 1)))
    return batch


_inside, _leaked = set(), []


@lancefeed.transform(version=1, threads=3)
def side_by_side(batch, seeds):
    _inside.add(threading.get_ident())
    time.sleep(0.01 * len(batch))
    together = len(_inside)
    _inside.remove(threading.get_ident())
    return batch.append_column("together", pa.array([together] * len(batch), pa.int8()))


@lancefeed.transform(version=1)
def leaky(batch, seeds):
    _leaked.append(b"x" * (40 << 20))
    return batch.append_column("held", pa.array([len(_leaked)] * len(batch), pa.int8()))


@lancefeed.transform(version=1, inputs=["id"])
def gated(batch, seeds, folder, at):
    """Notes each call's first row. At row `at` it waits for as long as there is a file "closed"."""
    ids = batch["id"].to_pylist()
    Path(folder, f"{ids[0]}-{os.getpid()}").write_text(os.environ.get("NODE", ""))
    while at in ids and Path(folder, "closed").exists():
        Path(folder, "waiting").write_text(os.environ.get("NODE", ""))
        time.sleep(0.05)
    return pa.record_batch({"seed": seeds})


@lancefeed.transform(version=1, inputs=["text"])
def shout(batch, seeds):
    return pa.record_batch({"text": pc.utf8_upper(batch["text"])})


@lancefeed.transform(version=os.environ.get("FUNCTIONS_VERSION", 1), inputs=["id"], cache=True)
def steady(batch, seeds, log, add=0):
    with Path(log).open("a") as file:
        file.write("." * len(batch))
    if 77 + add in batch["id"].to_pylist():
        raise ValueError("a bad row")
    return pa.record_batch({"steady": seeds + np.uint64(add)})


@lancefeed.transform(version=1, cache=True)
def same(batch, seeds):
    return batch


@lancefeed.transform(version=1, inputs=["a"], cache=True)
def b_from_a(batch, seeds, times):
    return pa.record_batch({"b": pc.add(pc.multiply(batch["a"], times), 100)})


@lancefeed.transform(version=1, inputs=["id"], on_error="mask")
def picky(batch, seeds, bad=(), fault="raise"):
    ids = batch["id"].to_pylist()
    if {*bad} & {*ids}:
        if fault == "segfault":
            signal.raise_signal(signal.SIGSEGV)
        raise {"raise": KeyError("no such word"), "disk": OSError(5, "I/O error")}[fault]
    pairs = pa.FixedSizeListArray.from_arrays(np.repeat(ids, 2).astype(np.int64), 2)
    records = [{"word": str(each), "codes": [each + 1]} for each in ids]
    kind = pa.struct({"word": pa.string(), "codes": pa.list_(pa.int64())})
    return pa.record_batch({"pair": pairs, "record": pa.array(records, kind)})


@lancefeed.transform(version=1, inputs=["id"], on_error="mask", cache=True)
def picky_kept(batch, seeds, bad):
    if bad in batch["id"].to_pylist():
        raise ValueError("a bad row")
    return pa.record_batch({"twice": pc.multiply(batch["id"], 2)})


@lancefeed.transform(version=1, inputs=["id"])
def inverse(batch, seeds):
    return {"inverse": np.array([1 / (key - 600) for key in batch["id"].to_pylist()])}


@lancefeed.transform(version=1, inputs=["id"])
def looked_up(batch, seeds):
    return {"name": [{}[key] for key in batch["id"].to_pylist()] or {}["none"]}


@lancefeed.transform(version=1, inputs=["id"])
def napping(batch, seeds):
    time.sleep(0.05)
    return batch


@lancefeed.transform(version=1, inputs=["id"])
def slow_pid(batch, seeds):
    time.sleep(0.001 * len(batch))
    return {"pid": [os.getpid()] * len(batch)}
