"""Operators as sums of products of 2 by 2 matrices, and the gates' rows as such."""

from typing import Any

import numpy as np

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.interface import IS_ADJOINT, SHAPES
from qjit_runtime.backends.journal.records import Entry
from qjit_runtime.gates import BY_HEADER, BY_PATTERN, BY_WORD, FIXED, GATES
from qjit_runtime.kernel import Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k

Block = Ptr[float]
"""A 2 by 2 complex matrix."""
_ROWS = [row for gate in GATES.values() for row in gate.factors]


def _blocks(matrices: Any) -> Any:
    return k.table(np.array(matrices, complex).view(float).ravel().tolist())


def pauli(letter: Any) -> Block:
    """0, X, Z or Y, as `letters` numbers them."""
    return _blocks([[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 0, -1], [0, -1j, 1j, 0]]) + 8 * letter


def ket_bra(row: Any, column: Any) -> Block:
    return _blocks(np.eye(4)) + 8 * (2 * row + column)


class Local(Struct):
    wire: int
    block: Block


class Term(Struct):
    """A number times blocks on different wires, which are in order."""

    locals: Ptr[Local]
    length: int
    re: float
    im: float
    next: "Term"
    channel: int  # while it is being applied, its place in the bond

    @attributes("noinline")
    @kernel
    def put(self: "Term", wire: int, block: Block) -> None:
        place = self.length
        while place and self.locals[place - 1].wire > wire:
            self.locals[place] = self.locals[place - 1]
            place -= 1
        self.locals[place].wire, self.locals[place].block = wire, block
        self.length += 1

    def first(self) -> int:
        return self.locals[0].wire

    def last(self) -> int:
        return self.locals[self.length - 1].wire

    @inline
    def block_on(self, wire: int) -> Block:
        low, high = 0, self.length
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.locals[middle].wire < wire else (low, middle)
        return (
            self.locals[low].block
            if low < self.length and self.locals[low].wire == wire
            else pauli(0)
        )


class Operator(Struct):
    room: Arena
    terms: Term
    entry: Entry  # whose controls its terms have, if it has one
    block: Block = embedded(8)

    @attributes("noinline")
    @kernel
    def add(self: "Operator", re: float, im: float, most: int) -> Term:
        """A new term, with room for so many more blocks."""
        term = self.room.take(Term)[0]
        controls = self.entry.header.controls if self.entry else 0
        term.locals, term.length = self.room.take(Local, controls + most + 1), 0
        term.re, term.im, term.next, self.terms = re, im, self.terms, term
        for j in range(controls):
            value = self.entry.header.values >> j & 1
            term.put(self.entry.wires[j], ket_bra(value, value))
        return term

    @inline
    def add_identity(self) -> None:
        """On all states, whatever the controls."""
        self.add(1.0, 0.0, 0).length = 0


def new_operator(room: Arena, entry: Entry) -> Operator:
    operator = room.zeros(Operator)[0]
    operator.room, operator.entry = room, entry
    return operator


def rows_of(entry: Entry) -> tuple[int, int]:
    """The number of a gate's first row, and that after its last."""
    starts = k.table(np.cumsum([0, *(len(gate.factors) for gate in GATES.values())]).tolist())
    return starts[entry.header.code], starts[entry.header.code + 1]


def field_of(number: int, name: str) -> Any:
    return k.table([float(row.rate) if name == "rate" else getattr(row, name) for row in _ROWS])[
        number
    ]


@inline
def _add_word(operator: Operator, number: int, factor: float) -> None:
    """-i times the factor and the Pauli word of a rotation."""
    header, placement = operator.entry.header, field_of(number, "placement")
    term = operator.add(0.0, -factor, header.wires)
    x = header.x if placement == BY_HEADER else field_of(number, "x")
    z = header.z if placement == BY_HEADER else field_of(number, "z")
    for j in range(header.wires):
        is_spelt = (placement == BY_HEADER) | (placement == BY_WORD)
        letter = (x >> j & 1) + 2 * (z >> j & 1) if is_spelt else 2
        if letter:
            term.put(operator.entry.wires[header.controls + j], pauli(letter))


