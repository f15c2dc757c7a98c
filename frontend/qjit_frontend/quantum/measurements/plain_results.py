"""For `interface="numpy"`: results whose sizes only the run time knows.

Each is a pytree of arrays of fixed size while it is traced, and becomes PennyLane's own result when
it is put together from a program's results.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np
import pennylane as qml
from jax.core import Tracer

from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import is_capturing

AS_IN_PYTHON: ContextVar[bool] = ContextVar("as_in_python", default=False)


def _are_final(arrays: Any) -> bool:
    kinds = np.ndarray, np.generic, jax.Array
    are_known = all(isinstance(x, kinds) and not isinstance(x, Tracer) for x in arrays)
    return are_known and not is_capturing()


@dataclass(eq=False)
class Counts:
    outcomes: Any
    counts: Any
    is_bits: bool
    has_all_outcomes: bool

    def _key(self, outcome: Any) -> Any:
        width = self.counts.shape[-1].bit_length() - 1
        return f"{outcome:0{width}b}" if self.is_bits else np.float64(outcome)

    def as_dict(self) -> Any:
        pairs = zip(np.asarray(self.outcomes), np.asarray(self.counts), strict=True)
        if self.counts.ndim > 1:
            return [Counts(*pair, self.is_bits, self.has_all_outcomes).as_dict() for pair in pairs]
        return {self._key(x): count for x, count in pairs if count or self.has_all_outcomes}

    def __getitem__(self, key: Any) -> Any:
        if self.is_bits and key != self._key(int(key, 2) % self.counts.shape[-1]):
            raise KeyError(key)
        return (self.counts * (self.outcomes == (int(key, 2) if self.is_bits else key))).sum(-1)

    def get(self, key: Any, default: Any) -> Any:
        count = self[key]
        return count if self.has_all_outcomes else jax.numpy.where(count > 0, count, default)

    def _refuse(self, *_: Any) -> NoReturn:
        raise refusal("Only the run time knows the keys of counts; look one up, or return them")

    keys = values = items = __iter__ = __len__ = __contains__ = _refuse


def counts_bits(measurement: Any) -> bool:
    return measurement.obs is None and not isinstance(measurement.mv, qml.ops.MeasurementValue)


def counts_for(measurement: Any, outcomes: Any, counts: Any) -> Counts:
    return Counts(outcomes, counts, counts_bits(measurement), measurement.all_outcomes)


def _counts(options: tuple[bool, bool], arrays: Any) -> Any:
    counts = Counts(arrays[0], arrays[1], *options)
    return counts.as_dict() if _are_final(arrays) else counts


jax.tree_util.register_pytree_node(
    Counts, lambda x: ((x.outcomes, x.counts), (x.is_bits, x.has_all_outcomes)), _counts
)


@dataclass(eq=False)
class KeptShots:
    """Samples, of which postselection has left the first `count`."""

    samples: Any
    count: Any

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal(
            "Only the run time knows how many shots postselection keeps; return the samples, or "
            "use postselect_mode='fill-shots'"
        )

    __array__ = __jax_array__ = __len__ = __getitem__ = __iter__ = __eq__ = _refuse


def _kept(_: None, arrays: Any) -> Any:
    samples, count = arrays
    if not _are_final(arrays):
        return KeptShots(samples, count)
    if count.ndim:
        return [_kept(None, pair) for pair in zip(samples, count, strict=True)]
    return np.asanyarray(samples)[: int(count)]


jax.tree_util.register_pytree_node(KeptShots, lambda x: ((x.samples, x.count), None), _kept)
