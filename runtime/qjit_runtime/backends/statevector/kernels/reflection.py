"""Grover's diffusion: each amplitude becomes twice the mean of its like, less itself."""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import lane_bits, lane_numbers
from qjit_runtime.backends.statevector.records import Op
from qjit_runtime.kernel import Ptr, Real, attributes, kernel
from qjit_runtime.kernel import intrinsics as k

_SUMS = 4


@attributes("noinline")
@kernel
def reflect(op: Op, part: Ptr[Real], others: int) -> None:
    """On the real or the imaginary `part` of a state, for each value of the `others` qubits."""
    low, lanes = k.lanes() - 1, lane_numbers()
    inner, outer, scale = 2 * (op.x & ~low), 2 * (others & ~low), 2 / bits.subsets(op.x)
    is_matched, subset = (lanes ^ op.value) & (op.mask & low) == 0, 0
    # Several sums, so that none waits for its last addition.
    spread = bits.deposit(_SUMS - 1, inner)
    corners, rest = [bits.deposit(j, spread) for j in k.unroll(_SUMS)], inner & ~spread
    while True:
        start, totals, at = part + (subset | 2 * (op.value & ~low)), [k.splat(0.0)] * _SUMS, 0
        while True:
            for j in k.unroll(_SUMS):
                totals[j] += k.load_vector(start + (at | corners[j]))
            at = bits.next_subset(at, rest)
            if at == 0:
                break
        total = sum(totals) * (scale * bits.subsets(spread) / _SUMS)
        for bit in k.unroll(lane_bits()):
            if op.x >> bit & 1:
                total += k.shuffle(total, [lane ^ 1 << bit for lane in k.unroll(k.lanes())])
        while True:
            olds = [k.load_vector(start + (at | corner)) for corner in corners]
            for corner, old in zip(corners, olds, strict=True):
                k.store_vector(start + (at | corner), k.select(is_matched, total - old, old))
            at = bits.next_subset(at, rest)
            if at == 0:
                break
        subset = bits.next_subset(subset, outer)
        if subset == 0:
            break
