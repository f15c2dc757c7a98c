"""The native core, driven by small kernels in place of compiled programs."""

import _thread
import ctypes
import threading

import numpy as np
import pytest
from scipy import stats

from qjit_runtime import core, llvm, memory
from qjit_runtime.core import tape as tapes
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.calls import qjit_callback
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail, qjit_fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import qjit_random_binomial, qjit_random_uniform
from qjit_runtime.errors import CompileError, MemoryCheckError, Site
from qjit_runtime.kernel import Library, Ptr, export
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.program import Callback, Program, Spec

LIBRARY = Library(__name__, needs=[core.LIBRARY])
FLOAT, INT = np.dtype(float), np.dtype(int)
DRAWS = 40_000
MISTAKES = ["leak of 24 bytes", "double free", "foreign free", "beyond a block", "out of memory"]


def program(entry, *results, **options):
    return Program.at(LIBRARY.addresses[entry.name], results, **options)


def ints(pointer):
    return k.cast(Ptr[int], pointer)


def floats(pointer):
    return k.cast(Ptr[float], pointer)


@pytest.fixture
def balanced():
    before = memory.memory_stats()
    yield
    after = memory.memory_stats()
    assert after.allocations - before.allocations == after.frees - before.frees > 0
    assert after.live_bytes == before.live_bytes


