"""Translates a jaxpr to MLIR, one equation at a time, by the rules in `RULES`.

A value of rank 0 becomes a scalar, and any other a tensor. A random key is one element with
the bytes of its `key_data`, so that arrays of keys need no rules of their own.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import jax
import numpy as np
from jax.extend.core import Literal
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

import qjit_passes.dialects  # noqa: F401  (declares the ops)
from qjit_frontend.compat.jax import generator_of
from qjit_frontend.tracing.dimensions import (
    CARRIED,
    are_same,
    evaluated,
    is_dimension,
    is_dynamic,
    named,
    names_in,
    origins_of,
    release,
)
from qjit_frontend.tracing.functions import Function, trace
from qjit_frontend.tracing.source import line_in, refusal, with_line
from qjit_passes.ir.attributes import Line, location
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import elementwise
from qjit_passes.ir.module import Functions
from qjit_passes.ir.sizes import atom, largest, smallest
from qjit_passes.ir.types import (
    F64,
    I64,
    element_of,
    element_type,
    is_inexact,
    shape_of,
    value_type,
)
from qjit_passes.ops import Arith, Complex, Gradient
from qjit_runtime.errors import CompileError
from qjit_runtime.program import Spec

Equation: TypeAlias = Any
"""A `JaxprEqn`. JAX declares its values as abstract, but here they all have shapes and dtypes."""

Rule = Callable[..., SSAValue | Values]
"""`rule(scope, equation, *operands)` gives the equation's result, or its results."""

RULES: dict[str, Rule] = {}
WITH_SIZES: list[Callable[[Scope, Equation, Rule, Values], Values]] = []
"""Has one member, which applies a rule to arrays whose sizes are known only at run time."""
ANY_OTHER = "*"
"""The key of the rule for primitives that have none of their own."""


# By the number of words. No other element is as wide as a complex number; it is only ever moved.
_KEY_DTYPES = {(1,): np.uint32, (2,): np.uint64, (4,): np.complex128}

_ON_SIZES = {"max": largest, "min": smallest, "mod": operator.mod, "floordiv": operator.floordiv}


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
        return np.ascontiguousarray(jax.random.key_data(value)).view(dtype).reshape(value.shape)
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, dtype)
    return np.asarray(value, dtype)


def from_stored(data: np.ndarray, aval: Any) -> Any:
    """Undoes `to_stored`."""
    if is_key(aval):
        words: Any = data.reshape(*data.shape, 1).view(np.uint32)
        return jax.random.wrap_key_data(words, impl=generator_of(aval))
    return np.zeros(data.shape, aval.dtype) if aval.dtype == jax.dtypes.float0 else data


def spec_of(aval: Any) -> Spec:
    return Spec(tuple(None if is_dimension(n) else n for n in aval.shape), stored_dtype(aval))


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
    trusted: set[int] = field(default_factory=set)
    """The arguments that must not be negative for the sizes of arrays to be right."""
    names: set[str] = field(default_factory=set)
    """Those of all the run-time sizes."""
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
    sizes: dict[Any, Any] = field(default_factory=dict)
    """The run-time sizes that this code can see, by name, or else by a whole dimension."""

    def knows(self, dimension: Any) -> bool:
        return dimension in self.sizes or all(name in self.sizes for name in names_in(dimension))

    def learn(self, dimension: Any, size: Any) -> None:
        names = names_in(dimension)
        self.translation.names.update(names)
        is_named = len(names) == 1 and are_same(dimension, named(names[0]))
        self.sizes[names[0] if is_named else dimension] = size

    def size(self, dimension: Any) -> Any:
        """One of JAX's sizes as the builder takes it: an `int` or a `Size`."""
        if not is_dimension(dimension):
            return int(dimension)
        names = names_in(dimension)
        if all(name in self.sizes for name in names):
            self.translation.names.update(names)
            return evaluated(dimension, {name: self.sizes[name] + 1 for name in names}, _ON_SIZES)
        if dimension not in self.sizes:
            self.need_static([dimension], "This needs a size that another function has computed")
        return self.sizes[dimension]

    def shape(self, aval: Any) -> tuple[Any, ...]:
        return tuple(map(self.size, aval.shape)) if is_dynamic(aval) else aval.shape

    def need_static(self, sizes: Any, reason: str) -> NoReturn:
        """Has the program captured again with these sizes compiled in, or else refuses it."""
        release(names_in(sizes), reason)
        raise self.refusal(f"{reason}, but they are known only at run time")

    def passed_sizes(self) -> list[SSAValue]:
        """What a function from `outline` takes before its own arguments."""
        return [self.b.constant(size, I64) for size in self.sizes.values()]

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
        outer, outer_sizes = (self.line, self.b.location), self.sizes
        self.sizes = dict(outer_sizes)
        for variable, value in known.items():
            if is_dynamic(variable.aval):
                for dimension, extent in zip(variable.aval.shape, shape_of(value), strict=True):
                    if is_dimension(dimension) and not self._keeps(dimension):
                        self.learn(dimension, extent)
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
        (self.line, self.b.location), self.sizes = outer, outer_sizes
        return [read(atom) for atom in jaxpr.outvars]

    def _keeps(self, dimension: Any) -> bool:
        """The size that a loop carries changes, though its name may be known from another call."""
        return self.knows(dimension) and CARRIED not in origins_of(names_in(dimension))

    def _locate(self, equation: Equation, fallback: Line | None) -> None:
        self.line = line_in(equation.source_info.traceback) or fallback
        if self.line is not None:
            self.b.location = location(self.line)

    def _apply(self, equation: Equation, read: Callable[[Any], SSAValue]) -> Values:
        avals = [variable.aval for variable in equation.outvars]
        types = [type_of(aval) for aval in avals]
        if avals and not equation.effects and all(0 in aval.shape for aval in avals):
            pairs = zip(avals, types, strict=True)
            return [self.b.empty(self.shape(aval), element_of(type)) for aval, type in pairs]
        name = equation.primitive.name
        lower = RULES.get(name) or RULES[ANY_OTHER]
        operands = [*map(read, equation.invars)]
        if any(map(is_dynamic, [*avals, *(x.aval for x in equation.invars)])):
            return WITH_SIZES[0](self, equation, lower, operands)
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
            return body(replace(self, b=b, order=order, register=None, sizes={}), *values)

        function = lowered[entry] = self.translation.functions.build(name, arguments, build)
        return function

    def define_with_sizes(
        self,
        name: str,
        arguments: Sequence[Attribute],
        body: Callable[..., Values],
        key: Hashable,
        order: int | None = None,
    ) -> FuncOp:
        """As `define`, for a function that takes the `passed_sizes` first."""
        names = tuple(self.sizes)

        def sized(scope: Scope, *values: SSAValue) -> Values:
            scope.sizes = {x: atom(scope.b.index(n)) for x, n in zip(names, values, strict=False)}
            return body(scope, *values[len(names) :])

        return self.define(name, [*[I64] * len(names), *arguments], sized, (key, *names), order)

    def outline(self, function: Function, order: int | None = None) -> FuncOp:
        """The MLIR function for a traced one that holds no gates outside QNodes."""
        return self.define_with_sizes(
            function.name,
            [type_of(aval) for aval in function.in_avals],
            lambda scope, *values: scope.run(function, values),
            function,
            order,
        )
