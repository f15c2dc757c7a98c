"""Checks, counts and lists the events. Memory grows only with the kinds of gate, unless the gates
are listed, or the depth is wanted of those in an adjoint scope."""

from typing import Any

from qjit_runtime import gates
from qjit_runtime.backends.interface import (
    CHANNELS,
    SHAPES,
    Header,
    Jet,
    refuse_in_scope,
    refuse_wire,
)
from qjit_runtime.backends.trace.records import (
    BUCKETS,
    DEPTH,
    EVENTS,
    GATES,
    HAS_FALSE_CONTROL,
    IS_INVERTED,
    NO_OUTCOME,
    NO_SCOPE,
    Kind,
    Register,
)
from qjit_runtime.core.context import Context
from qjit_runtime.gates import HEADER_WORDS
from qjit_runtime.kernel import NULL, Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_IS_CONTROL = 1 << 62
_KIND_WORDS = len(Kind.__annotations__)


@inline
def _number_of_kind(trace: Register, header: Header, has_false_control: bool) -> int:
    variant = (header.flags & IS_INVERTED) + HAS_FALSE_CONTROL * int(has_false_control)
    key = trace.scope, header.code, header.wires, header.controls, variant
    bucket = sum([x * factor for x, factor in zip(key, (67, 1, 53, 29, 128), strict=True)])
    number = trace.buckets[bucket & (BUCKETS - 1)]
    while number:
        kind, differs = trace.kind(number - 1), 0
        for x, y in zip(
            key, (kind.scope, kind.code, kind.wires, kind.controls, kind.variant), strict=True
        ):
            differs |= x ^ y
        if differs == 0:
            return number - 1
        number = kind.next
    words = _words(*key, 0, trace.buckets[bucket & (BUCKETS - 1)])
    trace.kinds.push(trace.ctx, _KIND_WORDS, words)
    trace.buckets[bucket & (BUCKETS - 1)] = trace.kinds.length // _KIND_WORDS
    return trace.kinds.length // _KIND_WORDS - 1


def _words(*numbers: Any) -> Ptr[int]:
    words = k.stack(int, len(numbers))
    for i, number in enumerate(numbers):
        words[i] = number
    return words


def _header(name: str, wires: Any = 0, x: Any = 0, z: Any = 0, site: Any = 0) -> Header:
    return k.cast(Header, _words(EVENTS.index(name), wires, 0, 0, 0, x, z, site))


@inline
def _stamp(trace: Register, count: int, wires: Ptr[int], stamp: int, site: int) -> None:
    trace.stamp += 1
    for j in range(count):
        if wires[j] < 0 or wires[j] >= trace.qubits or trace.wires[wires[j]].stamp >= trace.stamp:
            refuse_wire(trace.ctx, wires[j], trace.qubits, site)
        trace.wires[wires[j]].stamp = trace.stamp | stamp
        trace.width = max(trace.width, wires[j] + 1)


@inline
def _deepen(trace: Register, *arrays: tuple[int, Ptr[int]]) -> None:
    """Puts a gate on the wires of these arrays."""
    level = trace.floor
    for count, wires in arrays:
        for j in range(count):
            level = max(level, trace.wires[wires[j]].level)
    for count, wires in arrays:
        for j in range(count):
            trace.wires[wires[j]].level = level + 1
    if sum([count for count, _ in arrays]) == 0:
        level, trace.floor = trace.depth, trace.depth + 1
    trace.depth = max(trace.depth, level + 1)


@inline
def _wait(trace: Register, count: int, wires: Ptr[int]) -> None:
    """The length stands at both ends, so that reversing the words reverses the gates."""
    length = _words(count + trace.controls.length)
    for size, words in (
        (1, length),
        (count, wires),
        (trace.controls.length, trace.controls.at(0)),
        (1, length),
    ):
        trace.waiting.push(trace.ctx, size, words)


@attributes("noinline")
@kernel
def _list(trace: Register, header: Header, wires: Ptr[int], size: int, numbers: Ptr) -> None:
    if trace.keeps == GATES:
        trace.events.push(trace.ctx, HEADER_WORDS, k.cast(Ptr[int], header))
        trace.events.push(trace.ctx, header.controls + header.wires, wires)
        trace.events.push(trace.ctx, 1, _words(size))
        trace.events.push(trace.ctx, size, k.cast(Ptr[int], numbers))


@attributes("noinline")
@kernel
def _place(trace: Register, count: int, wires: Ptr[int], site: int) -> None:
    _stamp(trace, count, wires, 0, site)
    if trace.reversals.length and trace.keeps == DEPTH:
        _wait(trace, count, wires)
    else:
        _deepen(trace, (count, wires), (trace.controls.length, trace.controls.at(0)))


@inline
def _count(trace: Register, header: Header, wires: Ptr[int]) -> None:
    count, has_false_control = (
        header.controls + header.wires,
        header.values + 1 != 1 << header.controls,
    )
    trace.kind(_number_of_kind(trace, header, has_false_control)).count += 1
    for usual in (1, 2):  # with a constant count there are no loops, which halves the time
        if count == usual and trace.scope == NO_SCOPE:
            _stamp(trace, usual, wires, 0, header.site)
            _deepen(trace, (usual, wires))
            return
    _place(trace, count, wires, header.site)


