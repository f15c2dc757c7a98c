"""The exponential of a Pauli sum times a state, by a Chebyshev series and with no matrix.

With the exponent -i r M, where M has a norm of at most 1, the result is the sum of
(2 - [n = 0]) (-i)^n J_n(r) T_n(M) ket. With the signs + + - - on T_0, T_1, ..., the recurrence only
adds a multiple of M times one buffer to the other. Each such step can be undone, so a backward
sweep runs the recurrence in reverse and stores nothing.
"""

from qjit_runtime.backends.statevector import visits
from qjit_runtime.backends.statevector.algebra import Complex, load, store
from qjit_runtime.backends.statevector.execute import SEED, Visit, clear, execute, is_large
from qjit_runtime.backends.statevector.records import (
    NO_SLOT,
    Array,
    Measurement,
    Op,
    Register,
    step_at,
)
from qjit_runtime.backends.statevector.words import group_words
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.kernel import NULL, Ptr, Real, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.threads import qjit_parallel_for

_NEGLIGIBLE = 1e-16
_SLICES = 16
_LEAST_RADIUS = 2.0**-10
# If M is not Hermitian the recurrence grows, and these keep that within a few digits.
_MARGIN, _LEAST_GENERAL_RADIUS = 1.3, 4.0
MOST_GROWTH = 0.5
"""The norm of an exponent's Hermitian part, beyond which it must be applied in several steps."""


class _Series(Struct):
    sim: Register
    array: Array
    words: Measurement = embedded()
    sign: float  # of the entries' imaginary parts
    radius: float
    length: int
    bessel: Ptr[float]
    turned: Ptr[Real]  # room for i times a state


class _Update(Struct):
    """target = keep * target + (re + i im) * source"""

    target: Ptr[Real]
    source: Ptr[Real]
    keep: float
    re: float
    im: float
    size: int


@kernel
def _update_slice(data: Ptr, number: int) -> None:
    job = k.cast(_Update, data)
    target, source, keep = job.target, job.source, job.keep
    factor = Complex(k.splat(job.re), k.splat(job.im))
    for at in range(number * job.size, (number + 1) * job.size, 2 * k.lanes()):
        old = [k.select(keep == 0, k.splat(0.0), keep * part) for part in load(target + at)]
        store(target + at, Complex(*old).plus(factor, load(source + at)))


@attributes("noinline")
@kernel
def _update(
    sim: Register, target: Ptr[Real], keep: float, source: Ptr[Real], re: float, im: float
) -> None:
    job, slices = k.stack(_Update)[0], _SLICES if is_large(sim) and sim.bits > 8 else 1
    job.target, job.source, job.keep, job.re, job.im = target, source, keep, re, im
    job.size = sim.copies * sim.stride // slices
    qjit_parallel_for(_update_slice, job, slices)


@inline
def sizes_of(array: Array) -> tuple[float, float]:
    """The sums of the magnitudes of the coefficients' real and imaginary parts."""
    real, imaginary = 0.0, 0.0
    for i in range(0, array.size, 2):
        real, imaginary = real + abs(array.entries[i]), imaginary + abs(array.entries[i + 1])
    return 0.0 if array.is_unitary else array.scale * real, array.scale * imaginary


@inline
def _tabulate_bessel(series: _Series) -> None:
    """By Miller's recurrence, downwards from an order at which J is negligible."""
    radius = series.radius
    top = int(radius + 14 * k.exp(k.log(radius) / 3)) + 12 + 2 * series.sim.order
    values = series.bessel = series.sim.arena.take(float, top + 2)
    values[top + 1], values[top], total = 0.0, 1e-200, 0.0
    for n in range(top, 0, -1):
        values[n - 1] = 2 * n / radius * values[n] - values[n + 1]
        total += 0.0 if n & 1 else 2 * values[n]
    total += values[0]
    for n in range(top + 1):
        values[n] *= (2.0 if n else 1.0) / total
    length = top
    while abs(values[length]) < _NEGLIGIBLE * min(radius, 1.0):
        length -= 1
    extra = series.sim.order + (0 if series.array.is_unitary else 4)
    series.length = min(length + extra, top)


def _buffer(sim: Register) -> Ptr[Real]:
    return qjit_alloc(sim.ctx, k.sizeof(Real) * sim.copies * sim.stride)


@inline
def _open(sim: Register, array: Array, sign: float) -> _Series:
    series = sim.arena.zeros(_Series)[0]
    series.sim, series.array, series.sign = sim, array, sign
    real, imaginary = sizes_of(array)
    series.radius = max(imaginary, _LEAST_RADIUS)
    if not array.is_unitary:
        series.radius = max(_MARGIN * (real + imaginary), _LEAST_GENERAL_RADIUS)
        series.turned = _buffer(sim)
    group_words(sim, series.words, array.words, array.count)
    _tabulate_bessel(series)
    return series


@inline
def _visit(series: _Series, ket: Ptr[Real], bra: Ptr[Real], visit: Visit) -> None:
    sim, own = series.sim, series.sim.bra
    sim.bra = bra
    execute(sim, series.words.steps, series.words.length, ket, visit, SEED, 0)
    sim.bra = own


