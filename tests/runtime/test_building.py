"""A library is built in shards, and says so if that takes long."""

import re
import threading

from qjit_runtime import printing
from qjit_runtime.backends import statevector
from qjit_runtime.kernel import Library, library
from qjit_runtime.kernel.shards import shards


def test_each_shared_function_is_defined_in_one_shard():
    definitions, _, exports, variables = statevector.LIBRARY.translate()
    modules = shards(definitions, "tag")
    defined = [
        x for text in modules for x in re.findall(r"^define (?!internal)[^@]*@([\w.]+)", text, re.M)
    ]
    assert len(modules) > 4 and len(defined) == len(set(defined))
    assert {name for name in defined if not name.endswith(".tag")} == {*exports} - {*variables}


def test_a_long_build_is_announced(monkeypatch, caplog):
    fresh = Library(printing.__name__, printing.LIBRARY.needs)
    translate = fresh.translate

    def after_the_notice():
        for timer in [x for x in threading.enumerate() if isinstance(x, threading.Timer)]:
            timer.join(1)
        return translate()

    monkeypatch.setenv("QJIT_CACHE_MB", "0")
    monkeypatch.setattr(library, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(fresh, "translate", after_the_notice)
    assert "qjit_print_memref" in fresh.addresses
    assert caplog.text.count("building its kernels") == 1
