"""What a journal keeps. It has no scopes: an entry has its controls, and may be inverted."""

from typing import Any

from qjit_runtime.backends.arena import Arena, Growing
from qjit_runtime.backends.interface import IS_ADJOINT, Backend, Header, backend_of, refuse_in_scope
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.gates import WIDEST_MASK
from qjit_runtime.kernel import Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k

GATE, MATRIX, CHANNEL, EVOLVE = range(4)
NO_SLOT = -1
MOST_COPIES = 64


class Entry(Struct):
    header: Header = embedded()  # its code is the gate's, the shape, the form, or `is_unitary`
    kind: int
    wires: Ptr[int]  # the controls first
    numbers: Ptr[float]  # component after component
    size: int  # doubles in one component
    terms: int
    words: Ptr[int]
    slot: int  # of its derivatives
    varies: bool  # it has those, or tangents
    keeps_norm: bool
    links: Ptr  # for the back end's own use

    def width(self) -> int:
        return self.header.controls + self.header.wires


class Scope(Struct):
    outer: "Scope"
    controls: int
    length: int


class Journal(Struct):
    backend: Backend
    ctx: Context
    arena: Arena = embedded()
    qubits: int
    order: int
    recorded: bool
    site: int

    entries: Growing = embedded()
    length: int
    slots: int
    scope: Scope
    controls: int
    control_wires: Ptr[int] = embedded(WIDEST_MASK)
    control_values: int
    stamps: Ptr[int]  # for each wire, the last entry that has named it
    stamp: int

    gradients: Ptr[float]
    unread: int

    def open(self, ctx: Context, qubits: int, order: int, recorded: int, site: int) -> None:
        self.ctx, self.qubits, self.order, self.recorded, self.site = (
            ctx,
            qubits,
            order,
            recorded != 0,
            site,
        )
        self.arena.open(ctx)
        self.stamps = qjit_alloc(ctx, k.sizeof(int) * (qubits + 1))
        k.clear(self.stamps, qubits)

    @inline
    def close(self) -> None:
        self.arena.close()
        for memory in (self.entries.memory, self.stamps, self.gradients):
            if memory:
                qjit_free(self.ctx, k.cast(Ptr, memory))

    def list(self) -> Ptr[Ptr[Entry]]:
        return k.cast(Ptr[Ptr[Entry]], self.entries.memory)

    def at(self, position: int) -> Entry:
        return self.list()[position][0]

    @inline
    def refuse_scope(self, site: int) -> None:
        if self.scope:
            refuse_in_scope(self.ctx, site)

    @inline
    def start_sweep(self) -> None:
        if not self.gradients:
            self.gradients = qjit_alloc(self.ctx, k.sizeof(float) * self.slots << self.order)
        k.clear(self.gradients, self.slots << self.order)
        self.unread = self.slots

    @inline
    def give_gradient(self, count: int, result: Any) -> None:
        self.unread -= count
        for copy in range(1 << self.order if result else 0):
            k.copy(result[copy], self.gradients + copy * self.slots + self.unread, count)


def jet_of(numbers: Ptr[float], size: int, order: int) -> Any:
    """The components of an array that lie one after another."""
    jet = k.stack(Ptr[float], MOST_COPIES)
    _point_at(jet, numbers, size, order)
    return jet


@inline
def _point_at(jet: Any, numbers: Ptr[float], size: int, order: int) -> None:
    for copy in range(1 << order):
        jet[copy] = numbers + copy * size


@attributes("noinline")
@kernel
def replay(
    ctx: Context, entry: Entry, order: int, register: Ptr, wires: Ptr[int], active: int
) -> None:
    """Makes an entry's call on another register, where it has these `wires`."""
    backend, header, jet = (
        backend_of(register),
        entry.header,
        jet_of(entry.numbers, entry.size, order),
    )
    if entry.kind == GATE:
        backend.gates(ctx, register, 1, k.cast(Ptr[Header], header), wires, jet, active)
        return
    values, targets, site = k.stack(int, WIDEST_MASK), wires + header.controls, header.site
    is_adjoint = header.flags & IS_ADJOINT != 0 and entry.kind != CHANNEL
    for j in range(header.controls):
        values[j] = header.values >> j & 1
    if header.controls:
        backend.control(ctx, register, header.controls, wires, values, site)
    if is_adjoint:
        backend.adjoint(ctx, register)
    if entry.kind == MATRIX:
        backend.matrix(ctx, register, header.code, header.wires, targets, jet, active, site)
    elif entry.kind == CHANNEL:
        backend.channel(
            ctx, register, header.code, header.wires, targets, entry.terms, jet, active, site
        )
    else:
        words = entry.terms, entry.words, header.code
        backend.evolve(ctx, register, header.wires, targets, *words, jet, active, site)
    if is_adjoint:
        backend.end_adjoint(ctx, register)
    if header.controls:
        backend.end_control(ctx, register)
