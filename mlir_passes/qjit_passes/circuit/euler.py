"""Products of one-qubit rotations, as unit quaternions and as Euler angles.

The quaternion (w, x, y, z) stands for the matrix w - i (x X + y Y + z Z). The formulas serve floats
and `Scalar`s alike.
"""

import math
from collections.abc import Sequence
from typing import Any

from qjit_passes.circuit.angles import ROUNDING
from qjit_passes.ir.scalar import Scalar

Quaternion = Sequence[Any]


def _apply(function: str, x: Any, *others: Any) -> Any:
    return (
        x.apply(function, *others) if isinstance(x, Scalar) else getattr(math, function)(x, *others)
    )


def from_euler(phi: Any, theta: Any, omega: Any) -> Quaternion:
    """That of `Rot`."""
    cos, sin = _apply("cos", theta / 2), _apply("sin", theta / 2)
    mean, skew = (phi + omega) / 2, (phi - omega) / 2
    return (
        cos * _apply("cos", mean),
        sin * _apply("sin", skew),
        sin * _apply("cos", skew),
        cos * _apply("sin", mean),
    )


def product(later: Quaternion, earlier: Quaternion) -> Quaternion:
    (a, b, c, d), (w, x, y, z) = later, earlier
    return (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )


def to_euler(quaternion: Quaternion) -> tuple[Any, Any, Any]:
    """The angles of `Rot`, with the same sign of the matrix."""
    w, x, y, z = quaternion
    mean, skew = _apply("atan2", z, w), _apply("atan2", x, y)
    cos, sin = _apply("sqrt", w * w + z * z), _apply("sqrt", x * x + y * y)
    if not isinstance(cos, Scalar):  # where one of them is free, the last angle becomes 0
        mean, skew = (skew if cos < ROUNDING else mean), (mean if sin < ROUNDING else skew)
    return mean + skew, 2 * _apply("atan2", sin, cos), mean - skew
