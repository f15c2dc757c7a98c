"""Translates a jaxpr to MLIR, one equation at a time, by the rules in `RULES`.

A value of rank 0 becomes a scalar, and any other a tensor. A random key is one element with
the bytes of its `key_data`, so that arrays of keys need no rules of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.core import Literal
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

import qjit_passes.dialects  # noqa: F401  (declares the ops)
from qjit_frontend.compat.jax import generator_of
from qjit_frontend.tracing.functions import Function, trace
from qjit_frontend.tracing.source import line_in, refusal, with_line
from qjit_passes.ir.attributes import Line, location
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import elementwise
from qjit_passes.ir.module import Functions
from qjit_passes.ir.types import F64, element_type, is_inexact, value_type
from qjit_passes.ops import Arith, Complex, Gradient, Tensor
from qjit_runtime.errors import CompileError

Equation: TypeAlias = Any
"""A `JaxprEqn`. JAX declares its values as abstract, but here they all have shapes and dtypes."""

Rule = Callable[..., SSAValue | Values]
"""`rule(scope, equation, *operands)` gives the equation's result, or its results."""

RULES: dict[str, Rule] = {}
ANY_OTHER = "*"
"""The key of the rule for primitives that have none of their own."""


# By the number of words. No other element is as wide as a complex number; it is only ever moved.
_KEY_DTYPES = {(1,): np.uint32, (2,): np.uint64, (4,): np.complex128}


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    """Enters the decorated function as the rule of the primitives with these names."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return enter


def is_key(aval: Any) -> bool:
    dtype = aval.dtype
    return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def stored_dtype(aval: Any) -> np.dtype:
    """The dtype that holds a value's elements in a compiled program."""
    if not hasattr(aval, "dtype") or hasattr(aval, "inner_aval"):
        raise CompileError(f"Values of the type {aval} are not supported; use arrays")
    if is_key(aval):
        shape = generator_of(aval).key_shape
        if shape not in _KEY_DTYPES:
            raise CompileError(f"Keys of the type {aval.dtype} must have 1, 2 or 4 words")
        return np.dtype(_KEY_DTYPES[shape])
    return np.dtype(bool) if aval.dtype == jax.dtypes.float0 else aval.dtype


def to_stored(value: Any, aval: Any) -> np.ndarray:
    """A concrete value as an array of its stored dtype."""
    dtype = stored_dtype(aval)
    if is_key(aval):
        return np.ascontiguousarray(jax.random.key_data(value)).view(dtype).reshape(aval.shape)
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, dtype)
    return np.asarray(value, dtype)


def from_stored(data: np.ndarray, aval: Any) -> Any:
    """Undoes `to_stored`."""
    if is_key(aval):
        words: Any = data.reshape(*aval.shape, 1).view(np.uint32)
        return jax.random.wrap_key_data(words, impl=generator_of(aval))
    return np.zeros(aval.shape, aval.dtype) if aval.dtype == jax.dtypes.float0 else data


def type_of(aval: Any) -> Attribute:
    dtype = stored_dtype(aval)
    return value_type(aval.shape, dtype)


def _needed(jaxpr: Any) -> list[tuple[Equation, bool]]:
    """The equations that have an effect or lead to a result, and whether a derivative may too."""
    live = {id(atom) for atom in jaxpr.outvars}
    varying = set(live)
    kept = []
    for equation in reversed(jaxpr.eqns):
        results = list(map(id, equation.outvars))
        is_root = bool(equation.effects) or not results
        if is_root or not live.isdisjoint(results):
            matters = is_root or not varying.isdisjoint(results)
            kept.append((equation, matters))
            live.update(map(id, equation.invars))
            if matters and equation.primitive.name != "stop_gradient":
                varying.update(map(id, equation.invars))
    return kept[::-1]


@dataclass
class Translation:
    """What the functions of one program share."""

    functions: Functions = field(default_factory=lambda: Functions(ModuleOp([])))
    callbacks: list[Any] = field(default_factory=list)
    """The `Callback`s that `runtime.callback` ops refer to by position."""
    stream: Any = None
    """Seeds the calls. It is that of the first device that draws."""
    assertions: bool = True
    has_user_passes: bool = False
    """Whether passes of the user's will look for gates, which must then stay single ops."""
    has_limited_derivatives: bool = False
    """Whether some circuit would need another method for a further derivative."""
    lowered: dict[Hashable, FuncOp] = field(default_factory=dict)
    origins: dict[Any, Any] = field(default_factory=dict)
    """The `Function.origins` of all that has been translated."""
    makers: dict[SSAValue, tuple[Equation, Values]] = field(default_factory=dict)
    """The equation that made each value, with its operands."""


