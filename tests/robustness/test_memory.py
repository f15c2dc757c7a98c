"""Nothing piles up. `benchmarks/stress.py` measures the resident memory itself, at length."""

import gc
import sys
import tracemalloc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest

import qjit


def test_calls_leave_no_objects_and_no_references_behind():
    @qjit.qjit
    def function(x, y):
        qjit.debug_assert(y > 0, "must be positive")
        return qjit.pure_callback(np.sqrt, float)(y) * x

    def calls(count):
        for _ in range(count):
            function(x, 1.0), function(x[::-1], 1.0)
            with pytest.raises(RuntimeError):
                function(x, -1.0)
        gc.collect()
        sys._clear_type_cache()  # it holds on to a bounded number of strings
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(x)

    x = np.ones(3)
    function(x, 1.0)
    tracemalloc.start()
    try:
        before, after = calls(20), calls(200)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 3000 and after[1] == before[1]


def test_deleting_a_function_releases_its_code():
    compiled = qjit.qjit(lambda x: jnp.sin(x) * np.arange(3.0))
    compiled(1.0)
    library, _ = compiled._latest_executable().program.binding[3]
    reference = weakref.ref(library)
    del compiled, library
    gc.collect()
    assert reference() is None
