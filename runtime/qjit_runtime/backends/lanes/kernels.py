"""What an op or a readout does to a state whose lanes are different circuits."""

from typing import Any

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import ABSENT, Complex, load, store
from qjit_runtime.backends.statevector.records import CROSS, GENERAL, REAL, Op, Word
from qjit_runtime.kernel import Const, Ptr, Vec, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

State = Ptr[float]
APPLY, ADD, REVERT = range(3)
_DIAGONAL = -1


def amplitude(state: State, index: int) -> State:
    return state + 2 * k.lanes() * index


def _matrix(
    data: Ptr[float], form: int, cos: Any, sin: Any, flip: Any, is_dagger: bool
) -> list[list[Complex]]:
    """cos + sin * data, with the entries off the diagonal times `flip`."""

    def entry(row: int, column: int) -> Complex:
        at, scale = (
            column + 2 * row if is_dagger else row + 2 * column,
            sin if row == column else sin * flip,
        )
        re, im = scale * data[at] + (cos if row == column else 0.0), scale * data[4 + at]
        is_imaginary = form == CROSS and row != column
        has_im = is_imaginary or form in (GENERAL, _DIAGONAL)
        return Complex(
            ABSENT if is_imaginary else re, (-im if is_dagger else im) if has_im else ABSENT
        )

    return [[entry(row, column) for column in (0, 1)] for row in (0, 1)]


def _times(
    matrix: list[list[Complex]], inputs: list[Complex], starts: list[Complex]
) -> list[Complex]:
    outputs = []
    for row, total in zip(matrix, starts, strict=True):
        for coefficient, value in zip(row, inputs, strict=True):
            total = total.plus(coefficient, value)
        outputs.append(total)
    return outputs


def _visit(
    mode: int, matrix: Any, generator: Any, places: list[int], ket: State, bra: State, total: Any
) -> Any:
    kets, nothing = [load(amplitude(ket, at)) for at in places], [Complex()] * len(places)
    bras = nothing if mode == APPLY else [load(amplitude(bra, at)) for at in places]
    changes = [(bra, kets, bras)] if mode == ADD else [(ket, kets, nothing), (bra, bras, nothing)]
    for state, inputs, starts in changes[: 1 + (mode == REVERT)]:
        for at, value in zip(places, _times(matrix, inputs, starts), strict=True):
            store(amplitude(state, at), value)
    if mode == REVERT:
        terms = Complex(k.splat(-0.0))
        for one, other in zip(bras, _times(generator, kets, nothing), strict=True):
            terms = terms.plus_overlap(one, other)
        return total + terms.re
    return total


@attributes("noinline")
@kernel
def _act(
    op: Op, every: int, ket: State, bra: State, turn: Ptr[Vec], mode: Const[int], form: Const[int]
) -> None:
    """`turn` has the cosine and the sine. To `REVERT` leaves the derivative by the angle there."""
    data, free, total = op.rotation if op.rotation else op.matrix, every & ~op.mask, k.splat(0.0)
    pivot = bits.highest(op.z & free)
    for half in range(2 if pivot else 1):
        odd, subset = bits.parity(op.value & op.z) ^ half, 0
        start = data + 3 * odd if form == _DIAGONAL else data
        matrix = _matrix(start, form, turn[0], turn[1], 1.0 - 2 * odd, mode == REVERT)
        generator = _matrix(start, form, -0.0, 1.0, 1.0 - 2 * odd, False)
        while True:
            at = (op.value | subset | pivot & -half) ^ (pivot & -bits.parity(subset & op.z))
            if form == _DIAGONAL:
                total = _visit(mode, [matrix[0][:1]], [generator[0][:1]], [at], ket, bra, total)
            else:
                total = _visit(mode, matrix, generator, [at, at ^ op.x], ket, bra, total)
            subset = bits.next_subset(subset, free & ~pivot)
            if subset == 0:
                break
    if mode == REVERT:
        turn[0] = total


@inline
def act(op: Op, every: int, ket: State, bra: State, turn: Ptr[Vec], mode: int) -> None:
    forms = (GENERAL, REAL, CROSS, _DIAGONAL)
    kernels = k.table([k.specialise(_act, mode=mode, form=form) for form in forms])
    kernels[op.form & (REAL | CROSS) if op.x else len(forms) - 1](op, every, ket, bra, turn)


@inline
def word_times(word: Word, ket: State, index: int) -> Complex:
    """What a word makes of one amplitude. Its `number` counts its Y's."""
    value, sign = load(amplitude(ket, index)), word.factor * (1 - 2 * bits.parity(index & word.z))
    if word.number & 1:
        return Complex(-sign * value.im, sign * value.re)
    return Complex(sign * value.re, sign * value.im)
