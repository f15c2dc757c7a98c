"""Calls the simulator's native interface from Python, inside a call that gives it a context."""

import contextlib
import ctypes
import functools
from collections.abc import Callable

import numpy as np

from qjit_runtime import core, gates, threads
from qjit_runtime.backends import statevector
from qjit_runtime.backends.interface import METHODS
from qjit_runtime.core.calls import qjit_callback
from qjit_runtime.core.context import Context
from qjit_runtime.errors import Site
from qjit_runtime.kernel import Library, Ptr, export
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.program import Callback, Program, Spec

SITE = 0
_WORDS = Spec((10,), np.dtype(np.int64))
_NINE_WORDS = Callable[[int] * 9, None]


@export
def drive(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    """Lets Python work, then makes a last call for it: only native code may be unwound."""
    words, addresses = k.stack(int, 10), k.stack(Ptr)
    words[0], addresses[0] = k.cast(int, ctx), words
    qjit_callback(ctx, 0, addresses, addresses)
    if words[0]:
        k.cast(_NINE_WORDS, words[0])(*[words[j] for j in k.unroll(1, 10)])


_LIBRARY = Library(__name__, [core.LIBRARY])


@functools.cache
def library(lanes=None):
    is_default = lanes in (None, statevector.LIBRARY.lanes)
    return statevector.LIBRARY if is_default else statevector.library(lanes)


@contextlib.contextmanager
def setting(address, value):
    variable = ctypes.c_int64.from_address(address)
    old, variable.value = variable.value, value or variable.value
    try:
        yield
    finally:
        variable.value = old


class Jet(list):
    """Arrays that are passed as an array of pointers."""


class Native:
    """`native.probs(sim, ...)` is `qjit_sim_probs(ctx, sim, ...)`."""

    def __init__(self, addresses, ctx):
        self._addresses, self._ctx, self._alive, self.last_call = addresses, ctx, [], [0]

    def _word(self, argument):
        if isinstance(argument, Jet):
            argument = [self._word(np.ascontiguousarray(array)) for array in argument]
        if isinstance(argument, list | tuple):
            argument = np.array(argument, np.int64)
        if isinstance(argument, np.ndarray):
            self._alive.append(argument)
            return argument.ctypes.data
        return int(argument or 0)

    def __getattr__(self, name):
        def call(*arguments):
            words = [a if isinstance(a, float) else self._word(a) for a in (self._ctx, *arguments)]
            types = [ctypes.c_double if isinstance(w, float) else ctypes.c_int64 for w in words]
            result = ctypes.c_double if name == "weight" else ctypes.c_int64
            return ctypes.CFUNCTYPE(result, *types)(self._addresses[f"qjit_sim_{name}"])(*words)

        return call

    def fail_in(self, name, *arguments):
        """Makes a call that is to raise, once the script has returned. Floats are not passed."""
        self.last_call = [
            self._addresses[f"qjit_sim_{name}"],
            self._ctx,
            *map(self._word, arguments),
        ]

    def register(self, qubits, method="adjoint", order=0, recorded=False, step=1e-5):
        return self.new(qubits, METHODS[method], order, recorded, step, SITE)

    def gate(self, sim, name, wires, *parameters):
        header = gates.encode(name, wires=len(wires), site=SITE)
        self.gates(sim, 1, header, wires, Jet([np.array(parameters, float)]), 0)


def run(script, lanes=None, tile_bits=None, thread_count=None, seed=1):
    """Gives what `script(native)` returns."""
    addresses, kept = library(lanes).addresses, []

    def serve(words):
        native = Native(addresses, int(words[0]))
        kept.extend([script(native), native])
        return [np.pad(native.last_call, (0, 10 - len(native.last_call)))]

    callbacks, sites = [Callback(serve, [_WORDS], [_WORDS])], [Site("Gate", "user.py", 7)]
    with (
        setting(addresses["qjit_sim_tile_bits"], tile_bits),
        setting(threads.LIBRARY.addresses["qjit_thread_count"], thread_count),
    ):
        Program.at(_LIBRARY.addresses["drive"], [], sites, callbacks, seed)()
    return kept[0]
