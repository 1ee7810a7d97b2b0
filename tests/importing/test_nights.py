"""Random nights of `--append --replace`, beside a plain model of the files that a version holds."""

import gzip
import itertools
import os
import random
from datetime import timedelta
from pathlib import Path

import lance
import pytest

from support.arrays import flat
from support.sources import put
from support.tiers import sized


class Nights:
    def __init__(self, rng, command, monkeypatch):
        self.rng, self.command, self.monkeypatch = rng, command, monkeypatch
        self.numbers, self.root = itertools.count(), "in"
        self.files = {}  # the rows of each that is there, by its path
        self.held = {}  # the table's rows, by the path of their file
        self.versions = {}  # what `held` was at each

    def write(self, path, rows):
        text = "x\n" + "".join(f"{row}\n" for row in rows)
        put(f"{self.root}/{path}", text, "gzip" if path.endswith(".gz") else None)
        os.utime(f"{self.root}/{path}", ns=(0, next(self.numbers) * 10**9))
        self.files[path] = rows

    def some_rows(self):
        return [next(self.numbers) for _ in range(self.rng.randint(1, 3))]

    def add(self):
        self.write(f"{next(self.numbers)}/part.csv", self.some_rows())

    def correct(self):
        path = self.rng.choice(sorted(self.files))
        self.write(path, self.files[path][self.rng.randrange(2) :] + self.some_rows())

    def touch(self):
        path = self.rng.choice(sorted(self.files))
        self.write(path, self.files[path])

    def move(self):
        """Only a file that the table holds as it is, since one that changed too is a new one."""
        path = self.rng.choice(sorted(self.files))
        if self.held.get(path) != self.files[path]:
            return
        old, is_compressed = Path(self.root, path), path.endswith(".gz") or self.rng.random() < 0.5
        new = (
            f"{next(self.numbers)}.csv{'.gz' * path.endswith('.gz')}"
            if is_compressed
            else f"{path}.gz"
        )
        data = old.read_bytes()
        put(f"{self.root}/{new}", data if is_compressed else gzip.compress(data))
        old.unlink()
        self.files[new], self.held[new] = self.files.pop(path), self.held.pop(path)
        self.run()
        self.versions.clear()  # They know it by its old path.

    def move_source(self):
        os.rename(self.root, new := f"in{next(self.numbers)}")
        self.root = new

    def expire(self):
        if len(self.files) > 1:
            os.remove(f"{self.root}/{(path := min(self.files))}")
            del self.files[path]

    def restore(self):
        if self.versions:
            version = self.rng.choice(sorted(self.versions))
            lance.dataset("t", version=version).restore()
            self.held = dict(self.versions[version])

    def compact(self):
        lance.dataset("t").optimize.compact_files()

    def clean_up(self):
        lance.dataset("t").update_config({"note": str(next(self.numbers))})
        lance.dataset("t").cleanup_old_versions(timedelta(0), delete_unverified=True)
        self.versions.clear()

    def kill(self):
        """Just before the commit, or just after it."""
        is_after, before = self.rng.random() < 0.5, lance.dataset("t").version
        place = "target.Target._finish" if is_after else "commit.extended"
        self.add()
        with self.monkeypatch.context() as patch:
            patch.setattr(
                f"lancefeed_server.writing.importing.{place}", lambda *_: os.stat("killed")
            )
            self.command(self.root, "t", "--append", "--replace", fails=True)
        assert (lance.dataset("t").version > before) == is_after
        self.held |= self.files if is_after else {}

    def run(self):
        self.command(self.root, "t", "--append", "--replace")
        self.held |= self.files
        table = lance.dataset("t")
        assert sorted(table.to_table()["x"].to_pylist()) == sorted(flat(self.held.values()))
        self.versions[table.version] = dict(self.held)


MISHAPS = [
    "add",
    "add",
    "correct",
    "touch",
    "move",
    "move_source",
    "expire",
    "restore",
    "compact",
    "clean_up",
    "kill",
    "run",
    "run",
]


@pytest.mark.parametrize("seed", range(sized(8, long=80)))
def test_no_night_doubles_or_loses_a_row(command, monkeypatch, seed):
    nights = Nights(random.Random(seed), command, monkeypatch)
    for step in ["add", "run", *nights.rng.choices(MISHAPS, k=25), "run"]:
        print(step)
        getattr(nights, step)()