@export
def qjit_trace_gates(
    ctx: Context,
    trace: Register,
    count: int,
    headers: Ptr[Header],
    wires: Ptr[int],
    parameters: Jet,
    active: int,
) -> None:
    if trace.inner:
        trace.pass_on("gates", count, headers, wires, parameters, active)
    sizes, first = k.table([gate.parameters for gate in gates.GATES.values()]), 0
    for number in range(count):
        header = headers[number]
        _count(trace, header, wires)
        if trace.keeps == GATES:
            size, given = sizes[header.code], k.cast(Ptr[float], NULL)
            if size:
                given = parameters[0] + first
            _list(trace, header, wires, size, given)
            first += size
        wires += header.controls + header.wires


@export
def qjit_trace_matrix(
    ctx: Context,
    trace: Register,
    shape: int,
    count: int,
    wires: Ptr[int],
    entries: Jet,
    active: int,
    site: int,
) -> None:
    if trace.inner:
        trace.pass_on("matrix", shape, count, wires, entries, active, site)
    header = _header("matrix", count, site=site)
    header.code += shape
    _count(trace, header, wires)
    _list(trace, header, wires, 2 << count * (2 if shape == SHAPES["matrix"] else 1), entries[0])


@export
def qjit_trace_channel(
    ctx: Context,
    trace: Register,
    form: int,
    count: int,
    wires: Ptr[int],
    terms: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    """A "named" one has its code among `CHANNEL_NAMES` as its first entry, and then its data."""
    if trace.inner:
        trace.pass_on("channel", form, count, wires, terms, entries, active, site)
    if form == CHANNELS["named"]:
        header = _header(gates.CHANNEL_NAMES[0], count, site=site)
        header.code += int(entries[0][0])
        _count(trace, header, wires)
        _list(trace, header, wires, 2 * terms - 2, entries[0] + 2)


@export
def qjit_trace_evolve(
    ctx: Context,
    trace: Register,
    count: int,
    wires: Ptr[int],
    terms: int,
    words: Ptr[int],
    is_unitary: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    """Its numbers are the coefficients, and then the words."""
    if trace.inner:
        trace.pass_on("evolve", count, wires, terms, words, is_unitary, entries, active, site)
    header = _header("evolve", count, site=site)
    _count(trace, header, wires)
    _list(trace, header, wires, 2 * terms, entries[0])
    if trace.keeps == GATES:
        trace.events.at(trace.events.length - 2 * terms - 1)[0] = 4 * terms
        trace.events.push(ctx, 2 * terms, words)


@export
def qjit_trace_measure(
    ctx: Context, trace: Register, wire: int, reset: int, postselect: int, site: int
) -> int:
    if trace.scope != NO_SCOPE:
        refuse_in_scope(ctx, site)
    outcome = NO_OUTCOME if postselect < 0 else postselect & 1
    if trace.inner:
        outcome = trace.pass_on("measure", wire, reset, postselect, site)
    header, wires = _header("measure", 1, reset, outcome, site), _words(wire)
    _count(trace, header, wires)
    _list(trace, header, wires, 0, NULL)
    return max(outcome, 0)


@export
def qjit_trace_control(
    ctx: Context, trace: Register, count: int, wires: Ptr[int], values: Ptr[int], site: int
) -> None:
    if trace.inner:
        trace.pass_on("control", count, wires, values, site)
    header, has_false_control = _header("control", count), False
    for j in range(count):
        has_false_control |= values[j] == 0
    _stamp(trace, count, wires, _IS_CONTROL, site)
    trace.controls.push(ctx, count, wires)
    trace.scope = _number_of_kind(trace, header, has_false_control)
    _list(trace, header, wires, count, values)


@export
def qjit_trace_adjoint(ctx: Context, trace: Register) -> None:
    if trace.inner:
        trace.pass_on("adjoint")
    header = _header("adjoint")
    trace.reversals.push(ctx, 1, _words(trace.waiting.length))
    trace.scope = _number_of_kind(trace, header, False)
    _list(trace, header, NULL, 0, NULL)


@inline
def _end_scope(trace: Register, function: str) -> None:
    if trace.inner:
        trace.pass_on(function)
    trace.scope = trace.kind(trace.scope).scope
    _list(trace, _header("end"), NULL, 0, NULL)


@export
def qjit_trace_end_control(ctx: Context, trace: Register) -> None:
    for _ in range(trace.kind(trace.scope).wires):
        trace.controls.length -= 1
        trace.wires[trace.controls.at(trace.controls.length)[0]].stamp = 0
    _end_scope(trace, "end_control")


@export
def qjit_trace_end_adjoint(ctx: Context, trace: Register) -> None:
    trace.reversals.length -= 1
    start = trace.reversals.at(trace.reversals.length)[0]
    words, length = trace.waiting.at(start), trace.waiting.length - start
    for i in range(length // 2):
        words[i], words[length - 1 - i] = words[length - 1 - i], words[i]
    if trace.reversals.length == 0:
        position, trace.waiting.length = 0, 0
        while position < length:
            _deepen(trace, (words[position], words + position + 1))
            position += words[position] + 2
    _end_scope(trace, "end_adjoint")
