"""How much of a bond to keep, and the warning when much has been discarded."""

import ctypes
import warnings
from collections.abc import Callable

from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, Struct, inline, variable

WARNED_WEIGHT = 1e-6
_ROUNDING = 1e-26
_LEAST_ROUGH_CUTOFF = 1e-14
_MESSAGE = (
    "truncation has discarded a weight of {:.2g} from the matrix product state, so results and "
    "derivatives are approximate; raise max_bond_dim or lower cutoff"
)
_WARN: Ptr[Callable[[float], int]] = variable("qjit_mps_warn", Callable[[float], int])


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_double)
def _warn(weight: float) -> int:
    """Tells whether the warning is an error, which cannot pass through native code from here."""
    try:
        warnings.warn(_MESSAGE.format(weight).capitalize(), UserWarning, stacklevel=2)
    except UserWarning:
        return 1
    return 0


def bind(addresses: dict[str, int]) -> None:
    slot = ctypes.c_void_p.from_address(addresses["qjit_mps_warn"])
    slot.value = ctypes.cast(_warn, ctypes.c_void_p).value


class Truncation(Struct):
    widest: int
    cutoff: float  # the share of a bond's weight that may go
    discarded: float  # the sum of those shares

    def is_rough(self) -> bool:
        return self.cutoff >= _LEAST_ROUGH_CUTOFF

    @inline
    def cut(self, weights: Ptr[float], count: int) -> tuple[int, float]:
        """How many of some falling weights stay, which it normalises; and their share of all."""
        total, lost = 0.0, 0.0
        for i in range(count):
            total += weights[i]
        most = max(self.cutoff, _ROUNDING) * total
        while count > 1 and (count > self.widest or lost + weights[count - 1] <= most):
            count -= 1
            lost += weights[count]
        for i in range(count):
            weights[i] = weights[i] / (total - lost) if total > 0 else 1.0
        share = lost / total if total > 0 else 0.0
        self.discarded += share
        return count, 1 - share


@inline
def warn_of(ctx: Context, weight: float, site: int) -> None:
    if _WARN[0](weight):
        fail(ctx, UserWarning, site, _MESSAGE, weight)
