"""Sines and cosines of a whole vector."""

import math
from typing import Any

from qjit_runtime.kernel import intrinsics as k

# Pi / 2 in three parts. The first two have 33 bits, so their products with a quadrant are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
REDUCIBLE = 1e6
_TAYLOR_TERMS = 9  # the next is below 1e-18 on an eighth of a turn


def cos_sin(angles: Any) -> tuple[Any, Any]:
    """Both, within 2e-16, for a vector of angles below `REDUCIBLE`."""
    turns = k.floor(angles * (2 / math.pi) + 0.5)
    rest = angles - turns * _HALF_PI[0] - turns * _HALF_PI[1] - turns * _HALF_PI[2]
    square, cos, sin = -rest * rest, 0.0, 0.0
    for n in reversed(range(_TAYLOR_TERMS)):
        cos = cos * square + 1 / math.factorial(2 * n)
        sin = sin * square + 1 / math.factorial(2 * n + 1)
    quadrant = k.reinterpret(turns + 1.5 * 2**52)  # that leaves the integer in the low bits
    is_odd, sin = quadrant & 1 != 0, sin * rest
    cos, sin = k.select(is_odd, -sin, cos), k.select(is_odd, cos, sin)
    return k.select(quadrant & 2 != 0, -cos, cos), k.select(quadrant & 2 != 0, -sin, sin)
