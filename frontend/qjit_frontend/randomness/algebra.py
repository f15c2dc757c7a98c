"""Arithmetic within a sampler, rearranged and rounded as XLA would.

XLA computes on constants at once, and on a broadcast scalar only once; it applies identities that
hold only for exact numbers; and LLVM then fuses each product that only one sum uses. All of that
shows in the last bit, so the same is done here, as each equation is translated.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.extend.core import Literal
from xdsl.ir import OpResult, SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import mapped, stopped
from qjit_frontend.lowering.elementwise import FORMULAS
from qjit_frontend.lowering.engine import RULES, SAMPLER_RULES, Equation, Scope
from qjit_frontend.randomness import functions, powers
from qjit_frontend.randomness.functions import (
    IS_RECENT,
    MERGES_QUOTIENTS,
    REASSOCIATES,
    flushed,
    fused,
    horner,
    plus,
)
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Values
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.module import maker
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import dtype_of, element_of, is_array, shape_of

_FOLDED = "folded"  # the name of a constant that XLA knows only after its first rewrites
_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    **{name: getattr(functions, name) for name in ("log", "log1p", "erf", "rsqrt")},
    "tan": partial(functions.libm, "tan"),
    "exp": powers.exp,
    "pow": powers.power,
}


def _in_libm(function: Callable[..., float], at_edges: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's vector code rounds differently from the C library, and `math` refuses the edges."""

    def evaluate(*numbers: float) -> float:
        try:
            return function(*numbers)
        except (ValueError, OverflowError):
            return float(at_edges(*numbers))

    return np.vectorize(evaluate, otypes=[float])


_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: getattr(np, name) for name in ("abs", "sqrt", "floor", "ceil", "nextafter")},
    **{n: _in_libm(getattr(math, n), getattr(np, n)) for n in ("log", "log1p", "exp", "tan")},
    "pow": _in_libm(math.pow, np.power),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "square": np.square,
    "div": operator.truediv,
    "max": np.maximum,
    "min": np.minimum,
    "is_finite": np.isfinite,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "select_n": lambda which, *cases: np.choose(which, cases),
    "convert_element_type": np.asarray,
}


def uniform_value(array: SSAValue) -> SSAValue:
    """The scalar that an array is filled with, or else the array."""
    op = array.op if isinstance(array, OpResult) and is_array(array) else None
    if op is not None and op.name == "tensor.reshape":
        inner = uniform_value(op.operands[0])
        return array if is_array(inner) else inner
    if op is not None and op.name == "tensor.from_elements" and len(set(op.operands)) == 1:
        return op.operands[0]
    if op is not None and op.name == "linalg.generic":
        found = Generic(op)
        if found.is_map and not found.steps and found.yielded[0] not in found.body.args:
            return found.yielded[0]
    return array


@dataclass(eq=False)
class Node:
    """An array of floats, and the operation that made it, if a sampler did."""

    value: SSAValue
    """A scalar if all the elements are the same."""
    name: str = ""
    operands: Sequence["Node"] = ()
    quotient: Sequence["Node"] = ()
    """The operands of a division, even if it has become a product with a reciprocal."""
    fades: bool = False
    """Whether it may be so small that XLA, which has no subnormal numbers, gives zero."""
    is_reused: bool = False

    @property
    def constant(self) -> Any:
        return constant_value(self.value)

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def is_uniform(self) -> bool:
        return not is_array(self.value)

    def equals(self, number: float) -> bool:
        return self.is_constant and bool(np.all(self.constant == number))

    def with_constant(self, name: str) -> bool:
        """Whether it is the operation of that name, on something and a constant."""
        return self.name == name and self.operands[1].is_constant


