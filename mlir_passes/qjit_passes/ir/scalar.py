"""Scalar arithmetic in Python's notation, so that rules read like formulas."""

from __future__ import annotations

from typing import Any

from xdsl.ir import Attribute, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.types import I1, kind_of, real_type
from qjit_passes.ops import Arith, Complex, Math

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)

_ARITHMETIC = {
    "add": {"int": Arith.ADDI, "float": Arith.ADDF, "complex": Complex.ADD},
    "sub": {"int": Arith.SUBI, "float": Arith.SUBF, "complex": Complex.SUB},
    "mul": {"int": Arith.MULI, "float": Arith.MULF, "complex": Complex.MUL},
    "div": {"int": Arith.DIVSI, "float": Arith.DIVF, "complex": Complex.DIV},
    "neg": {"float": Arith.NEGF, "complex": Complex.NEG},
    "min": {"int": Arith.MINSI, "float": Arith.MINIMUMF},
    "max": {"int": Arith.MAXSI, "float": Arith.MAXIMUMF},
    "pow": {"float": Math.POWF, "complex": Complex.POW},
    "and": {"int": Arith.ANDI},
    "or": {"int": Arith.ORI},
    "xor": {"int": Arith.XORI},
}


class Scalar:
    """A scalar SSA value whose operators build ops. Integers count as signed.

    A Python number beside a `Scalar` becomes a constant of its type. `==` keeps its Python
    meaning; use `equals`.
    """

    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: SSAValue) -> None:
        self.builder = builder
        self.value = value

    @property
    def type(self) -> Attribute:
        return self.value.type

    def like(self, other: Any) -> Scalar:
        """A number, an SSA value or a `Scalar`, as a `Scalar`."""
        if isinstance(other, Scalar):
            return other
        if not isinstance(other, SSAValue):
            other = self.builder.constant(other, self.type)
        return Scalar(self.builder, other)

    def op(self, name: str, *others: Any, type: Attribute | None = None, **attrs: Any) -> Scalar:
        """The op of that full name, with this as its first operand."""
        operands = [self.value, *(self.like(other).value for other in others)]
        return Scalar(self.builder, self.builder.value(name, operands, type or self.type, **attrs))

    def apply(self, function: str, *others: Any) -> Scalar:
        """A function such as "add", "max" or "sin", by the op that suits this type."""
        kind = kind_of(self.value)
        if function in _ARITHMETIC:
            return self.op(_ARITHMETIC[function][kind], *others)
        return self.op(f"{'complex' if kind == 'complex' else 'math'}.{function}", *others)

    def compare(self, predicate: str, other: Any) -> Scalar:
        """A comparison by its MLIR name, such as "slt" or "une"."""
        if kind_of(self.value) == "int":
            return self.op(
                Arith.CMPI, other, type=I1, predicate=INTEGER_PREDICATES.index(predicate)
            )
        return self.op(Arith.CMPF, other, type=I1, predicate=FLOAT_PREDICATES.index(predicate))

    def _order(self, relation: str, other: Any) -> Scalar:
        return self.compare(("s" if kind_of(self.value) == "int" else "o") + relation, other)

    def equals(self, other: Any) -> Scalar:
        kind = kind_of(self.value)
        if kind == "complex":
            other = self.like(other)
            return self.real.equals(other.real) & self.imag.equals(other.imag)
        return self.compare("eq" if kind == "int" else "oeq", other)

    def select(self, then: Any, otherwise: Any) -> Scalar:
        """`then if self else otherwise`; one of the two may be a Python number."""
        typed = self.like(then if isinstance(then, Scalar | SSAValue) else otherwise)
        return self.op(Arith.SELECT, typed.like(then), typed.like(otherwise), type=typed.type)

    @property
    def real(self) -> Scalar:
        return self.op(Complex.RE, type=real_type(self.type))

    @property
    def imag(self) -> Scalar:
        return self.op(Complex.IM, type=real_type(self.type))

    def complex(self, imag: Any, type: Attribute) -> Scalar:
        """The complex number with this real part."""
        return self.op(Complex.CREATE, imag, type=type)

    def __add__(self, other: Any) -> Scalar:
        return self.apply("add", other)

    def __sub__(self, other: Any) -> Scalar:
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> Scalar:
        return self.apply("mul", other)

    def __truediv__(self, other: Any) -> Scalar:
        return self.apply("div", other)

    def __and__(self, other: Any) -> Scalar:
        return self.apply("and", other)

    def __or__(self, other: Any) -> Scalar:
        return self.apply("or", other)

    def __xor__(self, other: Any) -> Scalar:
        return self.apply("xor", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Scalar:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return 0 - self if kind_of(self.value) == "int" else self.apply("neg")

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __lt__(self, other: Any) -> Scalar:
        return self._order("lt", other)

    def __le__(self, other: Any) -> Scalar:
        return self._order("le", other)

    def __gt__(self, other: Any) -> Scalar:
        return self._order("gt", other)

    def __ge__(self, other: Any) -> Scalar:
        return self._order("ge", other)
