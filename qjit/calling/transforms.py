"""A compiled function under `jax.jit`, `jax.grad`, `jax.vmap` and their kin.

To JAX it is one primitive, which XLA calls through its foreign function interface. Its derivatives
and its batched forms are further programs of ours, each compiled once.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qjit.calling.arguments import aval_of, readable_leaf
from qjit.compilation.executable import Executable
from qjit.compilation.guards import compiling
from qjit_frontend.classical import vmap
from qjit_frontend.compat.jax import (
    held_weakly,
    ordered_effect,
    varying_alike,
    varying_as,
)
from qjit_frontend.derivatives.primitive import derivative_p, inexact_positions, tangent_p
from qjit_frontend.lowering.engine import rule
from qjit_frontend.tracing.dimensions import is_dynamic
from qjit_frontend.tracing.source import refusal
from qjit_runtime import core
from qjit_runtime.mpi import session

_TARGET = "qjit_program"

program_p = Primitive("qjit")
"""Runs its `executable`. A `tangent` says of which function that gives the change."""
program_p.multiple_results = True


@held_weakly
@dataclass(frozen=True)
class _Derivative:
    """That of a program's results at the positions `of`, by its arguments at `wrt`."""

    executable: Executable
    wrt: tuple[int, ...]
    of: tuple[int, ...]

    def _request(self) -> dict[str, Any]:
        return {"function": self.executable.function_to_transform(), "wrt": self.wrt, "of": self.of}

    def tangents(self, *primals_and_tangents: Any) -> list[Any]:
        return tangent_p.bind(*primals_and_tangents, **self._request())

    def gradients(self, *primals_and_cotangents: Any) -> list[Any]:
        results = derivative_p.bind(*primals_and_cotangents, kind="vjp", **self._request())
        return results[len(self.executable.function.out_avals) :]


def call(executable: Executable, leaves: Sequence[Any], tangent: Any = None) -> list[Any]:
    """The flat results for leaves that JAX may be tracing."""
    if any(map(is_dynamic, executable.function.out_avals)):
        raise refusal(
            f"JAX cannot transform '{executable}': a result's size is known only at run time"
        )
    with jax.enable_x64(True):
        return program_p.bind(*varying_alike(leaves), executable=executable, tangent=tangent)


def _derived(
    executable: Executable, key: tuple[Hashable, ...], make: Callable[..., Any], leaves: Any
) -> Executable:
    """The program for `make(*leaves)`, which `executable` keeps. The key starts with its name."""
    avals = tuple(aval_of(readable_leaf(leaf)) for leaf in leaves)
    if (key, avals) not in executable.derived:
        name = f"{key[0]}.{executable.name}"
        with compiling(name):
            executable.derived[key, avals] = Executable(make, avals, name, executable.options)
    return executable.derived[key, avals]


def pullback(executable: Executable, wrt: tuple[int, ...], leaves: Sequence[Any]) -> Executable:
    """The program from the arguments and the cotangents, which are `leaves`, to the gradients."""
    derivative = _Derivative(executable, wrt, inexact_positions(executable.function.out_avals))
    return _derived(executable, ("vjp", wrt), derivative.gradients, leaves)


def pushforward(executable: Executable, wrt: tuple[int, ...], leaves: Sequence[Any]) -> Executable:
    """The program from the arguments and their tangents, which are `leaves`, to the results'."""
    derivative = _Derivative(executable, wrt, inexact_positions(executable.function.out_avals))
    return _derived(executable, ("jvp", wrt), derivative.tangents, leaves)


def batched(executable: Executable, axes: tuple[Any, ...], leaves: Sequence[Any]) -> Executable:
    def mapped(*leaves: Any) -> Any:
        return vmap(executable.function_to_transform(), in_axes=axes)(*leaves)

    return _derived(executable, ("vmap", axes), mapped, leaves)


def compiled(executable: Executable) -> Executable:
    """A derived program is compiled only if it runs: `jax.grad` just transposes its tangents."""
    if not executable.is_loaded:
        with compiling(executable.name):
            executable.compile()
    return executable


@program_p.def_impl
def run(*leaves: Any, executable: Executable, tangent: Any = None) -> list[Any]:
    return compiled(executable).run([readable_leaf(leaf) for leaf in leaves])


@program_p.def_effectful_abstract_eval
def _type(*avals: Any, executable: Executable, tangent: Any) -> tuple[list[Any], Any]:
    effects = set(executable.function.jaxpr.effects)
    if executable.communicates:  # all ranks must make their calls in one order
        effects.add(ordered_effect())
    return [varying_as(aval, avals) for aval in executable.function.out_avals], effects


