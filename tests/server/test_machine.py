"""A worker's defaults follow what it may use, and stay within that."""

import itertools

import pytest

from lancefeed_server import machine
from lancefeed_server.machine import Memory, Sizes

GIB = 1 << 30


def test_the_whole_worker_fits_its_limit_or_half_of_a_shared_machine():
    for cores, gib, is_own in itertools.product(
        [1, 2, 16, 96], [4, 6, 24, 64, 1400], [True, False]
    ):
        sizes = Sizes.of(cores, Memory(gib * GIB, gib * GIB, is_own))
        each = sizes.memory_mib + 1.5 * sizes.cache_mib + 768
        assert sizes.processes * each + sizes.tables_mib <= gib * 1024 / (1 if is_own else 2)


def test_a_large_machine_is_used_and_flags_are_heeded():
    large = Memory(128 * GIB, 128 * GIB, True)
    assert Sizes.of(16, large) == Sizes(4, 4096, 2048, 97_280)
    assert Sizes.of(2, Memory(6 * GIB, 6 * GIB, True)) == Sizes(1, 2048, 1024, 1536)
    assert Sizes.of(16, large, processes=2, memory_mib=250).tables_mib == 200
    assert Sizes.of(16, large, tables_mib=0, cache_mib=9) == Sizes(4, 4096, 9, 0)


@pytest.mark.parametrize(
    ("line", "mount", "names"),
    [
        ("0::/job/step", "", ("memory.max", "memory.current", "", "max")),
        (
            "4:memory:/job/step",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 1 << 62),
        ),
    ],
)
def test_the_limit_may_be_that_of_a_cgroup_further_up(tmp_path, monkeypatch, line, mount, names):
    limit, usage, prefix, none = names
    (step := tmp_path / mount / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    (step / limit).write_text(f"{none}\n")
    (step.parent / limit).write_text(str(100 << 20))
    (step.parent / usage).write_text(str(90 << 20))
    stats = f"{prefix}active_file {20 << 20}\n{prefix}inactive_file {10 << 20}\n"
    (step.parent / "memory.stat").write_text(stats)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_cgroups", machine._cgroups.__wrapped__)
    assert Memory.now() == Memory(100 << 20, 40 << 20, True)
