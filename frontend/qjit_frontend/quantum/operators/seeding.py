"""The random draws that PennyLane makes in Python, which a program's `seed` must cover too."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pennylane as qml

from qjit_frontend.compat.pennylane import with_generator, with_hyperparameters
from qjit_frontend.tracing.state import setting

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