@inline
def _add_pattern(operator: Operator, number: int) -> None:
    """The operator's `block`, between the states that match a row's pattern."""
    x, z, mask, value = [field_of(number, name) for name in ("x", "z", "mask", "value")]
    block, header = operator.block, operator.entry.header
    is_one_flip = k.popcount(x) == 1
    for part in range(1 if is_one_flip or not x | z else 4 if x else 2):
        re, im = block[2 * part], block[2 * part + 1]
        if is_one_flip:
            re, im = 1.0, 0.0
        elif not x and z:  # the mean of the diagonal, and then half its difference
            re, im = [(block[i] + (1 - 2 * part) * block[6 + i]) / 2 for i in (0, 1)]
        if re == 0 and im == 0:
            continue
        term = operator.add(re, im, header.wires)
        for j in range(header.wires):
            wire, bit, flip = (
                operator.entry.wires[header.controls + j],
                value >> min(j, 62) & 1,
                x >> min(j, 62) & 1,
            )
            if flip and is_one_flip:
                own = operator.room.take(float, 8)
                for i in range(8):
                    own[i] = block[i ^ 6 * bit]
                term.put(wire, own)
            elif mask >> min(j, 62) & 1:
                term.put(wire, ket_bra(bit ^ flip & part >> 1, bit ^ flip & part))
            elif z >> min(j, 62) & 1 and part & 1 != part >> 1:
                term.put(wire, pauli(2))


@attributes("noinline")
@kernel
def _combination(
    room: Arena, entry: Entry, number: int, of_one: float, of_row: float, is_inverted: bool
) -> Operator:
    """Of the identity and a row's matrix, on the states that the row acts on; on others it is 0."""
    operator, matrix = (
        new_operator(room, entry),
        _blocks([row.matrix for row in _ROWS]) + 8 * number,
    )
    if field_of(number, "placement") != BY_PATTERN:
        if of_one:
            operator.add(of_one, 0.0, 0)
        _add_word(operator, number, -of_row if is_inverted else of_row)
        return operator
    for i in range(4):
        at = 2 * (i >> 1 | (i & 1) << 1 if is_inverted else i)
        operator.block[2 * i] = of_row * matrix[at] + of_one * pauli(0)[2 * i]
        operator.block[2 * i + 1] = (-of_row if is_inverted else of_row) * matrix[at + 1]
    _add_pattern(operator, number)
    return operator


@inline
def row_operator(room: Arena, entry: Entry, number: int, is_inverted: bool) -> Operator:
    parameter, of_one, of_row = field_of(number, "parameter"), 0.0, 1.0
    if parameter != FIXED:
        angle = field_of(number, "rate") * entry.numbers[parameter]
        of_one, of_row = k.cos(angle), k.sin(angle)
    operator = _combination(room, entry, number, of_one - 1, of_row, is_inverted)
    operator.add_identity()
    return operator


def row_generator(room: Arena, entry: Entry, number: int) -> Operator:
    """The derivative of a row by its parameter is this times the row."""
    return _combination(room, entry, number, 0.0, field_of(number, "rate"), is_adjoint(entry))


def is_adjoint(entry: Entry) -> bool:
    return entry.header.flags & IS_ADJOINT != 0


@attributes("noinline")
@kernel
def add_element(
    operator: Operator, count: int, wires: Ptr[int], row: int, column: int, re: float, im: float
) -> Term:
    """One element of a matrix on some wires, of which the first is the most significant."""
    term = operator.add(re, im, count + 1)
    for j in range(count):
        shift = count - 1 - j
        term.put(wires[j], ket_bra(row >> shift & 1, column >> shift & 1))
    return term


@inline
def place_of(entry: Entry, element: int) -> tuple[int, int]:
    """The row and the column of one of the numbers of a matrix, a diagonal or a state."""
    shape, count = entry.header.code, entry.header.wires
    if shape == SHAPES["matrix"]:
        return element >> count, element & (1 << count) - 1
    return element, element if shape == SHAPES["diagonal"] else 0


@attributes("noinline")
@kernel
def matrix_operator(room: Arena, entry: Entry, is_inverted: bool) -> Operator:
    """A term for each block of the last wire that is not 0."""
    operator, count, wires = (
        new_operator(room, entry),
        entry.header.wires,
        entry.wires + entry.header.controls,
    )
    half = 1 << max(count - 1, 0)
    blocks = room.zeros(Block, half * (half if entry.header.code == SHAPES["matrix"] else 1))
    for element in range(entry.size // 2):
        row, column = place_of(entry, element)
        key = (row >> 1) + (half * (column >> 1) if entry.header.code == SHAPES["matrix"] else 0)
        re, im = entry.numbers[2 * element], entry.numbers[2 * element + 1]
        row, column, im = (column, row, -im) if is_inverted else (row, column, im)
        if count == 0:
            operator.add(re, im, 0)
        elif re != 0 or im != 0:
            if not blocks[key]:
                blocks[key] = room.zeros(float, 8)
                term = add_element(operator, count - 1, wires, row >> 1, column >> 1, 1.0, 0.0)
                term.put(wires[count - 1], blocks[key])
            at = blocks[key] + 4 * (row & 1) + 2 * (column & 1)
            at[0], at[1] = re, im
    if entry.header.controls:
        operator.add(-1.0, 0.0, 0)
        operator.add_identity()
    elif not operator.terms:
        operator.add(0.0, 0.0, 0)
    return operator