class Algebra:
    """Builds the operations of one equation, whose result has this shape."""

    def __init__(self, scope: Scope, shape: Sequence[int]) -> None:
        self.scope, self.b, self.shape = scope, scope.b, tuple(shape)

    def node(self, value: SSAValue) -> Node:
        sampled, compact = self.scope.translation.sampled, uniform_value(value)
        found: Node = sampled.get(value) or sampled.get(compact) or self._viewed(compact)
        found.is_reused |= value in self.scope.translation.reused
        if found.operands and found.value.owner.parent is not self.b.block:
            return Node(found.value, fades=found.fades)  # nothing is seen from inside a loop
        return found

    def _viewed(self, value: SSAValue) -> Node:
        """A power is still one after it has been given another axis."""
        view = maker(value, "tensor.reshape")
        inner = self.node(view.operands[0]) if view else None
        if inner is None or inner.name != "pow" or not inner.operands[1].is_uniform:
            return Node(value, fades=inner is not None and inner.fades)
        base = Node(arrays.reshape(self.b, inner.operands[0].value, shape_of(value)))
        return replace(inner, value=value, operands=(base, inner.operands[1]))

    def result(self, node: Node) -> SSAValue:
        value = node.value
        if shape_of(value) != self.shape:
            value = arrays.broadcast(self.b, value, self.shape, range(len(shape_of(value))))
        self.scope.translation.sampled[value] = node
        return value

    def number(self, number: float, like: Node) -> Node:
        return Node(self.b.constant(number, element_of(like.value)))

    def folded(self, name: str, operands: Sequence[Node], dtype: Any) -> Node | None:
        if not all(x.is_constant for x in operands):
            return None
        with np.errstate(all="ignore"):
            found = _ON_CONSTANTS[name](
                *(np.asarray(x.constant, dtype_of(x.value)) for x in operands)
            )
            data = np.asarray(found).astype(dtype)
        return Node(self.scope.numbers(data), _FOLDED)

    def build(self, name: str, formula: Callable[..., Scalar], *operands: Node) -> Node:
        fades = name in ("exp", "pow") or any(x.fades for x in operands)

        def element(*values: Scalar) -> Scalar:
            found = formula(*values)
            return flushed(found) if fades and name in ("mul", "div") else found

        return Node(
            mapped(self.b, element, *(x.value for x in operands)), name, operands, fades=fades
        )

    def __call__(self, name: str, *operands: Node) -> Node:
        """The operation that JAX calls `name`."""
        found = self.folded(name, operands, dtype_of(operands[0].value))
        if found is None and name in _IDENTITIES:
            found = _IDENTITIES[name](self, *operands)
        if found is not None:
            return found
        if name in ("add", "sub"):
            return self._sum(name, *operands)
        formula = partial(self._function, name) if name in _FUNCTIONS else FORMULAS[name, "f"]
        return self.build(name, formula, *operands)

    def _sum(self, name: str, x: Node, y: Node) -> Node:
        shape = np.broadcast_shapes(shape_of(x.value), shape_of(y.value))

        def is_fused(term: Node) -> bool:  # a product in a smaller shape is made in another loop
            return term.name == "mul" and not term.is_reused and shape_of(term.value) == shape

        sign = operator.neg if name == "sub" else lambda z: z
        if is_fused(x):
            found = self.build(name, lambda p, q, z: fused(p, q, sign(z)), *x.operands, y)
        elif is_fused(y):
            found = self.build(name, lambda p, q, z: fused(sign(p), q, z), *y.operands, x)
        else:
            found = self.build(name, lambda p, q: plus(p, sign(q)), x, y)
        found.operands = x, y
        return found

    def _function(self, name: str, *operands: Scalar) -> Scalar:
        if not self.scope.order:
            return _FUNCTIONS[name](*operands)
        # XLA's value, plus a zero that has the function's derivatives.
        guide = operands[0].apply(name, *operands[1:])
        change = (guide.op("math.absf") < math.inf).select(guide - stopped(guide), 0)
        return plus(_FUNCTIONS[name](*map(stopped, operands)), change)


def _add(a: Algebra, x: Node, y: Node) -> Node | None:
    if x.is_constant:
        return a("add", y, x)
    if y.equals(0):
        return x
    if REASSOCIATES and y.is_constant and x.with_constant("add"):
        return a("add", x.operands[0], a("add", x.operands[1], y))
    if REASSOCIATES and y.is_constant and x.name == "sub" and x.operands[0].is_constant:
        return a("sub", a("add", x.operands[0], y), x.operands[1])
    return None


def _subtract(a: Algebra, x: Node, y: Node) -> Node | None:
    return a("add", x, a("neg", y)) if y.is_constant else None


def _multiply(a: Algebra, x: Node, y: Node) -> Node | None:
    if x.equals(1) or y.equals(1):
        return y if x.equals(1) else x
    if not REASSOCIATES:
        return None
    if x.with_constant("mul") and y.with_constant("mul") and not a.shape:
        return a("mul", *(a("mul", p, q) for p, q in zip(x.operands, y.operands, strict=True)))
    for product, factor in ((x, y), (y, x)):
        is_scale = factor.is_constant or (factor.is_uniform and not product.is_uniform)
        if product.with_constant("mul") and is_scale:
            return a("mul", product.operands[0], a("mul", factor, product.operands[1]))
    return None


def _as_one_quotient(a: Algebra, x: Node, y: Node) -> Node:
    if x.quotient and y.quotient:
        (p, q), (r, s) = x.quotient, y.quotient
        return a("div", a("mul", p, s), a("mul", q, r))
    if x.quotient:
        return a("div", x.quotient[0], a("mul", x.quotient[1], y))
    return a("div", a("mul", x, y.quotient[1]), y.quotient[0])


