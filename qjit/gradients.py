"""The derivatives of functions: `grad`, `value_and_grad`, `jacobian`, `hessian`, `jvp` and `vjp`.

Inside `@qjit` they become part of the program. Outside, each call is traced and compiled, and the
program cache keeps the code.
"""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjit.staged import run_staged
from qjit_frontend.derivatives.differences import by_differences
from qjit_frontend.derivatives.problem import Argnums, Problem
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal

Function = Callable[..., Any]
Numbers = int | Sequence[int] | None


class _Options(NamedTuple):
    method: str
    h: float | None
    argnums: Argnums
    has_aux: bool

    def derive(self, problem: Problem, kind: str, vectors: Sequence[Any] = ()) -> Any:
        if self.method == "fd":
            return by_differences(problem, kind, vectors, self.h)
        return problem.derive(kind, vectors)


def _options(
    method: str | None, h: float | None, argnums: Numbers, has_aux: bool = False
) -> _Options:
    if method not in (None, "auto", "fd"):
        raise refusal(f"method must be 'auto' or 'fd', not {method!r}", ValueError)
    if h is not None and (not isinstance(h, numbers.Real) or not h):
        raise refusal(f"The step h must be a real number other than 0, not {h!r}", ValueError)
    listed = list(argnums) if isinstance(argnums, list | tuple | range) else [argnums or 0]
    if not all(isinstance(number, numbers.Integral) for number in listed):
        raise refusal(f"argnums must be an integer or a list of them, not {argnums!r}", ValueError)
    chosen = tuple(map(int, listed))  # type: ignore[arg-type]
    is_list = isinstance(argnums, list | tuple | range)
    return _Options(method or "auto", h, chosen if is_list else chosen[0], has_aux)


def _value_and_grad(problem: Problem, options: _Options) -> Any:
    avals = problem.out_avals
    if len(avals) != 1 or avals[0].shape:
        found = problem.out_tree.unflatten(aval.str_short() for aval in avals)
        raise problem.refusal(f"must return one scalar for grad, not {found}; use jacobian")
    if avals[0].dtype.kind == "c":
        raise problem.refusal("must return a real number for grad; take its real part")
    results, gradients = options.derive(problem, "vjp", [jnp.ones((), avals[0].dtype)])
    value = problem.value(results)
    gradient = problem.out_tree.unflatten([problem.in_tree.unflatten(gradients)])
    return ((value, problem.aux(results)) if options.has_aux else value), gradient


def _grad(problem: Problem, options: _Options) -> Any:
    value, gradient = _value_and_grad(problem, options)
    return (gradient, value[1]) if options.has_aux else gradient


def _jacobian(problem: Problem, options: _Options) -> Any:
    sides = problem.in_avals, problem.out_avals
    if all(any(aval.dtype.kind == "c" for aval in side) for side in sides):
        raise problem.refusal(
            "has both complex arguments and complex results; split one side into real and "
            "imaginary parts, or use jvp or vjp"
        )
    blocks, width = options.derive(problem, "jacobian")[1], len(problem.inputs)
    rows = (blocks[i * width : (i + 1) * width] for i in range(len(problem.out_avals)))
    return problem.out_tree.unflatten(map(problem.in_tree.unflatten, rows))


