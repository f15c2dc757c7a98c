"""`subroutine`: a function that is traced and compiled once, however often it is called."""

import dis
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import jax
import numpy as np

from qjit_frontend import quantum
from qjit_frontend.classical.regions import call
from qjit_frontend.classical.values import freeze, thaw, without_gates
from qjit_frontend.quantum.capture.recorder import active_recorder
from qjit_frontend.tracing.functions import name_of, signature_of, trace
from qjit_frontend.tracing.numbers import as_arguments
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import capture_cache, converted


def _static_names(
    function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
) -> set[str]:
    parameters = list(signature_of(function).parameters)
    chosen = {names} if isinstance(names, str) else set(names)
    for number in [numbers] if isinstance(numbers, int) else numbers:
        if not -len(parameters) <= number < len(parameters):
            raise refusal(f"'{name_of(function)}' has no argument number {number}", ValueError)
        chosen.add(parameters[number])
    if unknown := chosen.difference(parameters):
        raise refusal(f"'{name_of(function)}' has no argument '{min(unknown)}'", ValueError)
    return chosen


def _read_only_cells(function: Callable[..., Any]) -> list[Any]:
    """The closure's cells that the function does not assign itself."""
    if not inspect.isfunction(function) or not function.__closure__:
        return []
    assigned = {i.argval for i in dis.get_instructions(function) if i.opname == "STORE_DEREF"}
    pairs = zip(function.__code__.co_freevars, function.__closure__, strict=True)
    return [cell for name, cell in pairs if name not in assigned]


def _closed_over(cells: Sequence[Any]) -> list[Any]:
    """The numbers and arrays that the cells hold. If one is replaced, a trace is out of date."""
    found: list[Any] = []
    for cell in cells:
        with suppress(ValueError, TypeError):  # an empty cell, or a dict that cannot be sorted
            value = cell.cell_contents
            if isinstance(value, int | float | complex | str | np.number):
                found.append(value)
            else:
                found += [
                    x for x in jax.tree.leaves(value) if isinstance(x, jax.Array | np.ndarray)
                ]
    return found


def _identity(value: Any) -> Any:
    return id(value) if isinstance(value, jax.Array | np.ndarray) else (type(value), value)


def _static_key(value: Any) -> Hashable:
    frozen = freeze(value)
    arrays = map(np.asarray, frozen.numbers)
    contents = [(x.shape, x.dtype, x.tobytes() if x.dtype != object else x.item()) for x in arrays]
    return frozen.layout, *map(type, frozen.numbers), *contents


def subroutine(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    inline: bool = True,
) -> Callable[..., Any]:
    """Makes a function one function of the compiled program, instead of a copy at each call.

    It is traced once for each combination of argument types, tree structure and static values. It
    may hold gates and close over traced values. With `inline=False` it stays a function in the
    machine code too. Outside `@qjit` it is the plain function.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> @qjit.subroutine(static_argnums=1)
    ... def squash(x, power):
    ...     return jnp.tanh(x) ** power
    >>> total = qjit.qjit(lambda x: sum(squash(x + k, 2) for k in range(50)))
    >>> round(float(total(0.0)), 2)
    48.5
    """
    if fn is None:
        return partial(
            subroutine,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
            inline=inline,
        )
    signature = signature_of(fn)
    static = _static_names(fn, static_argnums, static_argnames)
    cells = _read_only_cells(fn)

    @wraps(fn)
    def barrier(*args: Any, **kwargs: Any) -> Any:
        if not quantum.is_staging():
            return converted(fn)(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        fixed = {name: value for name, value in bound.arguments.items() if name in static}
        if any(isinstance(leaf, jax.core.Tracer) for leaf in freeze(fixed).numbers):
            raise refusal(f"A static argument of '{name_of(fn)}' is known only at run time")
        varying = {name: value for name, value in bound.arguments.items() if name not in static}
        leaves, structure = jax.tree.flatten(freeze(varying))

        def flat(*values: Any) -> Any:
            as_arguments(values)
            bound.arguments.update(thaw(structure, values))
            return freeze(without_gates(converted(fn)(*bound.args, **bound.kwargs)))

        outer = _closed_over(cells)
        types = tuple(map(jax.typeof, leaves))
        key = (
            barrier,
            active_recorder() is None,
            structure,
            types,
            _static_key(fixed),
            *map(_identity, outer),
        )
        traces = capture_cache()
        if key not in traces:  # `outer` is kept so that no other value takes one of its ids
            traces[key] = trace(flat, leaves, name_of(fn)), outer
        traced, _ = traces[key]
        quantum.flush()
        return thaw(traced.out_tree, call(traced.function, [*traced.closure, *leaves], inline))

    return barrier
