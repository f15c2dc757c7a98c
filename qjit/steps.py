"""The methods by which a Catalyst program takes a compiled function through its steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from qjit.compilation.executable import Executable
from qjit.options import CompileOptions
from qjit_frontend.autograph import run_autograph
from qjit_frontend.tracing.source import refusal


class Steps:
    """Part of `QJIT`. A call takes all these steps by itself."""

    @property
    def compile_options(self: Any) -> CompileOptions:
        """The options that it was made with."""
        return self._options.given

    def _latest_or_refusal(self: Any) -> Executable:
        if (executable := self._latest_executable()) is None:
            raise refusal(f"'{self.__name__}' has no types to compile for; annotate it, or call it")
        return executable

    def pre_compilation(self: Any) -> Callable[..., Any]:
        """The function that is traced: the user's, as autograph has converted it."""
        function, options = self.original_function, self._options
        if options.autograph:
            return run_autograph(function, include=options.autograph_include)
        return function

    def aot_compile(self) -> None:
        """Compiles for the types in the function's annotations."""
        self._latest_or_refusal()

    def jit_compile(self: Any, args: Sequence[Any], **kwargs: Any) -> bool:
        """Compiles for these arguments, without running. It returns False: none needs promoting."""
        self._executable_for(args, kwargs)
        return False

    def capture(self: Any, args: Sequence[Any], **kwargs: Any) -> tuple[Any, Any, Any, Any]:
        """As `jit_compile`. It returns the jaxpr, the types of its results, their structure, and
        the types of its arguments."""
        executable, _ = self._executable_for(args, kwargs)
        self._latest = next(key for key, x in self._executables.items() if x is executable)
        function = executable.function
        return function.jaxpr, [*function.out_avals], executable.out_tree, (*function.in_avals,)

    def generate_ir(self) -> ModuleOp:
        """The `capture` stage of the latest compilation, as a new xDSL module."""
        return self._latest_or_refusal().new_module()

    def compile(self: Any) -> tuple[Callable[..., Any], str]:
        """The compiled function, and the LLVM IR of its latest compilation."""
        return self, self._latest_or_refusal().text_of("llvm")

    def run(self: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Calls it."""
        return self(*args, **kwargs)