def _divide(a: Algebra, x: Node, y: Node) -> Node | None:
    if MERGES_QUOTIENTS and (x.quotient or y.quotient):
        return _as_one_quotient(a, x, y)
    if y.name == "sqrt" and not y.is_reused:
        return a("mul", x, a("rsqrt", *y.operands))
    is_broadcast = shape_of(y.value) != a.shape
    if y.name == "pow" and not (is_broadcast and IS_RECENT):
        return a("mul", x, a("pow", y.operands[0], a("neg", y.operands[1])))
    if (y.is_constant or (is_broadcast and not IS_RECENT)) and not x.equals(1):
        product = a("mul", x, a("div", a.number(1, y), y))
        return product if y.is_constant and not y.name else replace(product, quotient=(x, y))
    return replace(a.build("div", operator.truediv, x, y), quotient=(x, y))


def _power(a: Algebra, x: Node, y: Node) -> Node | None:
    if y.equals(0.5):  # LLVM's doing, so XLA still sees a power
        return a.build("pow", lambda z, _: z.apply("sqrt"), x, y)
    return next((_whole_power(a, x, n) for n in (-1, 1, 2, 3) if y.equals(n)), None)


def _whole_power(a: Algebra, x: Node, exponent: int) -> Node:
    if exponent <= 0:
        one = a.number(1, x)
        return a("div", one, _whole_power(a, x, -exponent)) if exponent else one
    squares = [x]
    for _ in range(1, exponent.bit_length()):
        squares[-1].is_reused = True
        squares.append(a("mul", squares[-1], squares[-1]))
    return reduce(partial(a, "mul"), [s for bit, s in enumerate(squares) if exponent >> bit & 1])


_IDENTITIES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "square": lambda a, x: _whole_power(a, x, 2),
}
_OF_FLOATS = {*_IDENTITIES, *_FUNCTIONS, "neg", "sqrt", "abs"}


def _elementwise(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    name, aval = equation.primitive.name, equation.outvars[0].aval
    kinds = {getattr(atom.aval.dtype, "kind", "") for atom in (*equation.invars, *equation.outvars)}
    a = Algebra(scope, aval.shape)
    nodes = list(map(a.node, operands))
    if kinds == {"f"} and name == "integer_pow":
        return a.result(_whole_power(a, nodes[0], equation.params["y"]))
    if name == "pow" and kinds == {"f", "i"} and nodes[1].is_constant:
        return a.result(
            a(name, nodes[0], Node(scope.numbers(np.asarray(nodes[1].constant, aval.dtype))))
        )
    if kinds == {"f"} and name in _OF_FLOATS:
        if name == "mul" and isinstance(equation.invars[0], Literal):
            nodes.reverse()
        return a.result(a(name, *nodes))
    if name == "convert_element_type" and aval.dtype == equation.invars[0].aval.dtype:
        return operands[0]
    if name == "div" and kinds == {"c"} and nodes[1].is_constant:
        z = np.asarray(nodes[1].constant, aval.dtype)
        inverse = z.conj() * (1 / abs(z) ** 2) if IS_RECENT else 1 / z
        return mapped(scope.b, operator.mul, operands[0], scope.numbers(np.asarray(inverse)))
    if name == "select_n" and kinds <= {"b", "f"} and nodes[0].is_constant and nodes[0].is_uniform:
        return a.result(nodes[2 if nodes[0].constant else 1])
    is_widened = name == "convert_element_type" and kinds == {"i", "f"} and aval.dtype.kind == "f"
    if (kinds <= {"b", "f"} or is_widened) and (known := a.folded(name, nodes, aval.dtype)):
        return a.result(known)
    value = RULES[name](scope, equation, *(x.value for x in nodes))
    assert isinstance(value, SSAValue)
    same = [x for x in nodes if x.value is value]
    return a.result(same[0] if same else Node(value, fades=any(x.fades for x in nodes)))


def _multiply_and_add(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    """JAX 0.12 says itself what is fused, in its own special functions."""
    if equation.primitive.name == "polynomial":
        return mapped(scope.b, lambda x, *rising: horner(x, rising[::-1]), *operands)
    return mapped(scope.b, fused, *operands)


SAMPLER_RULES.update(dict.fromkeys((*_ON_CONSTANTS, "integer_pow"), _elementwise))
SAMPLER_RULES.update(dict.fromkeys(("polynomial", "fmuladd", "fma"), _multiply_and_add))