def _derivative(
    stage: Callable[[Problem, _Options], Any], function: Function | None, options: _Options
) -> Function:
    if function is None:
        return functools.partial(_derivative, stage, options=options)
    if not callable(function):
        raise refusal(f"Only a function can be differentiated, not {function!r}", TypeError)

    def staged(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return stage(Problem(function, args, kwargs, options.argnums, options.has_aux), options)

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        return run_staged(staged, derivative.__name__, args, kwargs)

    derivative.__name__ = f"{stage.__name__.lstrip('_')}.{name_of(function)}"
    return derivative


def grad(
    fn: Function | None = None,
    *,
    method: str | None = None,
    h: float | None = None,
    argnums: Numbers = None,
    has_aux: bool = False,
) -> Function:
    """The gradient of a function that returns one real scalar. Without `fn`, a decorator.

    Args:
        method: "auto" (the default) is exact, and differentiates each QNode by its `diff_method`.
            "fd" takes forward differences of the whole function.
        h: The step of "fd"; by default 1e-7.
        argnums: The position of the argument that varies, by default 0. A list gives a tuple.
        has_aux: `fn` returns `(value, aux)`, and the result is `(gradient, aux)`.

    >>> from qjit import grad, qjit
    >>> float(qjit(grad(lambda x: x**3))(2.0))
    12.0
    """
    return _derivative(_grad, fn, _options(method, h, argnums, has_aux))


def value_and_grad(
    fn: Function | None = None,
    *,
    method: str | None = None,
    h: float | None = None,
    argnums: Numbers = None,
    has_aux: bool = False,
) -> Function:
    """As `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)`, from one run.

    >>> from qjit import qjit, value_and_grad
    >>> [float(v) for v in qjit(value_and_grad(lambda x: x**3))(2.0)]
    [8.0, 12.0]
    """
    return _derivative(_value_and_grad, fn, _options(method, h, argnums, has_aux))


def jacobian(
    fn: Function | None = None,
    *,
    method: str | None = None,
    h: float | None = None,
    argnums: Numbers = None,
) -> Function:
    """The derivative of each result of a function by each argument, with the options of `grad`.

    Each result is replaced by the structure of the arguments, and each block has the result's shape
    followed by the argument's. It is found by rows or by columns, whichever is cheaper.

    >>> import jax.numpy as jnp
    >>> from qjit import jacobian, qjit
    >>> qjit(jacobian(lambda x: jnp.array([x, x**2])))(3.0).tolist()
    [1.0, 6.0]
    """
    return _derivative(_jacobian, fn, _options(method, h, argnums))


def hessian(
    fn: Function | None = None,
    *,
    method: str | None = None,
    h: float | None = None,
    argnums: Numbers = None,
) -> Function:
    """The Jacobian of a function's Jacobian, with the options of `grad`; "fd" steps by 1e-5.

    >>> import jax.numpy as jnp
    >>> from qjit import hessian, qjit
    >>> qjit(hessian(lambda x: x[0] * x[1] ** 2))(jnp.array([1.0, 3.0])).tolist()
    [[0.0, 6.0], [6.0, 2.0]]
    """
    options = _options(method, h, argnums)
    if fn is None:
        return functools.partial(hessian, method=method, h=h, argnums=argnums)
    twice = _derivative(_jacobian, _derivative(_jacobian, fn, options), options)
    twice.__name__ = f"hessian.{name_of(fn)}"
    return twice


def _product(kind: str, f: Function, params: Any, vectors: Any, options: _Options) -> Any:
    if not isinstance(params, list | tuple):
        raise refusal(f"{kind} takes the arguments as a list or tuple", TypeError)

    def staged(params: Sequence[Any], vectors: Any) -> Any:
        problem = Problem(f, params, {}, options.argnums)
        if kind == "jvp":
            flat, tree = problem.vectors(vectors, problem.in_avals, "tangents"), problem.out_tree
        else:
            flat, tree = problem.vectors(vectors, problem.out_avals, "cotangents"), problem.in_tree
        results, derived = options.derive(problem, kind, flat)
        return problem.value(results), tree.unflatten(derived)

    return run_staged(staged, f"{kind}.{name_of(f)}", params, vectors)


def jvp(
    f: Function,
    params: Sequence[Any],
    tangents: Any,
    *,
    method: str | None = None,
    h: float | None = None,
    argnums: Numbers = None,
) -> Any:
    """`f(*params)` and its change along `tangents`, by forward mode, with the options of `grad`.

    There is a tangent for each argument in `argnums`: by default, for as many as are given.

    >>> from qjit import jvp
    >>> [float(v) for v in jvp(lambda x, y: x * y, [2.0, 3.0], [1.0, 0.5], argnums=[0, 1])]
    [6.0, 4.0]
    """
    if argnums is None and isinstance(params, list | tuple) and isinstance(tangents, list | tuple):
        is_first = not params or len(jax.tree.leaves(tangents)) == len(jax.tree.leaves(params[0]))
        argnums = 0 if is_first else range(min(len(tangents), len(params)))
    return _product("jvp", f, params, tangents, _options(method, h, argnums))


def vjp(
    f: Function,
    params: Sequence[Any],
    cotangents: Any,
    *,
    method: str | None = None,
    h: float | None = None,
    argnums: Numbers = None,
) -> Any:
    """`f(*params)` and the gradient of its product with `cotangents`, with the options of `grad`.

    >>> from qjit import vjp
    >>> value, (dx, dy) = vjp(lambda x, y: x * y, [2.0, 3.0], [10.0], argnums=[0, 1])
    >>> float(value), float(dx), float(dy)
    (6.0, 30.0, 20.0)
    """
    return _product("vjp", f, params, cotangents, _options(method, h, argnums))