@rule(program_p.name)
def _inline(scope: Any, equation: Any, *operands: Any) -> Any:
    """In a jaxpr that JAX traced earlier, and that has now become part of another program."""
    return scope.run(equation.params["executable"].function, operands)


@functools.cache
def _ffi_lowering() -> Callable[..., Any]:
    jax.ffi.register_ffi_target(
        _TARGET, jax.ffi.pycapsule(core.LIBRARY.function("qjit_xla_handler", None))
    )
    # XLA must not merge two calls, or lift one out of a loop: each may draw other shots.
    return jax.ffi.ffi_lowering(_TARGET, has_side_effect=True)


def _on_host(*leaves: Any, executable: Executable, tangent: Any) -> Any:
    """For a program of XLA's that runs on an accelerator, or whose arrays are sharded."""
    types, effects = _type(executable=executable, tangent=tangent)
    if ordered_effect() in effects:
        raise refusal("MPI and ordered prints under jax.jit need a single CPU device")
    return io_callback(functools.partial(run, executable=executable), types, *leaves)


def _lower(ctx: Any, *operands: Any, executable: Executable, tangent: Any) -> Any:
    if getattr(ctx.module_context.axis_context, "num_devices", 1) > 1:
        return mlir.lower_fun(_on_host)(ctx, *operands, executable=executable, tangent=tangent)
    if executable.communicates:
        session.require_threads()
    binding = compiled(executable).program.binding
    ctx.module_context.add_keepalive(binding)
    # Each ordered effect, such as that of an ordered print, threads a token through the call.
    tokens = dict(ctx.tokens_in.items())
    extra = [jax.make_jaxpr(jax.lax.create_token)().out_avals[0] for _ in tokens]
    widened = ctx.replace(avals_in=[*extra, *ctx.avals_in], avals_out=[*extra, *ctx.avals_out])
    results = _ffi_lowering()(widened, *tokens.values(), *operands, binding=np.int64(id(binding)))
    ctx.set_tokens_out(mlir.TokenSet(dict(zip(tokens, results, strict=False))))
    return results[len(tokens) :]


def _jvp(primals: Any, tangents: Any, *, executable: Executable, tangent: Any) -> Any:
    function = executable.function
    wrt = tuple(i for i in inexact_positions(function.in_avals) if type(tangents[i]) is not ad.Zero)
    derivative = _Derivative(executable, wrt, inexact_positions(function.out_avals) if wrt else ())
    results = call(executable, primals, tangent)
    changes = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if derivative.of:
        leaves = [*primals, *(tangents[i] for i in wrt)]
        linear = pushforward(executable, wrt, leaves)
        for i, change in zip(derivative.of, call(linear, leaves, derivative), strict=True):
            changes[i] = change
    return results, changes


def _transpose(cotangents: Any, *operands: Any, executable: Executable, tangent: Any) -> list[Any]:
    unknown = tuple(i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    if tangent is not None:
        derivative, primals = tangent, operands[: -len(tangent.wrt)]
        positions: Sequence[int] = range(len(primals), len(operands))
    else:  # it is linear in the unknown operands, so its derivative is the same everywhere
        function, positions = executable.function, unknown
        derivative = _Derivative(executable, unknown, inexact_positions(function.out_avals))
        primals = tuple(
            np.zeros(x.aval.shape, x.aval.dtype) if i in unknown else x
            for i, x in enumerate(operands)
        )
        cotangents = [cotangents[i] for i in derivative.of]
    leaves = [*primals, *map(ad.instantiate_zeros, cotangents)]
    backward = _derived(executable, ("vjp", unknown), derivative.gradients, leaves)
    gradients = dict(zip(positions, call(backward, leaves), strict=True))
    return [gradients[i] if i in unknown else None for i in range(len(operands))]


def _batch(operands: Any, axes: Any, *, executable: Executable, tangent: Any) -> Any:
    results = call(batched(executable, tuple(axes), operands), operands)
    return results, [0] * len(results)


mlir.register_lowering(program_p, mlir.lower_fun(_on_host))
mlir.register_lowering(program_p, _lower, platform="cpu")
ad.primitive_jvps[program_p] = _jvp
ad.primitive_transposes[program_p] = _transpose
batching.primitive_batchers[program_p] = _batch
