"""The program cache never gives stale code, and no state of the disk is an error."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from qjit.compilation import cache
from qjit_passes import pipeline
from qjit_runtime import llvm
from qjit_runtime.store import Store

OFFSET = 1.0


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """An empty cache, with the one in memory turned off."""
    qjit.qjit(jnp.cos)(0.0)  # loads the kernels from the usual place
    monkeypatch.setenv("QJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("QJIT_CACHE_MB", raising=False)
    monkeypatch.setattr(cache, "_RECENT_BYTES", 0)
    monkeypatch.setattr(cache, "_recent", cache._Recent())
    return tmp_path / "cache" / "programs"


@pytest.fixture
def compilations(monkeypatch):
    done, lower = [], pipeline.lower
    monkeypatch.setattr(pipeline, "lower", lambda *args: done.append(1) or lower(*args))
    return done


def shifted(table=1.0, **options):
    return qjit.qjit(lambda x: jnp.sum(x * table) + OFFSET, **options)(2.0)


def test_an_equal_program_is_compiled_once_and_stored_privately(disk, compilations):
    assert [shifted(), shifted(), shifted(seed=1)] == [3, 3, 3]
    assert len(compilations) == 1
    (entry,) = disk.iterdir()
    assert [path.stat().st_mode & 0o777 for path in (entry, disk)] == [0o600, 0o700]


def test_closures_globals_and_the_machine_are_in_the_key(disk, compilations, monkeypatch):
    table = np.zeros(5000)
    assert shifted(table) == 1
    table[2500] = 1
    assert shifted(table) == 3
    monkeypatch.setitem(globals(), "OFFSET", 1 + 2**-50)
    assert shifted(table) == 3 + 2**-50
    monkeypatch.setattr(llvm, "fingerprint", lambda: "another CPU")
    shifted(table)
    assert len(compilations) == 4


def test_programs_that_differ_in_one_detail_differ_in_code(disk):
    def run(zero, swap, axis, compare):
        def function(a, b):
            left, right = (b, a) if swap else (a, b)
            return jnp.signbit(a * zero), jnp.sum(left - right, axis), compare(a, b)

        a, b = np.array([[1.0, 2.0], [3.0, 5.0]]), np.full((2, 2), 2.0)
        assert jax.tree.all(jax.tree.map(np.array_equal, qjit.qjit(function)(a, b), function(a, b)))

    usual = {"zero": 0.0, "swap": False, "axis": 0, "compare": jnp.less}
    for change in [{}, {"zero": -0.0}, {"swap": True}, {"axis": 1}, {"compare": jnp.less_equal}]:
        run(**usual | change)


def test_cached_code_has_this_functions_callbacks_and_options(disk):
    def run(factor, **options):
        def function(x):
            qjit.debug_assert(x > 0, "not positive")
            return qjit.pure_callback(lambda x: x * factor, float)(x)

        return qjit.qjit(function, **options)

    assert [run(2)(1.0), run(3)(1.0), run(3, disable_assertions=True)(-1.0)] == [2, 3, -3]
    with pytest.raises(RuntimeError, match=r"test_cache.py:\d+: not positive"):
        run(3)(-1.0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"ELF", b"elf") + b"!"),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "truncated", "changed", "writable by others"],
)
def test_a_damaged_entry_is_rebuilt(damage, disk, compilations):
    shifted()
    damage(*disk.iterdir())
    assert [shifted(), shifted()] == [3, 3]
    assert len(compilations) == 2


def test_a_disk_that_cannot_be_written_only_costs_time(disk, compilations, monkeypatch):
    def full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert shifted() == 3
    assert not list(disk.iterdir())
    monkeypatch.setenv("QJIT_CACHE_DIR", __file__)
    assert shifted() == 3
    assert len(compilations) == 2


def test_the_cache_can_be_turned_off(disk, monkeypatch):
    monkeypatch.setenv("QJIT_CACHE_MB", "0")
    assert shifted() == 3
    assert not disk.exists()


def test_the_entries_used_longest_ago_make_room(disk, monkeypatch):
    monkeypatch.setenv("QJIT_CACHE_MB", "1")
    store = Store("programs")
    for age, name in enumerate("abc"):
        store.write(name, bytes(300_000))
        os.utime(disk / name, (age, age))
    assert store.read("a") == bytes(300_000)
    store.write("d", bytes(300_000))
    store.write("too large", bytes(2_000_000))
    assert sorted(path.name for path in disk.iterdir()) == ["a", "c", "d"]
