"""Rules for `arith` and `math`: each is a formula on terms, for any number of lanes."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from xdsl.ir import Operation

from qjit_passes.ir.attributes import attribute, constant_value, error_at
from qjit_passes.ir.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES
from qjit_passes.ir.types import is_array
from qjit_passes.ops import Arith, Complex, Gradient, Llvm, Math, MemRef, Runtime
from qjit_passes.targets.llvm import elementary
from qjit_passes.targets.llvm.access import scalar_type
from qjit_passes.targets.llvm.emitter import RULES, Emitter, rule
from qjit_passes.targets.llvm.terms import BYTES, Pair, Term, Value, literal

_INSTRUCTIONS = {
    **{"divsi": "sdiv", "divui": "udiv", "remsi": "srem", "remui": "urem", "divf": "fdiv"},
    **{"andi": "and", "ori": "or", "xori": "xor", "shli": "shl", "shrsi": "ashr", "shrui": "lshr"},
}
_INTRINSICS = {
    **{Arith.MINSI: "smin", Arith.MAXSI: "smax", Arith.MINUI: "umin", Arith.MAXUI: "umax"},
    **{Arith.MINIMUMF: "minimum", Arith.MAXIMUMF: "maximum"},
    **{
        f"math.{n}": n
        for n in ("ceil", "copysign", "ctpop", "floor", "round", "roundeven", "sqrt", "trunc")
    },
}
_CASTS = {
    **{Arith.BITCAST: "bitcast", Arith.SITOFP: "sitofp", Arith.UITOFP: "uitofp"},
    **{Arith.EXTF: "fpext", Arith.TRUNCF: "fptrunc", Arith.TRUNCI: "trunc"},
    **{Arith.EXTSI: "sext", Arith.EXTUI: "zext"},
    **{Llvm.PTRTOINT: "ptrtoint", Llvm.INTTOPTR: "inttoptr"},
    MemRef.EXTRACT_ALIGNED_POINTER_AS_INDEX: "ptrtoint",
}
_C_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf exp exp2 expm1 log log1p
    log2 sin sinh tan tanh"""
LIBRARY_CALLS = {Math.POWF: "pow", **{f"math.{name}": name for name in _C_FUNCTIONS.split()}}


def enter_formulas(formulas: Mapping[str, Callable[..., Value]]) -> None:
    """Enters a rule for each op whose result is a function of its operands alone."""

    def emit(formula: Callable[..., Value], e: Emitter, op: Operation) -> Value:
        return formula(*[e.values[operand] for operand in op.operands])

    RULES.update({name: partial(emit, formula) for name, formula in formulas.items()})


enter_formulas(
    {
        **dict.fromkeys((Arith.ADDI, Arith.ADDF), operator.add),
        **dict.fromkeys((Arith.SUBI, Arith.SUBF), operator.sub),
        **dict.fromkeys((Arith.MULI, Arith.MULF), operator.mul),
        **dict.fromkeys((Math.ABSI, Math.ABSF), abs),
        Arith.NEGF: operator.neg,
        Arith.SELECT: Term.select,
        Math.RSQRT: lambda x: 1 / x.intrinsic("sqrt"),
        Math.CTLZ: lambda x: x.intrinsic("ctlz", flag="false"),
        Math.FMA: lambda x, y, z: x.intrinsic("fma", y, z),
        Runtime.ESTIMATE_RSQRT: lambda x: literal(x.code, x.type, 1.0) / x.intrinsic("sqrt"),
        Gradient.STOP: lambda x: x,
        **{op: partial(elementary.apply, name) for op, name in LIBRARY_CALLS.items()},
    }
)


@rule(*(f"arith.{name}" for name in _INSTRUCTIONS))
def _instruction(e: Emitter, op: Operation) -> Term:
    left, right = op.operands
    return e[left].binary(_INSTRUCTIONS[op.name.removeprefix("arith.")], e[right])


@rule(*_INTRINSICS)
def _intrinsic(e: Emitter, op: Operation) -> Term:
    first, *others = (e[operand] for operand in op.operands)
    return first.intrinsic(_INTRINSICS[op.name], *others)


@rule(*_CASTS)
def _cast(e: Emitter, op: Operation) -> Term:
    return e[op.operands[0]].cast(_CASTS[op.name], scalar_type(op.results[0].type))


@rule(Arith.INDEX_CAST)
def _index_cast(e: Emitter, op: Operation) -> Term:
    x, type = e[op.operands[0]], scalar_type(op.results[0].type)
    return x.cast("sext" if BYTES[x.type] < BYTES[type] else "trunc", type)


@rule(Arith.FPTOSI, Arith.FPTOUI)
def _saturate(e: Emitter, op: Operation) -> Term:
    """As in JAX: the nearest integer that the type has, and 0 for NaN."""
    x, type = e[op.operands[0]], scalar_type(op.results[0].type)
    count = 1 << int(type[1:])
    low = -count // 2 if op.name == Arith.FPTOSI else 0
    result = x.cast(op.name.removeprefix("arith."), type)  # LLVM's own saturation is not vectorised
    result = (x >= float(low + count)).select(~low, result)
    return (x > float(low)).select(result, x.compare("uno", x).select(0, result.like(low)))


@rule(Arith.CMPI, Arith.CMPF)
def _compare(e: Emitter, op: Operation) -> Term:
    predicates = INTEGER_PREDICATES if op.name == Arith.CMPI else FLOAT_PREDICATES
    return e[op.operands[0]].compare(predicates[attribute(op, "predicate")], e[op.operands[1]])


def number(e: Emitter, value: Any, type: Any) -> Value:
    """A constant of an MLIR type."""
    scalar = scalar_type(type)
    if type.name == "complex":
        return Pair(literal(e, scalar, value.real), literal(e, scalar, value.imag))
    return literal(e, scalar, value)


@rule(Arith.CONSTANT, Complex.CONSTANT)
def _constant(e: Emitter, op: Operation) -> Value:
    (result,) = op.results
    if is_array(result):
        raise error_at(op, "Tensors must be bufferized before they are translated to LLVM")
    return number(e, constant_value(result), result.type)


@rule(Runtime.MATH)
def _special_function(e: Emitter, op: Operation) -> Term:
    symbol = attribute(op, "symbol")
    e.unit.imports[symbol] = None
    operands = [e[operand] for operand in op.operands]
    if symbol in elementary.VECTOR_FORMS:
        return elementary.apply(symbol, *operands)
    return elementary.call_pure(symbol, scalar_type(op.results[0].type), *operands)