@attributes("noinline")
@kernel
def _add_words(
    series: _Series, target: Ptr[Real], source: Ptr[Real], part: int, factor: float
) -> None:
    """Adds the words times `source`, weighted by one `part` of the complex entries."""
    array = series.array
    for tangent in range(series.sim.copies):
        weights, matters = array.entries + tangent * array.size + part, False
        for i in range(series.words.length):
            step = step_at(series.words.steps, i)
            term, step.tangent, step.sums = step.terms, tangent, NULL
            while term:
                term.weight = factor * weights[2 * term.number]
                term, matters = term.next, matters | (term.weight != 0)
        if matters:
            _visit(series, source, target, visits.seed)


@attributes("noinline")
@kernel
def _add_product(
    series: _Series, target: Ptr[Real], source: Ptr[Real], factor: float, is_adjoint: bool
) -> None:
    factor *= series.array.scale / series.radius
    _add_words(series, target, source, 1, -series.sign * factor)
    if series.turned:
        _update(series.sim, series.turned, 0.0, source, 0.0, -1.0 if is_adjoint else 1.0)
        _add_words(series, target, series.turned, 0, factor)


@attributes("noinline")
@kernel
def _add_overlaps(
    series: _Series, bra: Ptr[Real], ket: Ptr[Real], slots: Ptr[float], factor: float
) -> None:
    sim, mark = series.sim, series.sim.arena.mark()
    for i in range(series.words.length):
        step = step_at(series.words.steps, i)
        step.sums = sim.arena.zeros(Real, sim.copies * step.size)
    _visit(series, ket, bra, visits.observe)
    for i in range(series.words.length):
        step = step_at(series.words.steps, i)
        term, sums = step.terms, step.sums
        while term:
            for copy in range(sim.copies):
                slots[copy * sim.slots + 2 * term.number] += factor * sums[copy * step.size]
            term, sums = term.next, sums + 1
    sim.arena.release(mark)


@inline
def _weight(n: int) -> float:
    """That of M times term n, in term n + 1."""
    return 1.0 if n == 0 else -2.0 if n & 1 else 2.0


@inline
def _add_term(series: _Series, total: Ptr[Real], term: Ptr[Real], n: int, sign: float) -> None:
    """With its coefficient, or for a `sign` of -1 with the conjugate of that."""
    value = series.bessel[n]
    _update(series.sim, total, 1.0, term, 0.0 if n & 1 else value, -sign * value if n & 1 else 0.0)


@attributes("noinline")
@kernel
def _recur(series: _Series, terms: Ptr[Ptr[Real]], state: Ptr[Real], sums: bool) -> None:
    """Leaves the last even and odd terms in new buffers. If it `sums`, that goes to `state`."""
    sim = series.sim
    terms[0], terms[1] = _buffer(sim), _buffer(sim)
    _update(sim, terms[0], 0.0, state, 1.0, 0.0)
    clear(sim, terms[1])
    if sums:
        _update(sim, state, 0.0, state, series.bessel[0], 0.0)
    for n in range(series.length):
        _add_product(series, terms[~n & 1], terms[n & 1], _weight(n), False)
        if sums:
            _add_term(series, state, terms[~n & 1], n + 1, 1.0)


@inline
def _close(series: _Series, *buffers: Ptr[Real]) -> None:
    for memory in (*buffers, series.turned):
        if memory:
            qjit_free(series.sim.ctx, memory)


@attributes("noinline")
@kernel
def apply(sim: Register, op: Op, state: Ptr[Real], is_adjoint: bool) -> None:
    mark, terms = sim.arena.mark(), k.stack(Ptr[Real], 2)
    series = _open(sim, op.array, -op.array.sign() if is_adjoint else op.array.sign())
    _recur(series, terms, state, True)
    _close(series, terms[0], terms[1])
    sim.arena.release(mark)


@attributes("noinline")
@kernel
def rewind(sim: Register, op: Op) -> None:
    """Takes the bra back over an op, and finds its derivatives, given the ket before it."""
    if op.slot == NO_SLOT:
        apply(sim, op, sim.bra, True)
        return
    mark, terms, bars = sim.arena.mark(), k.stack(Ptr[Real], 2), k.stack(Ptr[Real], 2)
    series, slots = _open(sim, op.array, op.array.sign()), sim.gradients + op.slot
    _recur(series, terms, sim.ket, False)
    for parity in (0, 1):
        bars[parity] = _buffer(sim)
        clear(sim, bars[parity])
    for n in range(series.length - 1, -1, -1):
        source, bar = terms[n & 1], bars[~n & 1]
        factor = _weight(n) * op.array.scale / series.radius
        _add_term(series, bar, sim.bra, n + 1, -1.0)
        _add_overlaps(series, bar, source, slots + 1, series.sign * factor)
        if series.turned:
            _update(sim, series.turned, 0.0, source, 0.0, 1.0)
            _add_overlaps(series, bar, series.turned, slots, factor)
        _add_product(series, bars[n & 1], bar, _weight(n), True)
        _add_product(series, terms[~n & 1], source, -_weight(n), False)
    _update(sim, sim.bra, series.bessel[0], bars[0], 1.0, 0.0)
    _close(series, terms[0], terms[1], bars[0], bars[1])
    sim.arena.release(mark)
