"""The thread pool: every item once, from concurrent callers and after a fork."""

import concurrent.futures
import ctypes
import multiprocessing
import os

import numpy as np
import pytest

from qjit_runtime import threads
from qjit_runtime.kernel import Library, Ptr, export, kernel
from qjit_runtime.kernel import intrinsics as k
from simulator.driver import setting


@kernel
def _count(data: Ptr, item: int) -> None:
    for _ in range(200):
        k.atomic_add(k.cast(Ptr[int], data) + item, 1)


@export
def count_in_parallel(counts: Ptr, items: int, jobs: int) -> None:
    for _ in range(jobs):
        threads.qjit_parallel_for(_count, counts, items)


LIBRARY = Library(__name__, [threads.LIBRARY])


def is_counted_right(items, jobs=50):
    counts = np.zeros(items + 1, np.int64)
    types = [ctypes.c_int64] * 3
    LIBRARY.function("count_in_parallel", None, *types)(counts.ctypes.data, items, jobs)
    return counts.tolist() == [200 * jobs] * items + [0]


@pytest.fixture(autouse=True)
def four_threads():
    with setting(threads.LIBRARY.addresses["qjit_thread_count"], 4):
        yield


def test_concurrent_callers():
    with concurrent.futures.ThreadPoolExecutor(3) as callers:
        assert all(callers.map(is_counted_right, [0, 1, 2, 3, 64, 17] * 3))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_workers_of_its_own():
    def child():
        is_right = is_counted_right(64)
        has_workers = not os.path.isdir("/proc") or len(os.listdir("/proc/self/task")) >= 4
        os._exit(not (is_right and has_workers))

    assert is_counted_right(64)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert is_counted_right(64)


def test_the_number_of_threads(monkeypatch):
    monkeypatch.delenv("QJIT_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 4, 5}, raising=False)
    assert threads.configured_threads() == 3
    monkeypatch.setenv("QJIT_NUM_THREADS", "7")
    assert threads.configured_threads() == 7
    for bad in ("0", "-2", "many"):
        monkeypatch.setenv("QJIT_NUM_THREADS", bad)
        with pytest.raises(ValueError, match="QJIT_NUM_THREADS must be a positive integer"):
            threads.configured_threads()
