"""Which primitives take arrays whose sizes are known only at run time, and what to check first.

JAX's own checks of such sizes have been waved through (`tracing.dimensions`), so they are made
here, at run time. A primitive without a row has its sizes compiled in, or is refused.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from xdsl.ir import SSAValue

from qjit_frontend.lowering import conversion, elementwise, engine, special
from qjit_frontend.lowering.engine import Equation, Rule, Scope, rule
from qjit_frontend.tracing import sizes  # noqa: F401  (its patches)
from qjit_frontend.tracing.dimensions import are_same, is_dimension, is_dynamic, names_in, release
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.sizes import atom
from qjit_passes.ir.types import F64, I64, INDEX, shape_of
from qjit_passes.ops import Arith, Runtime
from qjit_runtime.process import memory_limit
from qjit_runtime.sizes import readable

Pairs = Iterable[tuple[Any, Any]]
_LARGEST = 2**61


@rule("name_size")
def _name_size(scope: Scope, equation: Equation, size: SSAValue) -> Values:
    b, dtype = scope.b, equation.invars[0].aval.dtype
    wide = Scalar(b, conversion.convert(b, size, dtype, "int64"))
    scope.sizes[equation.params["name"]] = atom(
        b.index(wide.apply("max", 0).apply("min", _LARGEST).value)
    )
    return []


@rule("use_size")
def _use_size(scope: Scope, equation: Equation, size: SSAValue) -> Values:
    scope.translation.trusted.update(equation.params["trusts"])
    if not equation.params["may_be_negative"] and equation.invars[0].aval.dtype.kind == "i":
        _require(scope, Scalar(scope.b, size) >= 0, "The size of an array is negative")
    return []


@rule("require")
def _required(scope: Scope, equation: Equation, condition: SSAValue) -> Values:
    _require(scope, Scalar(scope.b, condition), equation.params["message"], of_value=True)
    return []


@rule("dim_as_value")
def _dim_as_value(scope: Scope, equation: Equation) -> SSAValue:
    return scope.b.constant(scope.size(equation.params["dim"]), I64)


def _require(scope: Scope, condition: Scalar, what: str, **kind: bool) -> None:
    scope.b.op(Runtime.ASSERT, [condition.value], what=what, **kind)


def _scalar(scope: Scope, size: Any) -> Scalar:
    return Scalar(scope.b, scope.b.constant(scope.size(size), INDEX))


def _shapes(atoms: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [atom.aval.shape for atom in atoms]


def _broadcast(equation: Equation) -> Pairs:
    (wanted,) = _shapes(equation.outvars[:1])
    axes = equation.params.get("broadcast_dimensions", range(len(wanted)))
    for shape in _shapes(equation.invars):
        for size, axis in zip(shape, axes, strict=False):
            if is_dimension(size) or size != 1:
                yield size, wanted[axis]


def _contracted(equation: Equation) -> Pairs:
    left, right = _shapes(equation.invars)
    for axes in equation.params["dimension_numbers"]:
        yield from ((left[i], right[j]) for i, j in zip(*axes, strict=True))


def _alike(equation: Equation) -> Pairs:
    first, *others = _shapes(equation.invars)
    free = equation.params["dimension"] if equation.primitive.name == "concatenate" else None
    return [(first[k], other[k]) for other in others for k in range(len(first)) if k != free]


def _as_many(equation: Equation) -> Pairs:
    return [(equation.invars[0].aval.size, equation.outvars[0].aval.size)]


def _nothing(equation: Equation) -> Pairs:
    return ()


_ELEMENTWISE = [
    *elementwise.NAMES,
    *special.NAMES,
    *("sign", "integer_pow", "pow", "round", "clamp", "select_n", "stop_gradient", "rem"),
    *("convert_element_type", "reduce_precision", "eq", "ne", "erf_inv", "fma"),
]
_REDUCTIONS = ("sum", "prod", "max", "min", "and", "or", "xor")
_UPDATES = [f"scatter{dash}{x}" for dash in "-_" for x in ("add", "sub", "mul", "min", "max")]

AGREEMENTS: dict[str, Callable[[Equation], Pairs]] = {
    **dict.fromkeys([*_ELEMENTWISE, "broadcast_in_dim"], _broadcast),
    **dict.fromkeys(("concatenate", "stack", "sort"), _alike),
    "dot_general": _contracted,
    "reshape": _as_many,
    **dict.fromkeys(
        [
            *(f"reduce_{name}" for name in _REDUCTIONS),
            *(f"cum{name}" for name in ("sum", "prod", "max", "min", "logsumexp")),
            *("argmax", "argmin", "squeeze", "transpose", "tile", "iota", "empty", "empty2"),
            *("slice", "rev", "split", "unstack", "pad", "copy", "device_put", "name"),
            *("dynamic_slice", "dynamic_update_slice", "gather", "scatter", *_UPDATES),
            *("optimization_barrier", "stage", "debug_print", "debug_callback", "callback"),
            *("pure_callback", "io_callback", "instruction", "state", "sampled", "print_memref"),
        ],
        _nothing,
    ),
}
"""For each primitive, the pairs of sizes that must be equal."""

CALLS = {
    *("jit", "call", "closed_call", "eval_jaxpr", "composite", "custom_vmap_call", "remat2"),
    *("custom_jvp_call", "custom_vjp_call", "call_hi_primitive", "cond", "while", "scan"),
    *("for_loop", "while_loop", "branch", "subroutine", "derivative", "tangent", "whole"),
    *("register", "inline", "operators"),
}
"""Those that hold functions, whose results may have sizes that are new."""


def _minima(equation: Equation) -> Iterator[tuple[Any, Any]]:
    """Pairs of a size and the least that it may be."""
    name, params, shapes = equation.primitive.name, equation.params, _shapes(equation.invars)
    if name in ("reduce_max", "reduce_min", "argmax", "argmin"):
        yield from ((shapes[0][axis], 1) for axis in params["axes"])
    elif name == "dynamic_slice":
        yield from zip(shapes[0], params["slice_sizes"], strict=True)
    elif name == "dynamic_update_slice":
        yield from zip(shapes[0], shapes[1], strict=True)


def _check(scope: Scope, equation: Equation) -> None:
    name = equation.primitive.name
    find = AGREEMENTS.get(name, _nothing)
    for first, second in find(equation):
        if not are_same(first, second):
            if find is _broadcast:  # either may turn out to be 1
                release(names_in(first, second), f"the operands of '{name}' may differ in size")
            is_equal = _scalar(scope, first).equals(_scalar(scope, second))
            _require(scope, is_equal, f"The sizes of the arrays in '{name}' do not agree")
    for size, least in _minima(equation):
        if not are_same(size, least) and is_dimension(size - least):
            is_enough = _scalar(scope, size) >= _scalar(scope, least)
            _require(scope, is_enough, f"An array is too short for '{name}'")


def _check_room(scope: Scope, equation: Equation) -> None:
    """In floats, which cannot wrap. Fusion may leave no allocation that would fail."""
    given = _shapes(equation.invars)
    for aval in (variable.aval for variable in equation.outvars):
        if is_dynamic(aval) and aval.shape not in given:
            b, itemsize = scope.b, engine.stored_dtype(aval).itemsize
            counts = [b.constant(size, I64) for size in scope.shape(aval)]
            count = math.prod(Scalar(b, b.value(Arith.SITOFP, [n], F64)) for n in counts)
            what = f"An array needs more than the {readable(memory_limit())} of memory there are"
            _require(scope, count <= memory_limit() / itemsize, what, of_memory=True)  # type: ignore[arg-type]


def _conformed(scope: Scope, value: SSAValue, aval: Any) -> SSAValue:
    """A rule may know more or less of a result's sizes than its type says."""
    return value if value.type == engine.type_of(aval) else scope.b.view(value, scope.shape(aval))


