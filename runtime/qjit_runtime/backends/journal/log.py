"""The functions of the interface that only add to a journal."""

from qjit_runtime import gates
from qjit_runtime.backends.interface import (
    CHANNELS,
    IS_ADJOINT,
    IS_CONSTANT,
    SHAPES,
    Header,
    Jet,
    refuse_wire,
)
from qjit_runtime.backends.journal.records import (
    CHANNEL,
    EVOLVE,
    GATE,
    MATRIX,
    NO_SLOT,
    Entry,
    Journal,
    Scope,
)
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.gates import WIDEST_MASK
from qjit_runtime.kernel import Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_WIDEST_CHECKED = 6
_TOLERANCE = 1e-11


@inline
def _check_controls(journal: Journal, count: int, site: int) -> None:
    if count > WIDEST_MASK:
        fail(journal.ctx, ValueError, site, "a gate may have at most {} controls here", WIDEST_MASK)


@attributes("noinline")
@kernel
def _add(
    journal: Journal,
    kind: int,
    given: Header,
    wires: Ptr[int],
    numbers: Jet,
    first: int,
    size: int,
    active: int,
) -> Entry:
    """Its numbers are `size` of those in the jet, from the `first`."""
    entries, outer = journal.arena.zeros(Entry), journal.controls
    entry = entries[0]
    k.copy(entry.header, given, 1)
    _check_controls(journal, outer + given.controls, given.site)
    entry.header.controls += outer
    entry.header.values = journal.control_values | given.values << outer
    entry.kind, entry.size, entry.keeps_norm = kind, size, True
    entry.wires, journal.stamp = journal.arena.take(int, entry.width()), journal.stamp + 1
    for j in range(entry.width()):
        wire = entry.wires[j] = journal.control_wires[j] if j < outer else wires[j - outer]
        if not 0 <= wire < journal.qubits or journal.stamps[wire] == journal.stamp:
            refuse_wire(journal.ctx, wire, journal.qubits, given.site)
        journal.stamps[wire] = journal.stamp
    entry.numbers = journal.arena.take(float, size << journal.order)
    for i in range(size << journal.order):
        entry.numbers[i] = numbers[i // size][first + i % size]
        entry.varies |= i >= size and entry.numbers[i] != 0
    entry.slot = NO_SLOT
    if active and size and journal.recorded and not given.flags & IS_CONSTANT:
        entry.slot, entry.varies = journal.slots, True
    journal.slots += size if active else 0
    journal.entries.reserve(journal.ctx, Ptr[Entry], journal.length + 1)[journal.length] = entries
    journal.length += 1
    return entry


def _header(code: int, wires: int, site: int) -> Header:
    header = k.stack(Header)[0]
    k.clear(header)
    header.code, header.wires, header.site = code, wires, site
    return header


@export
def qjit_journal_gates(
    ctx: Context,
    journal: Journal,
    count: int,
    headers: Ptr[Header],
    wires: Ptr[int],
    parameters: Jet,
    active: int,
) -> None:
    sizes, first = k.table([gate.parameters for gate in gates.GATES.values()]), 0
    for number in range(count):
        header = headers[number]
        _add(journal, GATE, header, wires, parameters, first, sizes[header.code], active)
        wires, first = wires + header.controls + header.wires, first + sizes[header.code]


@inline
def _is_isometry(entries: Ptr[float], rows: int, columns: int) -> bool:
    error = 0.0
    for i in range(columns):
        for j in range(i + 1):
            re, im = -float(i == j), 0.0
            for row in range(rows):
                a, b = entries + 2 * (row * columns + i), entries + 2 * (row * columns + j)
                re, im = re + a[0] * b[0] + a[1] * b[1], im + a[0] * b[1] - a[1] * b[0]
            error += abs(re) + abs(im)
    return error < rows * _TOLERANCE


@export
def qjit_journal_matrix(
    ctx: Context,
    journal: Journal,
    shape: int,
    count: int,
    wires: Ptr[int],
    entries: Jet,
    active: int,
    site: int,
) -> None:
    rows = 1 << count
    size = 2 * rows * (rows if shape == SHAPES["matrix"] else 1)
    entry = _add(journal, MATRIX, _header(shape, count, site), wires, entries, 0, size, active)
    if shape == SHAPES["matrix"]:
        entry.keeps_norm = count <= _WIDEST_CHECKED and _is_isometry(entry.numbers, rows, rows)
    elif shape == SHAPES["diagonal"]:
        for row in range(rows):
            entry.keeps_norm &= _is_isometry(entry.numbers + 2 * row, 1, 1)
    else:
        journal.refuse_scope(site)
        total = 0.0
        for i in range(size):
            total += entry.numbers[i] * entry.numbers[i]
        if not abs(k.sqrt(total) - 1) <= 1e-5:
            message = "the state must be a vector of norm 1.0, but has norm {:.8g}"
            fail(ctx, ValueError, site, message, k.sqrt(total))


@export
def qjit_journal_channel(
    ctx: Context,
    journal: Journal,
    form: int,
    count: int,
    wires: Ptr[int],
    terms: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    if form == CHANNELS["superoperator"] or form == CHANNELS["mixture"]:
        entry = _add(
            journal,
            CHANNEL,
            _header(form, count, site),
            wires,
            entries,
            0,
            2 * terms * terms,
            active,
        )
        entry.terms = terms
    elif form != CHANNELS["named"]:
        fail(ctx, ValueError, site, "this back end takes a channel only as a superoperator")


@export
def qjit_journal_evolve(
    ctx: Context,
    journal: Journal,
    count: int,
    wires: Ptr[int],
    terms: int,
    words: Ptr[int],
    is_unitary: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    entry = _add(
        journal, EVOLVE, _header(is_unitary, count, site), wires, entries, 0, 2 * terms, active
    )
    entry.terms, entry.keeps_norm, entry.words = (
        terms,
        is_unitary != 0,
        journal.arena.take(int, 2 * terms),
    )
    k.copy(entry.words, words, 2 * terms)


@export
def qjit_journal_adjoint(ctx: Context, journal: Journal) -> None:
    scope = journal.arena.take(Scope)[0]
    scope.outer, scope.controls, scope.length = journal.scope, journal.controls, journal.length
    journal.scope = scope


@export
def qjit_journal_control(
    ctx: Context, journal: Journal, count: int, wires: Ptr[int], values: Ptr[int], site: int
) -> None:
    qjit_journal_adjoint(ctx, journal)
    _check_controls(journal, journal.controls + count, site)
    for j in range(count):
        journal.control_wires[journal.controls] = wires[j]
        journal.control_values |= int(values[j] != 0) << journal.controls
        journal.controls += 1


@export
def qjit_journal_end_control(ctx: Context, journal: Journal) -> None:
    journal.controls, journal.scope = journal.scope.controls, journal.scope.outer
    journal.control_values &= (1 << journal.controls) - 1


@export
def qjit_journal_end_adjoint(ctx: Context, journal: Journal) -> None:
    entries, count = journal.list() + journal.scope.length, journal.length - journal.scope.length
    for i in range(count):
        entries[i][0].header.flags ^= IS_ADJOINT
    for i in range(count // 2):
        entries[i], entries[count - 1 - i] = entries[count - 1 - i], entries[i]
    qjit_journal_end_control(ctx, journal)
