"""A compiled QNode, which serves wherever PennyLane wants a QNode."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import pennylane as qml

from qjit.calling.statics import key_of
from qjit.compiled import QJIT
from qjit.options import Options
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_frontend.tracing.source import warn
from qjit_frontend.tracing.specialisation import Obstacle
from qjit_frontend.tracing.state import is_capturing
from qjit_runtime.errors import CompileError

_MOST_VARIANTS = 64


def _configuration(qnode: qml.QNode) -> Hashable:
    steps = [
        (step.tape_transform or step.pass_name, step.args, step.kwargs)
        for step in qnode.compile_pipeline
    ]
    options = qnode.diff_method, qnode.execute_kwargs, qnode.gradient_kwargs
    return key_of((qnode.func, qnode.device, qnode.shots, options, steps), by_identity=True)


class CompiledQNode(QJIT, qml.QNode):
    """Its attributes are those of the QNode within it.

    PennyLane makes a variant of a QNode by copying it and changing the copy, and an optimiser makes
    the same one at every step. So variants that are alike share their programs.
    """

    original_function: qml.QNode

    def __init__(self, function: qml.QNode, options: Options) -> None:
        self._variants: dict[Hashable, QJIT | qml.QNode] = {}
        self._is_variant = False
        QJIT.__init__(self, function, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "original_function" not in vars(self):
            raise AttributeError(name)
        return getattr(self.original_function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        qnode: Any = vars(self).get("original_function")
        is_own = name in vars(self) or (isinstance(qnode, QJIT) and name in vars(qnode))
        if is_own or name.startswith("__") or not hasattr(qnode, name):
            object.__setattr__(self, name, value)
            return
        setattr(changed := copy.copy(qnode), name, value)
        if name == "func":
            self._options = replace(self._options, static_argnums=(), static_argnames=())
            self.__wrapped__ = value
        if name == "interface":  # which changes no program
            self.original_function = changed
        else:
            self._start(changed)

    def _variant(self, qnode: qml.QNode) -> "CompiledQNode":
        variant = CompiledQNode(qnode, self._options)
        variant._variants, variant._is_variant = self._variants, True
        return variant

    def __copy__(self) -> "CompiledQNode":
        return self._variant(copy.copy(self.original_function))

    def update(self, **kwargs: Any) -> "CompiledQNode":
        return self._variant(self.original_function.update(**kwargs))

    def construct(self, args: Any, kwargs: Any) -> qml.tape.QuantumScript:
        return self.original_function.construct(args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_variant or is_capturing():
            return QJIT.__call__(self, *args, **kwargs)
        qnode = self.original_function
        if qnode.compile_pipeline.is_informative:  # it runs nothing, and may return any object
            return qnode(*args, **kwargs)
        key = _configuration(qnode)
        if key not in self._variants:
            self._variants[key] = QJIT(qnode, self._options)
            if len(self._variants) > _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
        if isinstance(shared := self._variants[key], QJIT):
            try:
                return shared(*args, **kwargs)
            except (CompileError, *NEEDS_CONCRETE_VALUE) as error:
                warn(f"This form of '{self.__name__}' is not compiled: {Obstacle.of(error)}")
                self._variants[key] = qnode
            finally:
                self._executables, self._latest = shared._executables, shared._latest
        return qnode(*args, **kwargs)
