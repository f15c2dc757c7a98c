"""The `qjit` decorator, and the compiled function that it makes."""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import Any, TextIO

import jax
import jax.numpy as jnp
from autograd.tracer import getval, isbox
from jax.core import Tracer
from jax.tree_util import PyTreeDef
from pennylane.queuing import QueuingManager

from qjit.calling import arguments, handles, pennylane, transforms
from qjit.calling.arguments import kind_of
from qjit.calling.pennylane import flags_of
from qjit.calling.statics import Identity, Receiver, Statics
from qjit.compilation.executable import Executable
from qjit.compilation.guards import compiling, without_our_frames
from qjit.options import Options, checked
from qjit_frontend import quantum
from qjit_frontend.autograph import run_autograph
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import current_line, refusal, warn, with_line
from qjit_frontend.tracing.specialisation import with_known_arguments
from qjit_frontend.tracing.state import converted, is_capturing

Signature = tuple[Any, ...]
"""The structure of `(args, kwargs)`, with the static values in it, and then each leaf's aval."""

_COMPILATIONS_BEFORE_WARNING = 8
_MOST_SIGNATURES = 1024  # for one function; then the oldest are dropped

_flatten = jax.tree_util.default_registry.flatten


class QJIT:
    """A function that compiles itself for each signature that it is called with. `qjit` makes it.

    The attributes describe the latest compilation, and are None before the first.

    >>> import qjit
    >>> double = qjit.qjit(lambda x: 2 * x)
    >>> print(double(1.5))
    3.0
    >>> "arith.mulf" in double.mlir
    True
    """

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise refusal(f"qjit takes a function, not a {type(function).__name__}", TypeError)
        functools.update_wrapper(self, function, updated=())
        self.__name__ = name_of(function)
        self.original_function = self.user_function = function  # `qml.draw` reads the second
        self._options = options
        has_statics = options.static_argnums or options.static_argnames
        self._statics = Statics(function, options) if has_statics else None
        self._executables: dict[Signature, Executable] = {}
        self._shortcuts: dict[tuple[Any, ...], Executable] = {}  # by `kind_of` in place of avals
        self._with_gates: dict[Signature, bool] = {}
        self._needed: dict[PyTreeDef, frozenset[int]] = {}  # leaves whose values are compiled in
        self._locks: dict[tuple[int, Signature], Any] = {}
        self._latest: Signature | None = None
        self._recompilations = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if is_capturing():
                return self._inline(args, kwargs)
            leaves, tree = self._flatten(args, kwargs)
            executable = self._shortcuts.get((tree, *map(kind_of, leaves)))
            if executable is None or QueuingManager.recording():
                return self._call_slowly(tree, leaves)
            return executable.out_tree.unflatten(executable.run(leaves))
        except Exception as error:
            if type(error) is MemoryError:  # most allocations belong to no one line
                with_line(error, current_line())
            if not self._options.verbose:
                without_our_frames(error)
            raise

    def _flatten(self, args: Any, kwargs: Any) -> tuple[list[Any], PyTreeDef]:
        return _flatten(self._statics.wrap(args, kwargs) if self._statics else (args, kwargs))

    def _call_slowly(self, tree: PyTreeDef, leaves: list[Any]) -> Any:
        given, tree = handles.opened(leaves, tree)
        values = [*map(getval, given)]
        leaves = arguments.readable(self.original_function, tree, values)
        needed = self._needed.get(tree, frozenset())
        flags = flags_of(values, needed)
        if QueuingManager.recording() and self._applies_gates(tree, leaves):
            return self._apply(tree, *given)  # as Python, so that they reach the caller's circuit
        shortcut, is_boxed = (tree, *map(kind_of, leaves), *flags), any(map(isbox, given))
        executable = self._shortcuts.get(shortcut)
        if executable is None:
            if any(isinstance(leaf, arguments.ABSTRACT) for leaf in leaves):
                raise refusal("A call needs values; compile_all compiles for types", TypeError)
            signature = self._signature_of(tree, leaves, flags)
            executable = self._executable(signature, values)
            if executable.known_arguments and signature not in self._executables:
                needed = self._needed[tree] = needed | executable.known_arguments
                flags = flags_of(values, needed)
                shortcut = (tree, *map(kind_of, leaves), *flags)
                self._remember(self._signature_of(tree, leaves, flags), executable)
            if any(isinstance(leaf, Tracer) for leaf in leaves):
                return executable.out_tree.unflatten(transforms.call(executable, leaves))
            self._shortcuts[shortcut] = executable
        results = pennylane.call(executable, given) if is_boxed else executable.run(leaves)
        return executable.out_tree.unflatten(results)

    def _applies_gates(self, tree: PyTreeDef, leaves: list[Any]) -> bool:
        avals = tuple(map(arguments.aval_of, leaves))
        if (tree, avals) not in self._with_gates:
            function = functools.partial(self._apply, tree)
            self._with_gates[tree, avals] = pennylane.applies_gates(function, avals)
        return self._with_gates[tree, avals]

    def _inline(self, args: Any, kwargs: Any) -> Any:
        """A call from a function that is being compiled: this one becomes part of that program."""
        leaves, tree = self._flatten(args, kwargs)
        with contextlib.suppress(TypeError):  # what is no array can stay as it is here
            given = leaves
            leaves = [*map(jnp.asarray, arguments.readable(self.original_function, tree, given))]
            trainable.inherit(leaves, given)
        return self._apply(tree, *leaves)

    def _apply(self, tree: PyTreeDef, *leaves: Any) -> Any:
        """Runs the user's function, as it is to be traced."""
        function, options = self.original_function, self._options
        if options.autograph:
            function = run_autograph(function, include=options.autograph_include)
        else:
            function = converted(function)  # the caller may be under autograph
        args, kwargs = tree.unflatten(leaves)
        if options.circuit_passes is None:
            return function(*args, **kwargs)
        with quantum.default_passes(options.circuit_passes):
            return function(*args, **kwargs)

    def _signature(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Signature:
        """For values, or for their types."""
        leaves, tree = handles.opened(*self._flatten(tuple(args), dict(kwargs)))
        readable = arguments.readable(self.original_function, tree, leaves)
        return self._signature_of(tree, readable, flags_of(leaves))

    def _signature_of(self, tree: PyTreeDef, leaves: list[Any], flags: Any) -> Signature:
        return (pennylane.with_flags(tree, flags), *map(arguments.aval_of, leaves))

    def _capture(self, signature: Signature, values: Sequence[Any] = ()) -> Executable:
        """With the `values` of a call, the program may come to be for those of its integers."""

        def function(*leaves: Any) -> Any:
            trainable.mark(leaves, trainable.Status.PLAIN)
            return pennylane.keeping_flags(self._apply(signature[0], *leaves))

        special = with_known_arguments(function, [*map(pennylane.as_integers, values)])
        return Executable(special, signature[1:], self.__name__, self._options)

    @contextlib.contextmanager
    def _alone(self, signature: Signature) -> Iterator[None]:
        """Lets one thread at a time compile a signature. A forked child has locks of its own."""
        key = os.getpid(), signature
        try:
            with self._locks.setdefault(key, threading.RLock()):
                yield
        finally:
            self._locks.pop(key, None)

    def _executable(self, signature: Signature, values: Sequence[Any] = ()) -> Executable:
        with self._alone(signature):
            executable = self._executables.get(signature)
            if executable is None:
                self._warn_of_recompiling(signature)
                with compiling(self.__name__):
                    executable = self._capture(signature, values)
                    executable.compile()
                if not executable.known_arguments:
                    self._remember(signature, executable)
        return executable

    def _remember(self, signature: Signature, executable: Executable) -> None:
        self._executables[signature], self._latest = executable, signature
        if len(self._executables) > _MOST_SIGNATURES:
            self._forget(next(iter(self._executables)))
        if (instance := _receiver(signature)) is not None:
            with contextlib.suppress(TypeError):  # it has no weak references, so it is kept alive
                weakref.finalize(instance, self._forget, signature)

    def _forget(self, signature: Signature) -> None:
        self._executables.pop(signature, None)
        self._shortcuts = {}

    def _warn_of_recompiling(self, signature: Signature) -> None:
        if self._latest is None or _receiver(signature) is not _receiver(self._latest):
            return
        self._recompilations += 1
        if self._recompilations + 1 == _COMPILATIONS_BEFORE_WARNING:
            change = arguments.difference(self.original_function, self._latest, signature)
            message = (
                f"'{self.__name__}' keeps recompiling ({_COMPILATIONS_BEFORE_WARNING} times): "
                f"{change}. Each new shape, dtype or static value is compiled anew."
            )
            warn(message)

    def _compile_from_annotations(self) -> None:
        types = None if self._statics else arguments.annotated_types(self.original_function)
        if types is not None:
            self._executable(self._signature(types, {}))

    def _latest_executable(self) -> Executable | None:
        if self._latest is None:
            self._compile_from_annotations()
        return self._executables.get(self._latest or ())

    def _text_of(self, stage: str) -> str | None:
        executable = self._latest_executable()
        return executable.text_of(stage) if executable else None

    @property
    def jaxpr(self) -> Any:
        """The traced program."""
        executable = self._latest_executable()
        return executable.function.jaxpr if executable else None

    @property
    def mlir(self) -> str | None:
        """The IR of the stage `capture`."""
        return self._text_of("capture")

    @property
    def mlir_opt(self) -> str | None:
        """The IR of the last MLIR stage, `dedupe-frees`."""
        return self._text_of("dedupe-frees")

    @property
    def llvmir(self) -> str | None:
        """The IR of the stage `llvm`."""
        return self._text_of("llvm")

    @property
    def workspace(self) -> Path | None:
        """The folder that `keep_intermediate` has written."""
        executable = self._latest_executable()
        return executable.workspace if executable else None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        is_static = self._statics is not None and 0 in self._statics.positions
        is_leaf = jax.tree_util.all_leaves([instance])
        return MethodType(self, Receiver(instance) if is_leaf and not is_static else instance)

    def __reduce__(self) -> Any:
        """Pickles the function and its options, but no code."""
        name = getattr(self, "__qualname__", "")
        found = functools.reduce(
            lambda owner, part: getattr(owner, part, None),
            name.split("."),
            sys.modules.get(self.__module__),
        )
        return name if found is self else (QJIT, (self.original_function, self._options))

    def __repr__(self) -> str:
        return f"<qjit function {self.__name__}>"


def _receiver(signature: Signature) -> Any:
    """The instance of which a compiled method is called, if it is compared by identity."""
    for first in signature[0].children()[0].children()[:1]:
        _, data = first.node_data() or (None, None)
        if isinstance(data, Identity):
            return data.value
    return None


def qjit(
    fn: Callable[..., Any] | None = None,
    *,
    autograph: bool = False,
    autograph_include: Iterable[str] = (),
    async_qnodes: bool = False,
    target: str = "binary",
    keep_intermediate: bool | int | str | None = False,
    use_nameloc: bool = False,
    verbose: bool = False,
    logfile: TextIO | None = None,
    pipelines: Any = None,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    abstracted_axes: Any = None,
    disable_assertions: bool = False,
    seed: int | None = None,
    circuit_transform_pipeline: Mapping[str, Any] | None = None,
    pass_plugins: Any = None,
    dialect_plugins: Any = None,
    capture: bool | str = "global",
    skip_preprocess: bool = False,
) -> Any:
    """Compiles a function of PennyLane and JAX to machine code, once for each signature.

    If every parameter is annotated with a type (`float`, `jnp.int32`, a `jax.ShapeDtypeStruct`), it
    is compiled at once; otherwise at its first call. Results are JAX arrays.

    Args:
        autograph: compile Python's `if`, `for` and `while` where they depend on traced values.
        autograph_include: library modules that autograph converts too.
        static_argnums, static_argnames: arguments that stay Python values. They must be hashable,
            and each value is compiled for.
        seed: makes every call draw the same shots and measurement outcomes.
        disable_assertions: leaves `debug_assert` out.
        keep_intermediate: writes each stage's IR into a new folder named after the function.
        use_nameloc: prints the source location of each op in the IR.
        verbose: reports each stage's time and size, to `logfile` or standard error, and leaves
            the compiler's frames in tracebacks.
        pipelines: pairs of a stage and the xDSL passes to run at its end.
        circuit_transform_pipeline: passes of `qjit.passes`, by name, to run on every QNode.
        abstracted_axes, target, skip_preprocess: accepted, and without effect. Each shape is
            compiled on its own.
        async_qnodes, pass_plugins, dialect_plugins, capture: refused, with the reason.

    >>> import pennylane as qml
    >>> from qjit import qjit
    >>> @qjit
    ... @qml.qnode(qml.device("lightning.qubit", wires=1))
    ... def circuit(angle):
    ...     qml.RX(angle, 0)
    ...     return qml.expval(qml.Z(0))
    >>> print(f"{circuit(0.5):.6f}")
    0.877583
    """
    options = checked(locals())

    def decorate(function: Callable[..., Any]) -> QJIT:
        compiled = QJIT(function, options)
        types = arguments.annotated_types(function)
        if types and not is_capturing():
            # `x: float` may be loose documentation, and the function may use names that are not
            # defined yet. If there is a real fault, the first call will raise it.
            is_deliberate = any(aval.shape for aval in types)
            with contextlib.suppress(NameError if is_deliberate else Exception):
                compiled._compile_from_annotations()
        return compiled

    return decorate if fn is None else decorate(fn)
