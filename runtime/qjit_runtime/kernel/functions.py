"""The decorators that make a Python function a kernel, and global variables."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import MethodType
from typing import Any, NoReturn, TypeVar

from qjit_runtime.kernel import types
from qjit_runtime.kernel.statements import Frame
from qjit_runtime.kernel.types import VOID, Pointer, Ptr, Signature
from qjit_runtime.kernel.unit import Body, KernelError, current
from qjit_runtime.kernel.values import Addressable, Value, call, convert, widen

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class _Decorated:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.name: str = function.__name__
        self.module: str = function.__module__

    def __get__(self, reference: Any, owner: Any = None) -> Any:
        return self if reference is None else MethodType(self, reference)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return dict(bound.arguments)


class Inline(_Decorated):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return Frame(self.function, self._bind(arguments, keywords)).run()


class Kernel(_Decorated, Addressable):
    """A native function. `linkage` is "internal", "exported" or "external"."""

    def __init__(self, function: Any, linkage: str, attributes: str = "") -> None:
        super().__init__(function)
        self.linkage = linkage
        self.attributes = attributes

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        annotations = typing.get_type_hints(self.function, include_extras=True)
        if missing := {*self._signature.parameters, "return"} - annotations.keys():
            raise KernelError(f"{self.name} lacks annotations for {sorted(missing)}")
        return annotations

    @functools.cached_property
    def _parameters(self) -> list[str]:
        """The names of those that exist at run time."""
        names = self._signature.parameters
        return [name for name in names if not types.is_const(self._annotations[name])]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        constants = self._bind(arguments, keywords)
        passed = [constants.pop(name) for name in self._parameters]
        result = call(self.address(**constants), passed)
        if self._annotations["return"] is NoReturn:
            current().body.leave("unreachable")
        return result

    def address(self, **constants: Any) -> Value:
        """The address of the copy that has these values for its `Const` parameters."""
        unit = current()
        parameters = tuple(types.resolve(self._annotations[name]) for name in self._parameters)
        signature = Signature(parameters, types.resolve(self._annotations["return"]))
        if self.linkage == "external" or (
            self.linkage == "exported" and not unit.owns(self.module)
        ):
            header = self._header(f"@{self.name}", signature)
            return Value(signature, unit.declare(self.name, f"declare {header}"))
        if any(isinstance(constant, Value) for constant in constants.values()):
            raise KernelError(f"the Const arguments of {self.name} must be known in translation")
        key = (self, *sorted(constants.items()))
        if key not in unit.symbols:
            number = "" if self.linkage == "exported" else f".{len(unit.symbols)}"
            symbol = unit.symbols[key] = f"@{self.name}{number}"
            unit.pending.append(lambda: self._define(symbol, signature, constants))
        return Value(signature, unit.symbols[key])

    def _header(self, symbol: str, signature: Signature) -> str:
        parameters = ", ".join(f"{type.ir} %p{i}" for i, type in enumerate(signature.parameters))
        never_returns = "noreturn cold " if self._annotations["return"] is NoReturn else ""
        attributes = f"nounwind {never_returns}{self.attributes}"
        return f"{signature.result.ir} {symbol}({parameters}) {attributes}"

    def _define(self, symbol: str, signature: Signature, constants: dict[str, Any]) -> None:
        unit = current()
        body = unit.body = Body()
        values = [widen(Value(type, f"%p{i}")) for i, type in enumerate(signature.parameters)]
        arguments = dict(zip(self._parameters, values, strict=True))
        result = Frame(self.function, arguments | constants).run()
        if body.block is not None:
            returned = "void" if signature.result == VOID else convert(result, signature.result)
            body.leave(f"ret {returned}")
        linkage = "internal " if self.linkage == "internal" else ""
        # Without these two, LLVM splits 512-bit vectors in half on some CPUs that have them.
        bits = 64 * unit.lanes
        widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        header = self._header(symbol, signature)
        unit.definitions.append(f"define {linkage}{header} {widths} {{\n{body.text()}\n}}")


def inline(function: F) -> F:
    """Translates the body anew at each call. Arguments and results may be of any kind."""
    return typing.cast(F, Inline(function))


def kernel(function: F) -> F:
    """A native function that is private to each library that uses it."""
    return typing.cast(F, Kernel(function, "internal"))


def export(function: F) -> F:
    """A native function that its library exports, under the function's own name."""
    return typing.cast(F, Kernel(function, "exported"))


def extern(function: F) -> F:
    """Declares a C function of the same name. The body is ignored."""
    return typing.cast(F, Kernel(function, "external"))


def attributes(text: str) -> Callable[[F], F]:
    """Gives a kernel LLVM's function attributes, such as "noinline"."""

    def decorate(function: Any) -> Any:
        function.attributes = text
        return function

    return decorate


class Variable(Addressable):
    def __init__(self, name: str, annotation: Any, count: int, module: str) -> None:
        self.name, self.annotation, self.count, self.module = name, annotation, count, module

    @property
    def size(self) -> int:
        return self.count * types.stored(self.annotation).size

    def address(self) -> Value:
        unit, type = current(), types.stored(self.annotation)
        array = f"[{self.size} x i8]"
        if not unit.owns(self.module):
            unit.declare(self.name, f"@{self.name} = external global {array}")
        elif self.name not in unit.symbols:
            unit.symbols[self.name] = f"@{self.name}"
            unit.definitions.append(f"@{self.name} = global {array} zeroinitializer, align 64")
        return Value(Pointer(type), f"@{self.name}")

    def __getitem__(self, index: Any) -> Any:
        return self.address()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.address()[index] = value


def variable(name: str, annotation: type[T] | Any, count: int = 1) -> Ptr[T]:
    """A pointer to zeroed global memory, which the calling module's library exports as `name`."""
    module = sys._getframe(1).f_globals["__name__"]
    return typing.cast(Ptr[T], Variable(name, annotation, count, module))
