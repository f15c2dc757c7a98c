"""Computes the results of a classical op whose operands are known.

A known scalar is a Python number, and a known array is NumPy's. Common ops on scalars have rules.
Any other op is compiled by itself, so that it has just the meaning that it has in the program.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from qjit_passes import pipeline
from qjit_passes.ir.attributes import CONSTANT_OPS, constant_value, symbols
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import used_by
from qjit_passes.ir.generic import form_of
from qjit_passes.ir.module import Functions, nested
from qjit_passes.ir.types import I1, I64, INDEX, dtype_of, is_array, kind_of, shape_of
from qjit_passes.ops import Linalg, Tensor
from qjit_passes.simplify.arithmetic import as_number, evaluate
from qjit_runtime.program import Callback, Program, Spec


def as_known(data: Any, value: SSAValue) -> Any:
    """Numbers of any sort, as what is known of a value."""
    if is_array(value):
        return np.asarray(data).astype(dtype_of(value), copy=False).reshape(shape_of(value))
    number = as_number(data, value, unsigned=value.type == I1)
    return number if kind_of(value) == "int" else number.item()


class Evaluator:
    def __init__(self, functions: Functions, callbacks: Sequence[Callback]) -> None:
        self.functions, self.callbacks = functions, callbacks
        self._programs: dict[Hashable, Program] = {}
        self._held: dict[Operation, frozenset[str]] = {}
        self._inputs: dict[Operation, list[SSAValue]] = {}

    def quantum_ops(self, op: Operation) -> frozenset[str]:
        """The names of those that an op is, holds or calls."""
        if op not in self._held:
            found = {op.name} if op.name.startswith("quantum.") else set()
            blocks = [block for region in op.regions for block in region.blocks]
            inner = [x for block in blocks for x in block.ops] if op.name != Linalg.GENERIC else []
            callees = (
                [self.functions[name] for name in symbols(op)]
                if "callee" in (*op.properties, *op.attributes)
                else []
            )
            self._held[op] = frozenset(found.union(*map(self.quantum_ops, (*inner, *callees))))
        return self._held[op]

    def inputs(self, op: Operation) -> list[SSAValue]:
        if op not in self._inputs:
            self._inputs[op] = used_by(op)
        return self._inputs[op]

    def is_pure(self, op: Operation) -> bool:
        return not (self.quantum_ops(op) or any(map(self.functions.is_observable, nested([op]))))

    def results(self, op: Operation, given: Sequence[Any]) -> list[Any]:
        """For an op that `is_pure`, from what is known of its `inputs`."""
        if op.name in CONSTANT_OPS:
            found = [constant_value(op.results[0])]
        elif op.name == Tensor.EXTRACT:
            found = [given[0][tuple(given[1:])]]
        elif op.name == Tensor.EMPTY:
            found = [np.zeros(shape_of(op.results[0]))]
        elif op.name == Tensor.RESHAPE:
            found = [given[0]]
        elif op.name.startswith(("arith.", "math.")) and (x := evaluate(op, given)) is not None:
            found = [x]
        else:
            key = op if op.regions else form_of(op, op.operand_types)
            if key not in self._programs:
                self._programs[key] = self._compile(op)
            pairs = zip(given, self.inputs(op), strict=True)
            found = self._programs[key](*(np.asarray(x, dtype_of(value)) for x, value in pairs))
        return [*map(as_known, found, op.results)]

    def _compile(self, op: Operation) -> Program:
        module, inputs = ModuleOp([]), self.inputs(op)

        def body(b: Builder, *arguments: SSAValue) -> Values:
            b.location = op.location
            given = [
                b.index(y) if x.type == INDEX else y for x, y in zip(inputs, arguments, strict=True)
            ]
            names = dict(zip(inputs, given, strict=True))
            for value in inputs if op.regions else ():
                if constant_value(value) is not None:
                    b.clone(value.owner, names)  # type: ignore[arg-type]
            copy = b.clone(op, names)
            if not op.regions:  # it serves all ops of its form, whose operands may all differ
                copy.operands = given
            return [b.i64(x) if x.type == INDEX else x for x in copy.results]

        called = [self.functions[name] for inner in nested([op]) for name in symbols(inner)]
        for function in self.functions.reachable(called):
            module.body.block.add_op(function.clone())
        types = [I64 if value.type == INDEX else value.type for value in inputs]
        Functions(module).build("evaluate", types, body, public=True)
        results = [Spec(shape_of(result), dtype_of(result)) for result in op.results]
        return Program(*pipeline.lower(module), results, self.callbacks)