@dataclass
class Scope:
    """Where ops are being built."""

    translation: Translation
    b: Builder
    order: int = 0
    """How many derivatives are taken of this code, so how deep custom rules must go."""
    register: SSAValue | None = None
    """The register of the QNode that this code is part of."""
    line: Line | None = None
    is_rule: bool = False
    """Whether this code is part of one of JAX's own derivative rules."""

    def made_by(self, value: SSAValue, *primitives: str) -> tuple[Equation, Values] | None:
        """The equation that made a value, with its operands, if it is one of these primitives."""
        found = self.translation.makers.get(value)
        return found if found and found[0].primitive.name in primitives else None

    def refusal(self, message: str, kind: type[Exception] = CompileError) -> Exception:
        """An exception that names the line of the equation being translated."""
        return refusal(message, kind, self.line)

    def constant(self, value: Any, aval: Any) -> SSAValue:
        data = to_stored(value, aval)
        return self.keys(data) if is_key(aval) else self.numbers(data)

    def numbers(self, data: np.ndarray) -> SSAValue:
        if data.ndim:
            return self.b.array(data)
        return self.b.constant(data.item(), element_type(data.dtype))

    def keys(self, data: np.ndarray) -> SSAValue:
        """Constant keys in their stored form. As floats, those that read as NaN would merge."""
        if data.dtype.kind != "c":
            return self.numbers(data)

        def joined(*halves: SSAValue) -> SSAValue:
            parts = [self.b.value(Arith.BITCAST, [half], F64) for half in halves]
            return self.b.value(Complex.CREATE, parts, element_type(data.dtype))

        halves = [self.numbers(half.view(np.uint64)) for half in (data.real, data.imag)]
        return elementwise(self.b, joined, *halves)

    def run(self, function: Function | Any, operands: Values) -> list[SSAValue]:
        """Translates a `Function` or a jaxpr in line."""
        function = Function.of(function)
        jaxpr = function.jaxpr
        known: dict[Any, SSAValue] = dict(zip(function.inputs, operands, strict=True))
        constants = dict(zip(jaxpr.constvars, function.constants, strict=True))

        def read(atom: Any) -> SSAValue:
            if isinstance(atom, Literal):
                return self.constant(atom.val, atom.aval)
            if atom not in known:
                known[atom] = self.constant(constants[atom], atom.aval)
            return known[atom]

        def read_stopped(atom: Any) -> SSAValue:
            value = read(atom)
            if isinstance(atom, Literal) or not is_inexact(value):
                return value
            return elementwise(self.b, lambda x: self.b.value(Gradient.STOP, [x]), value)

        self.translation.origins.update(function.origins)
        outer = self.line, self.b.location
        for equation, is_differentiated in _needed(jaxpr):
            self._locate(equation, outer[0])
            try:
                if is_differentiated or not self.order:
                    results = self._apply(equation, read)
                else:  # as in softmax's maximum: with constant operands it needs no rules
                    results = replace(self, order=0)._apply(equation, read_stopped)
            except CompileError as error:
                raise with_line(error, self.line) from error.__cause__
            known.update(zip(equation.outvars, results, strict=True))
        self.line, self.b.location = outer
        return [read(atom) for atom in jaxpr.outvars]

    def _locate(self, equation: Equation, fallback: Line | None) -> None:
        self.line = line_in(equation.source_info.traceback) or fallback
        if self.line is not None:
            self.b.location = location(self.line)

    def _apply(self, equation: Equation, read: Callable[[Any], SSAValue]) -> Values:
        avals = [variable.aval for variable in equation.outvars]
        types = [type_of(aval) for aval in avals]
        if avals and not equation.effects and all(0 in aval.shape for aval in avals):
            return [self.b.value(Tensor.EMPTY, (), type) for type in types]
        name = equation.primitive.name
        lower = RULES.get(name) or RULES[ANY_OTHER]
        operands = [*map(read, equation.invars)]
        results = lower(self, equation, *operands)
        if not isinstance(results, SSAValue):
            return results
        if results not in operands:
            self.translation.makers[results] = equation, operands
        return [results]

    def inline(
        self, function: Callable[..., Any], avals: Sequence[Any], operands: Values
    ) -> list[SSAValue]:
        """Translates a function that is written with JAX, such as a primitive's decomposition."""
        return self.run(trace(function, avals).function, operands)

    def define(
        self,
        name: str,
        arguments: Sequence[Attribute],
        body: Callable[..., Values],
        key: Hashable = None,
        order: int | None = None,
    ) -> FuncOp:
        """A function that returns `body(scope, *arguments)`; only one is made for each key."""
        order = self.order if order is None else order
        lowered = self.translation.lowered
        entry = key, order
        if key is not None and entry in lowered:
            return lowered[entry]

        def build(b: Builder, *values: SSAValue) -> Values:
            b.location = b.function.location = self.b.location
            return body(replace(self, b=b, order=order, register=None), *values)

        function = lowered[entry] = self.translation.functions.build(name, arguments, build)
        return function

    def outline(self, function: Function, order: int | None = None) -> FuncOp:
        """The MLIR function for a traced one that holds no gates outside QNodes."""
        return self.define(
            function.name,
            [type_of(aval) for aval in function.in_avals],
            lambda scope, *values: scope.run(function, values),
            key=function,
            order=order,
        )
