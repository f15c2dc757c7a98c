"""Seeds: a device's, or the program's, which covers the draws that Python makes too."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
import pennylane as qml
from jax import lax
from jax.core import Tracer

from qjit_frontend.compat.pennylane import (
    seed_of,
    was_seeded_here,
    with_generator,
    with_hyperparameters,
)
from qjit_frontend.tracing.state import setting
from qjit_runtime.program import Stream, new_stream

RANDOM_TEMPLATES = (qml.QDrift, qml.RandomLayers)

_GENERATOR: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


def seeded(seed: int | None) -> AbstractContextManager[None]:
    """For one capture, or one call, of a program."""
    return setting(_GENERATOR, None if seed is None else np.random.default_rng(seed))


def new_seed() -> int:
    return int((_GENERATOR.get() or np.random.default_rng()).integers(2**30))


def seeded_operator(op: Any) -> Any:
    if not isinstance(op, RANDOM_TEMPLATES) or op.hyperparameters["seed"] is not None:
        return op
    return with_hyperparameters(op, seed=new_seed())


def seeded_device(device: Any) -> Any:
    return device if _GENERATOR.get() is None else with_generator(device, new_seed)


def _draw(seed: Any) -> Any:
    if isinstance(seed, np.random.Generator):
        return seed.integers(2**63)
    with jax.ensure_compile_time_eval():
        return lax.bitcast_convert_type(jax.random.bits(seed, (), np.uint64), np.int64)


def seeds_of(device: Any) -> tuple[Any, Stream | None]:
    """The seed with which a circuit starts in every call, or else the seeds of the calls."""
    seed = seed_of(device)
    if seed is None or _GENERATOR.get() is not None:
        return None, None
    if isinstance(seed, Tracer) or was_seeded_here(device):
        return _draw(seed), None
    if vars(device).get("qjit_stream", [None])[0] is not seed:
        device.qjit_stream = seed, new_stream(int(_draw(seed)))
    return None, device.qjit_stream[1]
