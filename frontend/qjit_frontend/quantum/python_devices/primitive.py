"""The primitive by which a compiled program hands work to another device, and its derivatives.

The work is a Python function of real arrays. Its Jacobian is the same kind of work, which Autograd
makes of it at run time; on the way PennyLane builds the shifted circuits and runs them as a batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import held_weakly
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.derivatives.custom import call_with_rules
from qjit_frontend.derivatives.primitive import batch_in_turn, inexact_positions
from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.lowering.host import call_for
from qjit_frontend.tracing.source import refusal, warn, with_line
from qjit_frontend.tracing.state import capturing
from qjit_passes.ir.attributes import Line
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Quantum
from qjit_runtime.errors import DifferentiableCompileError


def _pieces(avals: Sequence[Any]) -> list[slice]:
    """Where each array is when they are flattened and joined."""
    ends = np.cumsum([aval.size for aval in avals]).tolist()
    return list(map(slice, [0, *ends], ends))


def _joined(arrays: Sequence[Any], chosen: Sequence[int]) -> Any:
    return anp.concatenate([anp.ravel(arrays[i]) * np.float64(1) for i in chosen])


@held_weakly
@dataclass(frozen=True, eq=False)
class Job:
    device: str
    run: Callable[[int, list[Any]], list[Any]]
    """Takes the number of derivatives that are being taken of it, and the arrays."""
    results: tuple[ShapedArray, ...]
    line: Line | None
    is_random: bool
    has_samples: bool
    has_complex_angles: bool
    has_hessian: bool
    order: int = 0

    def __repr__(self) -> str:
        return self.device

    def __call__(self, *arrays: Any) -> list[Any]:
        try:
            with capturing(False), own_queues():
                return self.run(self.order, list(arrays))
        except Exception as error:
            raise with_line(error, self.line) from error.__cause__

    def jacobian(self, wrt: Sequence[int], of: Sequence[int], avals: Sequence[Any]) -> "Job":
        inputs, outputs = [avals[i] for i in wrt], [self.results[i] for i in of]
        blocks = tuple(ShapedArray(y.shape + x.shape, y.dtype) for y in outputs for x in inputs)

        def run(order: int, arrays: list[Any]) -> list[Any]:
            def flat(vector: Any) -> Any:
                values = list(arrays)
                for i, piece in zip(wrt, _pieces(inputs), strict=True):
                    values[i] = anp.reshape(vector[piece], avals[i].shape)
                return _joined(self.run(order, values), of)

            matrix = autograd.jacobian(flat)(_joined(arrays, wrt))
            parts = [
                matrix[rows, columns] for rows in _pieces(outputs) for columns in _pieces(inputs)
            ]
            return [anp.reshape(part, aval.shape) for part, aval in zip(parts, blocks, strict=True)]

        return replace(self, run=run, results=blocks, order=self.order + 1)


device_p = Primitive("device")
device_p.multiple_results = True
device_p.def_abstract_eval(lambda *_, job: job.results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], job: Job) -> tuple[Any, list[Any]]:
    if job.has_samples:
        raise refusal("A sample has no derivative", DifferentiableCompileError, job.line)
    if job.has_complex_angles:  # a shift rule would miss the change of its imaginary part
        message = (
            f"On {job.device}, a gate has no derivative by a complex angle; take its real part"
        )
        raise refusal(message, DifferentiableCompileError, job.line)
    if job.order and not job.has_hessian:
        message = (
            f"On {job.device}, a circuit with run-time control flow has only first derivatives"
        )
        raise refusal(message, DifferentiableCompileError, job.line)
    avals = [jax.typeof(primal) for primal in primals]
    wrt = [i for i in inexact_positions(avals) if type(tangents[i]) is not ad.Zero]
    of = inexact_positions(job.results) if wrt else ()
    changes: list[Any] = [ad.Zero(aval.to_tangent_aval()) for aval in job.results]
    blocks = iter(device_p.bind(*primals, job=job.jacobian(wrt, of, avals)) if of else ())
    for i in of:
        changes[i] = sum(jnp.tensordot(next(blocks), tangents[k], avals[k].ndim) for k in wrt)
    return device_p.bind(*primals, job=job), changes


ad.primitive_jvps[device_p] = _jvp
batching.primitive_batchers[device_p] = partial(batch_in_turn, device_p)


def _call(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    job = equation.params["job"]
    return call_for(scope, equation, operands, job, f"the device {job.device}", job.is_random)


@rule("device")
def _device(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> SSAValue | Values:
    if scope.translation.has_user_passes:
        device = equation.params["job"].device
        warn(f"Your passes do not see the gates that Python gives to {device}", scope.line)
    if equation.params["job"].has_samples:
        scope.b.op(Quantum.SAMPLED, operands)
    return call_with_rules(scope, equation, operands, _call)


def submit(job: Job, operands: Sequence[Any]) -> list[Any]:
    """Stages a job whose operands and results may be complex."""

    def parts(values: Sequence[Any], avals: Sequence[Any], numbers: Any) -> list[Any]:
        pairs = zip(values, avals, strict=True)
        split = [
            (numbers.real(x), numbers.imag(x)) if a.dtype.kind == "c" else (x,) for x, a in pairs
        ]
        return [part for pair in split for part in pair]

    def wholes(values: Sequence[Any], avals: Sequence[Any]) -> list[Any]:
        rest = iter(values)
        return [next(rest) + 1j * next(rest) if a.dtype.kind == "c" else next(rest) for a in avals]

    given = [jax.typeof(operand) for operand in operands]

    def run(order: int, arrays: list[Any]) -> list[Any]:
        results = job.run(order, wholes(arrays, given))
        found, expected = [*map(qml.math.shape, results)], [aval.shape for aval in job.results]
        if found != expected:
            raise ValueError(f"The device {job.device} returned the shapes {found}, not {expected}")
        return parts(results, job.results, anp)

    types = jax.eval_shape(lambda *values: parts(values, job.results, jnp), *job.results)
    real = replace(job, run=run, results=tuple(ShapedArray(t.shape, t.dtype) for t in types))
    return wholes(device_p.bind(*parts(operands, given, jnp), job=real), job.results)
