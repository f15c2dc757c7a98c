"""Every test runs with the memory checker on, and with a cache of its own in the checkout."""

import gc
import os
import signal
from pathlib import Path

import pytest

os.environ["QJIT_CHECK_MEMORY"] = "1"
os.environ.setdefault("QJIT_CACHE_DIR", str(Path(__file__).parents[1] / ".qjit_cache"))


def pytest_runtest_setup():
    """JAX's caches grow to millions of objects, which each full collection would visit."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def interruptible():
    """A shell's background job starts with SIGINT ignored, and Python leaves it so."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)
