"""A trace's life, and the functions of the interface that need a state, which it has not."""

from typing import Any

from qjit_runtime.backends.interface import (
    Backend,
    Jet,
    words_for,
)
from qjit_runtime.backends.trace.records import BUCKETS, NO_SCOPE, Register, Wire
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import NULL, Ptr, export, inline, variable
from qjit_runtime.kernel import intrinsics as k

_BACKEND: Ptr[Backend] = variable("qjit_trace_backend", Backend)


@inline
def _start_again(trace: Register) -> None:
    k.clear(trace.wires, trace.qubits)
    k.clear(trace.buckets, BUCKETS)
    trace.depth = trace.floor = trace.kinds.length = trace.events.length = 0


@export
def qjit_trace_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    trace = k.cast(Register, qjit_alloc(ctx, k.sizeof(Register)))
    k.clear(trace)
    trace.backend, trace.ctx, trace.scope = _BACKEND[0], ctx, NO_SCOPE
    trace.qubits, trace.order = qubits, order
    trace.wires = qjit_alloc(ctx, (qubits + 1) * k.sizeof(Wire))
    _start_again(trace)
    return trace


@export
def qjit_trace_keep(ctx: Context, trace: Register, keeps: int, inner: Ptr) -> None:
    """Says which of `TRACES` a new register keeps, and which other one it owns, if any."""
    trace.keeps, trace.inner = keeps, inner


@export
def qjit_trace_free(ctx: Context, trace: Register) -> None:
    if trace.inner:
        trace.pass_on("free")
    for words in (trace.controls, trace.reversals, trace.waiting, trace.kinds, trace.events):
        if words.store.memory:
            qjit_free(ctx, words.store.memory)
    qjit_free(ctx, k.cast(Ptr, trace.wires))
    qjit_free(ctx, k.cast(Ptr, trace))


@export
def qjit_trace_of(ctx: Context, trace: Register) -> int:
    found = trace.trace
    found.kinds, found.kinds_length = trace.kinds.at(0), trace.kinds.length
    found.events, found.events_length = trace.events.at(0), trace.events.length
    found.wires, found.wires_length = k.cast(Ptr, trace.wires), 2 * trace.qubits
    found.depth = trace.depth
    return k.cast(int, found)


@export
def qjit_trace_width(ctx: Context, trace: Register) -> int:
    return trace.width


@inline
def _answer(trace: Register, result: Jet, size: int, function: str, *arguments: Any) -> None:
    if trace.inner:
        trace.pass_on(function, *arguments)
    else:
        for copy in range(1 << trace.order if result else 0):
            k.clear(result[copy], size)


@inline
def _answer_in_ground_state(trace: Register, result: Jet) -> None:
    """For cleared results whose first number is that of |0...0>, so that they add up to 1."""
    if not trace.inner and result:
        result[0][0] = 1.0


@export
def qjit_trace_paulis(
    ctx: Context,
    trace: Register,
    count: int,
    wires: Ptr[int],
    terms: int,
    words: Ptr[int],
    shots: int,
    result: Jet,
    site: int,
) -> None:
    _answer(trace, result, terms, "paulis", count, wires, terms, words, shots, result, site)


@export
def qjit_trace_probs(
    ctx: Context, trace: Register, count: int, wires: Ptr[int], shots: int, result: Jet, site: int
) -> None:
    _answer(trace, result, 1 << count, "probs", count, wires, shots, result, site)
    _answer_in_ground_state(trace, result)


@export
def qjit_trace_density_matrix(
    ctx: Context, trace: Register, count: int, wires: Ptr[int], result: Jet, site: int
) -> None:
    _answer(trace, result, 2 << 2 * count, "density_matrix", count, wires, result, site)


@export
def qjit_trace_state(ctx: Context, trace: Register, result: Jet, site: int) -> None:
    _answer(trace, result, 2 << trace.qubits, "state", result, site)
    _answer_in_ground_state(trace, result)


@export
def qjit_trace_sample(
    ctx: Context, trace: Register, count: int, wires: Ptr[int], shots: int, out: Ptr[int], site: int
) -> None:
    k.clear(out, shots * words_for(count))
    _answer(trace, k.cast(Jet, NULL), 0, "sample", count, wires, shots, out, site)


@export
def qjit_trace_split(ctx: Context, trace: Register, shots: int, may_reweigh: int) -> None:
    trace.shots = shots
    if trace.inner:
        trace.pass_on("split", shots, may_reweigh)


@export
def qjit_trace_weight(ctx: Context, trace: Register) -> float:
    return trace.pass_on("weight") if trace.inner else float(max(trace.shots, 1))


@export
def qjit_trace_next(ctx: Context, trace: Register) -> int:
    _start_again(trace)
    return trace.pass_on("next") if trace.inner else 0


@export
def qjit_trace_park(ctx: Context, trace: Register) -> None:
    if trace.inner:
        trace.pass_on("park")


@export
def qjit_trace_reverse(ctx: Context, trace: Register) -> None:
    if trace.inner:
        trace.pass_on("reverse")


@export
def qjit_trace_seed(ctx: Context, trace: Register, cotangent: Jet) -> None:
    if trace.inner:
        trace.pass_on("seed", cotangent)


@export
def qjit_trace_gradient(ctx: Context, trace: Register, count: int, result: Jet) -> None:
    _answer(trace, result, count, "gradient", count, result)
