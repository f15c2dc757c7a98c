"""The reverse of a derivative, without reversing a tape.

Let h(x, c) = (f(x), the gradient of <c, f(x)>). Since second derivatives are symmetric, the reverse
of both `jvp` and `vjp` is one forward-mode derivative of h, at the cost of a Hessian-vector
product. A rule that the user wrote need not be a true derivative, so need not be symmetric; where
there is one, each column is found in forward mode instead.
"""

from functools import partial, reduce

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.arrays import contract_into, converted, plus
from qjit_passes.autodiff.jacobian import Assembly, Product
from qjit_passes.autodiff.requests import request, spread
from qjit_passes.autodiff.reverse.engine import Sweep, rule
from qjit_passes.autodiff.strategy import Strategy, choose_strategy
from qjit_passes.ir.attributes import Symbol, attribute
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.generic import Operand, whole
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, element_of, is_buffer, kind_of, shape_of
from qjit_passes.ops import Gradient


def _add_all(s: Sweep, operands: Values, terms: Values) -> None:
    for operand, term in zip(operands, terms, strict=True):
        s.add(operand, term)


def _by_symmetry(s: Sweep, op: Operation, callee: FuncOp) -> None:
    inputs, outputs = callee.function_type.inputs.data, callee.function_type.outputs.data
    arguments, vectors = op.operands[: len(inputs)], op.operands[len(inputs) :]
    results, derived = op.results[: len(outputs)], op.results[len(outputs) :]
    own_wrt, own_of = attribute(op, "wrt"), attribute(op, "of")
    wrt = tuple(sorted({*own_wrt, *s.active_among(arguments)}))
    of = tuple(sorted({*own_of, *s.pending_among(results)}))

    def h(b: Builder, *values: SSAValue) -> Values:
        return [
            value for part in request(b, Gradient.VJP, callee, values, wrt, of) for value in part
        ]

    pullback = s.derivatives.build(callee, "pullback", [*inputs, *(outputs[i] for i in of)], h)
    given, adjoints = [*map(s.primal, vectors)], [*map(s.cotangent, derived)]
    seeds, direction = (adjoints, given) if op.name == Gradient.JVP else (given, adjoints)
    changes = {len(inputs) + of.index(i): s.cotangent(results[i]) for i in s.pending_among(results)}
    point = [*map(s.primal, arguments), *spread(s.b, seeds, own_of, of, outputs)]
    values, tangents = request(
        s.b,
        Gradient.JVP,
        pullback,
        [*point, *direction, *changes.values()],
        (*own_wrt, *changes),
        (*own_of, *range(len(outputs), len(outputs) + len(wrt))),
    )
    _add_all(s, [arguments[i] for i in wrt], tangents[len(own_of) :])
    if op.name == Gradient.JVP:
        _add_all(s, vectors, [values[len(outputs) + wrt.index(i)] for i in own_wrt])
    else:
        _add_all(s, vectors, tangents[: len(own_of)])


def _pairing(b: Builder, value: SSAValue, cotangent: SSAValue) -> SSAValue:
    """The real part of the sum of the products of two values' elements."""
    if is_buffer(value):
        total = b.from_elements([b.zeros(element_of(value))], [1])
        contract_into(b, shape_of(value), Operand(total, (None,)), whole(value), whole(cotangent))
        product = Scalar(b, b.load(total, [0]))
    else:
        product = Scalar(b, value) * cotangent
    return converted(product.real if kind_of(value) == "complex" else product, F64).value


def _by_columns(s: Sweep, op: Operation, callee: FuncOp) -> None:
    wrt, of = s.active_among(op.operands), s.pending_among(op.results)
    operands = [*map(s.primal, op.operands), *(s.cotangent(op.results[i]) for i in of)]

    def paired(b: Builder, *values: SSAValue) -> Values:
        count = len(op.operands)
        results = b.op(op.name, values[:count], op.result_types, **op.attributes).results
        terms = [_pairing(b, results[i], seed) for i, seed in zip(of, values[count:], strict=True)]
        return [reduce(partial(plus, b), terms)]

    name = Symbol(s.derivatives.build(callee, "paired", types_of(operands), paired).sym_name.data)
    varied = [op.operands[i] for i in wrt]
    attributes = {"callee": name, "wrt": wrt, "of": (0,), "mode": "forward"}
    found = s.b.op(Gradient.JACOBIAN, operands, [F64, *types_of(varied)], **attributes)
    _add_all(s, varied, found.results[1:])


@rule(Gradient.JVP, Gradient.VJP)
def _product(s: Sweep, op: Operation) -> None:
    functions = s.derivatives.functions
    callee = functions.callee(op)
    is_exact = not any("user_rule" in f.attributes for f in functions.reachable([callee]))
    (_by_symmetry if is_exact else _by_columns)(s, op, callee)


@rule(Gradient.JACOBIAN)
def _jacobian(s: Sweep, op: Operation) -> None:
    """The reverse of a function that makes each row or column by a request of its own."""
    functions = s.derivatives.functions
    callee, own_wrt, own_of = functions.callee(op), attribute(op, "wrt"), attribute(op, "of")
    kind = "vjp" if choose_strategy(functions, op) is Strategy.ROWS else "jvp"

    def body(b: Builder, *arguments: SSAValue) -> Values:
        def product(seeds: Values) -> Product:
            return (), request(
                b, f"gradient.{kind}", callee, [*arguments, *seeds], own_wrt, own_of
            )[1]

        results = b.call(callee, arguments)
        return [*results, *Assembly(b, op, kind, [*arguments], results).in_turn(product)[1]]

    lines = s.derivatives.build(callee, "lines", op.operand_types, body)
    wrt, of = s.active_among(op.operands), s.pending_among(op.results)
    operands = [*map(s.primal, op.operands), *(s.cotangent(op.results[i]) for i in of)]
    _add_all(
        s, [op.operands[i] for i in wrt], request(s.b, Gradient.VJP, lines, operands, wrt, of)[1]
    )