def _taken_in(scope: Scope, equation: Equation, value: SSAValue, aval: Any) -> None:
    """JAX gives each call of a function the same names, though their sizes may differ."""
    given = [size for shape in _shapes(equation.invars) for size in shape]
    for dimension, extent in zip(aval.shape, shape_of(value), strict=True):
        if is_dimension(dimension) and dimension not in given:
            if scope.knows(dimension):
                is_same = _scalar(scope, dimension).equals(scope.b.index(extent))
                _require(scope, is_same, "Two calls of a function return arrays of different sizes")
            else:
                scope.learn(dimension, extent)


def apply(scope: Scope, equation: Equation, lower: Rule, operands: Values) -> Values:
    """Translates an equation that has an operand or a result with a run-time size."""
    name, avals = equation.primitive.name, [variable.aval for variable in equation.outvars]
    if name not in AGREEMENTS and name not in CALLS:
        shapes = _shapes([*equation.invars, *equation.outvars])
        scope.need_static(shapes, f"The operation '{name}' needs the sizes of its arrays")
    _check(scope, equation)
    if name in AGREEMENTS or name == "scan":
        _check_room(scope, equation)
    found = lower(scope, equation, *operands)
    results = [found] if isinstance(found, SSAValue) else found
    for value, aval in zip(results, avals, strict=True):
        if name in CALLS:
            _taken_in(scope, equation, value, aval)
    return [_conformed(scope, *pair) for pair in zip(results, avals, strict=True)]


engine.WITH_SIZES.append(apply)
