"""What a trace keeps. Whatever is logged is an *event*: a header, wires and some numbers."""

from typing import Any

from qjit_runtime.backends.arena import Growing
from qjit_runtime.backends.interface import SHAPES, TRACES, Backend, backend_of
from qjit_runtime.core.context import Context
from qjit_runtime.gates import CHANNEL_NAMES, NAMES
from qjit_runtime.kernel import Ptr, Struct, embedded, inline
from qjit_runtime.kernel import intrinsics as k

EVENTS = [*NAMES, *SHAPES, *CHANNEL_NAMES, "evolve", "measure", "control", "adjoint", "end"]
"""By the code in a header. That of a measurement has its reset as `x` and its outcome as `z`."""

_, DEPTH, GATES = TRACES.values()
BUCKETS = 256
NO_SCOPE = NO_OUTCOME = -1
IS_INVERTED, HAS_FALSE_CONTROL = 1, 2


class Words(Struct):
    """A stack."""

    store: Growing = embedded()
    length: int

    def at(self, position: int) -> Ptr[int]:
        return k.cast(Ptr[int], self.store.memory) + position

    @inline
    def push(self, ctx: Context, count: int, words: Any) -> None:
        k.copy(self.store.reserve(ctx, int, self.length + count) + self.length, words, count)
        self.length += count


class Kind(Struct):
    """Events that are counted together. A scope is one too, and those inside it name it."""

    scope: int
    code: int
    wires: int
    controls: int
    variant: int
    count: int
    next: int  # in its bucket, counting from 1


class Wire(Struct):
    level: int  # the depth up to its last gate
    stamp: int  # the last event that named it; while it is a control, beyond them all


class Trace(Struct):
    """What Python reads: the addresses and lengths of arrays of words, and the depth."""

    kinds: Ptr
    kinds_length: int
    events: Ptr
    events_length: int
    wires: Ptr
    wires_length: int
    depth: int


class Register(Struct):
    backend: Backend
    ctx: Context
    inner: Ptr  # the register that it stands in front of, or null
    qubits: int
    order: int
    keeps: int
    shots: int

    wires: Ptr[Wire]
    width: int  # one more than the highest wire that has been named
    stamp: int
    depth: int
    floor: int  # the level of every wire, at least: a gate without wires is a layer of its own
    scope: int
    controls: Words = embedded()
    reversals: Words = embedded()  # where each open adjoint scope starts in `waiting`
    waiting: Words = embedded()  # wires, whose levels are known only once that scope has ended

    buckets: Ptr[int] = embedded(BUCKETS)
    kinds: Words = embedded()
    events: Words = embedded()
    trace: Trace = embedded()

    def kind(self, number: int) -> Kind:
        return k.cast(Ptr[Kind], self.kinds.at(0))[number]

    def pass_on(self, function: str, *arguments: Any) -> Any:
        return getattr(backend_of(self.inner), function)(self.ctx, self.inner, *arguments)
