"""Makes each derivative of each function once, from its body or from the rules that it brings."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from qjit_passes.autodiff.analysis.activity import Activity
from qjit_passes.autodiff.analysis.sparsity import Sparsity
from qjit_passes.autodiff.drivers import build_driver
from qjit_passes.autodiff.forward.engine import add_tangents
from qjit_passes.autodiff.forward.linear import Halves, build_halves
from qjit_passes.autodiff.own_rules import (
    checkpoint_halves,
    checkpoint_sweeps,
    own_halves,
    own_jvp,
    own_sweeps,
)
from qjit_passes.autodiff.requests import Caller, Positions
from qjit_passes.autodiff.reverse.engine import Sweeps, build_sweeps
from qjit_passes.dialects.gradient import REQUESTS
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.module import Functions, replace, walk
from qjit_passes.memory.aliases import bypass_unchanged
from qjit_passes.memory.casts import rewrite_casts_in
from qjit_passes.memory.deallocate import deallocate_function


class Derivatives:
    """The derived functions of one module. The functions that it starts with are never changed."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self.activity = Activity(functions)
        self.sparsity = Sparsity(functions)
        self.slots = itertools.count()
        self._made: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def build(
        self,
        origin: FuncOp,
        suffix: str,
        arguments: Sequence[Attribute],
        body: Callable[..., Values],
    ) -> FuncOp:
        """Adds a function that is derived from `origin`. `body` need not free anything."""

        def located(b: Builder, *values: SSAValue) -> Values:
            b.location = b.function.location = origin.location
            return body(b, *values)

        name = f"{origin.sym_name.data}.{suffix}"
        function = self.functions.build(name, arguments, located, on_buffers=True)
        if "noinline" in origin.attributes:
            function.attributes["noinline"] = origin.attributes["noinline"]
        bypass_unchanged(function)
        deallocate_function(function)
        rewrite_casts_in(function)  # it may be differentiated in turn
        return function

    def jvp(self, function: FuncOp, wrt: Positions, of: Positions) -> FuncOp:
        """(arguments, tangents of `wrt`) -> (results, tangents of `of`)."""

        def make() -> FuncOp:
            if "wrt" in function.attributes:
                return own_jvp(self, function, wrt, of)
            copy = self.functions.clone(function, "jvp")
            self.expand(self.requests(copy))
            add_tangents(self, copy, wrt, of)
            return copy

        return self._once(("jvp", function, wrt, of, self.activity.assumptions(function)), make)

    def sweeps(self, function: FuncOp, wrt: Positions, of: Positions, caller: Caller) -> Sweeps:
        def make() -> Sweeps:
            if "wrt" in function.attributes:
                return own_sweeps(self, function, wrt, of)
            if "checkpoint" in function.attributes:
                return checkpoint_sweeps(self, function, wrt, of)
            return build_sweeps(self, function, wrt, of, caller)

        return self._once(("sweeps", function, wrt, of, caller), make)

    def halves(self, function: FuncOp, wrt: Positions, of: Positions, caller: Caller) -> Halves:
        def make() -> Halves:
            if "wrt" in function.attributes:
                return own_halves(self, function, wrt, of)
            if "checkpoint" in function.attributes:
                return checkpoint_halves(self, function, wrt, of)
            return build_halves(self, function, wrt, of, caller)

        assumptions = self.activity.assumptions(function)
        return self._once(("halves", function, wrt, of, caller, assumptions), make)

    def shadow_slot(self, slot: int, width: int) -> int:
        """The slot for the tangents of a record, on a tape of their own."""
        return self._once(("slot", slot, width), lambda: next(self.slots))

    def driver(self, op: Operation) -> FuncOp:
        """The function that does what an op of the `gradient` dialect asks for."""
        key = (op.name, *(attribute(op, name) for name in ("callee", "wrt", "of", "mode")))
        return self._once(key, lambda: build_driver(self, op))

    def requests(self, function: FuncOp) -> dict[Operation, FuncOp]:
        return {op: self.driver(op) for op in walk(function.body.block) if op.name in REQUESTS}

    def expand(self, requests: dict[Operation, FuncOp]) -> None:
        for op, driver in requests.items():
            b = Builder(driver)
            with b.before(op):
                replace(op, b.call(driver, op.operands))