@export
def total(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    count, result = ints(arguments[0])[0], 0.0
    for i in range(count):
        result += (i + 1) * floats(arguments[1])[i]
    floats(results[0])[0] = result * floats(arguments[2])[0] + arguments[3][0]


def test_arguments_in_any_layout():
    weighted = program(total, Spec((), FLOAT))
    misaligned = np.frombuffer(b"-" + np.arange(4.0).tobytes(), offset=1)
    for array in (np.arange(4.0), np.arange(4.0)[::-1], np.zeros(0), misaligned):
        expected = 2 * array @ np.arange(1, len(array) + 1) + 1
        assert weighted(len(array), array, 2.0, True) == [expected]
        assert weighted(np.int64(len(array)), array, np.float64(2), np.True_, *range(99)) == [
            expected
        ]
    with pytest.raises(OverflowError):
        weighted(2**70, misaligned, 2.0, True)


@export
def churn(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    """Fills blocks of the given sizes, and counts those that are misaligned or get overwritten."""
    sizes, blocks, faults = ints(arguments[0]), k.stack(Ptr, 200), 0
    for _ in range(3):
        for i in range(200):
            blocks[i] = qjit_alloc(ctx, sizes[i])
            k.clear(blocks[i], sizes[i], i)
        for i in range(200):
            faults += k.cast(int, blocks[i]) % 64
            if sizes[i]:
                faults += blocks[i][0] != i or blocks[i][sizes[i] - 1] != i
            qjit_free(ctx, blocks[i])
    ints(results[0])[0] = faults


@pytest.mark.parametrize("checked", ["0", "1"])
def test_blocks_are_aligned_and_apart(checked, monkeypatch, balanced):
    monkeypatch.setenv("QJIT_CHECK_MEMORY", checked)
    for seed in range(3):
        sizes = (2 ** np.random.default_rng(seed).uniform(-1, 17, 200)).astype(int)
        sizes[:6] = [64, 65, 256, 257, 513, 5_000_000]
        assert program(churn, Spec((), INT))(sizes) == [0]


@export
def mistaken(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    mistake, block = ints(arguments[0])[0], qjit_alloc(ctx, 24)
    floats(block)[3 if mistake == 3 else 0] = 1.0
    if mistake > 0:
        qjit_free(ctx, block)
    if mistake == 1:
        qjit_free(ctx, block)
    elif mistake == 2:
        qjit_free(ctx, arguments[0])
    elif mistake == 4:
        qjit_alloc(ctx, 2**50)
    floats(results[0])[0] = floats(block)[0]


def test_the_checker_names_each_mistake_and_poisons_freed_memory():
    run = program(mistaken, Spec((), FLOAT))
    for index, message in enumerate(MISTAKES):
        with pytest.raises((MemoryCheckError, MemoryError), match=message):
            run(index)
    assert np.isnan(run(len(MISTAKES)))


def test_an_unchecked_leak_shows_in_the_counts(monkeypatch):
    monkeypatch.setenv("QJIT_CHECK_MEMORY", "0")
    before = memory.memory_stats()
    program(mistaken, Spec((), FLOAT))(0)
    assert tuple(np.subtract(memory.memory_stats(), before)) == (1, 0, 24)


@export
def failing(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    qjit_alloc(ctx, 100)
    if ints(arguments[0])[0]:
        fail(ctx, ValueError, 0, "wire {} has norm {:.2f}", ints(arguments[0])[0], 0.25)
    qjit_fail(ctx, 1)


def test_failures_name_their_site_and_free_the_call(balanced):
    run = program(failing, sites=[Site("RX", "a.py", 3), Site("{x} > 0", "b.py", 4)])
    with pytest.raises(ValueError, match=r"^a.py:3: RX: wire -7 has norm 0.25$"):
        run(-7)
    with pytest.raises(RuntimeError, match=r"^b.py:4: \{x\} > 0$"):
        run(0)


@export
def reverse_rows(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    """Tapes each row in one of three ways, and writes the rows back last first."""
    rows, size = ints(arguments[0])[0], 8 * ints(arguments[1])[0]
    tape = tapes.qjit_tape_new(ctx)
    stack = tape.values
    for row in range(rows):
        block = qjit_alloc(ctx, size)
        k.copy(block, arguments[2] + row * size, size)
        taped = tapes.qjit_tape_copy(ctx, tape, block, size) if row % 3 == 0 else block
        if row % 3 == 1:
            tapes.qjit_tape_share(ctx, tape, block)
        if row % 3 == 2:
            tapes.qjit_tape_keep(ctx, tape, block)
        else:
            qjit_free(ctx, block)
        tapes.qjit_tape_grow(ctx, stack, 8)
        k.cast(Ptr[Ptr], stack.base + stack.top)[0] = taped
        stack.top += 8
    for row in range(rows):
        stack.top -= 8
        k.copy(results[0] + row * size, k.cast(Ptr[Ptr], stack.base + stack.top)[0], size)
    tapes.qjit_tape_free(ctx, tape)


@pytest.mark.parametrize("shape", [(0, 1), (5, 0), (3000, 3), (40, 9000), (4, 40_000)])
def test_the_tape_keeps_values_until_it_is_freed(shape, balanced):
    matrix = np.random.default_rng(0).normal(size=shape)
    (result,) = program(reverse_rows, Spec(shape, FLOAT))(*shape, matrix)
    assert np.array_equal(result, matrix[::-1])


@export
def draws(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    for i in range(DRAWS):
        floats(results[0])[i] = qjit_random_uniform(ctx)
        trials, chance = ints(arguments[0])[0], floats(arguments[1])[0]
        ints(results[1])[i] = qjit_random_binomial(ctx, trials, chance)


def drawing(seed):
    return program(draws, Spec((DRAWS,), FLOAT), Spec((DRAWS,), INT), seed=seed)


@pytest.mark.parametrize(
    ("trials", "chance"),
    [(1, 0.3), (19, 0.5), (20, 0.5), (100, 0.87), (1000, 0.011), (10**6, 0.4), (10**12, 3e-12)],
)
def test_draws_follow_their_distributions(trials, chance):
    uniform, counts = drawing(seed=trials)(trials, chance)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    # Spread over its step of the distribution function, a right draw is uniform.
    exact = stats.binom(trials, chance)
    spread = exact.cdf(counts - 1) + uniform * exact.pmf(counts)
    assert stats.kstest(spread, "uniform").pvalue > 1e-4


def test_certain_draws_and_seeds():
    seeded, unseeded = drawing(seed=0), drawing(seed=None)
    for chance, expected in [(0.0, 0), (1.0, 7), (1 + 1e-15, 7), (-1e-17, 0), (np.nan, 0)]:
        assert set(seeded(7, chance)[1]) == {expected}
    assert np.array_equal(seeded(7, 0.5), seeded(7, 0.5))
    assert not np.array_equal(unseeded(7, 0.5), unseeded(7, 0.5))


@export
def calling_back(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    block = qjit_alloc(ctx, 8)
    qjit_callback(ctx, 0, arguments, results)
    qjit_free(ctx, block)


def test_callbacks_may_call_programs_and_raise(balanced):
    def factorial(n):
        return [n * run(n - 1)[0] if n else np.int64(1) if ends else 1 // 0]

    scalar = Spec((), INT)
    run = program(calling_back, scalar, callbacks=[Callback(factorial, [scalar], [scalar])])
    ends = True
    assert run(5) == [120]
    ends = False
    with pytest.raises(ZeroDivisionError):
        run(5)


@export
def endless(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    qjit_alloc(ctx, 8)
    while True:
        poll(ctx)


def test_an_interrupt_from_another_thread_stops_a_loop(balanced, interruptible):
    """The other thread can run at all only because the GIL is released."""
    run = program(endless)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        run()


def test_object_code_is_linked_with_its_constants_and_imports():
    code = llvm.emit_object("""
        @qjit_constants = external constant i8
        declare double @erfc(double)
        define void @qjit_main(ptr %ctx, ptr %arguments, ptr %results) {
          %x = load double, ptr @qjit_constants
          %y = call double @erfc(double %x)
          %result = load ptr, ptr %results
          store double %y, ptr %result
          ret void
        }""")
    constants, results = np.float64(0).tobytes(), [Spec((), FLOAT)]
    assert Program(code, ["erfc", "qjit_constants"], constants, [], results)() == [1.0]
    with pytest.raises(CompileError, match="'qjit_nothing'"):
        Program(code, ["qjit_nothing"], constants, [], results)


def test_cold_code_may_be_loaded_far_from_the_hot_function_that_it_names():
    code = llvm.emit_object(
        "define ptr @cold() noinline optnone { ret ptr @hot }\n"
        "define internal void @hot() { ret void }"
    )
    cold, far = code[: 8 + int.from_bytes(code[:8], "little")], 4096
    library = llvm.link(cold, {"hot": far}, ["cold"])
    assert ctypes.CFUNCTYPE(ctypes.c_void_p)(library["cold"])() == far
