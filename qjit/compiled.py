"""A compiled function: its signatures, their programs, and the way of a call to one."""

import contextlib
import functools
import itertools
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import Any

import jax
import jax.numpy as jnp
from autograd.tracer import getval, isbox
from jax.core import Tracer
from jax.tree_util import PyTreeDef
from pennylane.queuing import QueuingManager

from qjit.calling import arguments, handles, pennylane, pytorch, transforms
from qjit.calling.arguments import kind_of
from qjit.calling.axes import generalised
from qjit.calling.pennylane import flags_of
from qjit.calling.staleness import Watch, warn_of_draws
from qjit.calling.statics import Identity, Receiver, Statics, values_in
from qjit.compilation.executable import Executable
from qjit.compilation.guards import compiling, without_our_frames
from qjit.options import CompileOptions, Options, checked
from qjit.steps import Steps
from qjit_frontend import quantum
from qjit_frontend.compat.jax import flags as jax_flags
from qjit_frontend.quantum.measurements.plain_results import AS_IN_PYTHON
from qjit_frontend.quantum.qnode.methods import FORCED
from qjit_frontend.quantum.qnode.passes import passes_named
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.attempts import Holder, stands_for, with_known_arguments
from qjit_frontend.tracing.dimensions import AXES
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.numbers import as_arguments
from qjit_frontend.tracing.snapshot import Snapshot
from qjit_frontend.tracing.source import current_line, refusal, warn, with_line
from qjit_frontend.tracing.specialisation import Specialisation, specialisation
from qjit_frontend.tracing.state import converted, is_capturing, setting
from qjit_passes.ir.sizes import UnknownSizesError

Signature = tuple[Any, ...]
"""The structure of `(args, kwargs)`, with its static values; JAX's `Flags`; each leaf's aval."""

Origins = frozenset[Any]
"""What run-time sizes come from: the positions of integers among the leaves, and `AXES`."""

_COMPILATIONS_BEFORE_WARNING = 8
_MOST_SIGNATURES = 1024  # for one function; then the oldest are dropped

_flatten = jax.tree_util.default_registry.flatten


class QJIT(Steps):
    """A function that compiles itself for each signature that it is called with. `qjit` makes it.

    The attributes describe the latest compilation, and are None before the first.

    >>> import qjit
    >>> double = qjit.qjit(lambda x: 2 * x)
    >>> print(double(1.5))
    3.0
    >>> "arith.mulf" in double.mlir
    True
    """

    def __init__(self, function: Callable[..., Any], options: CompileOptions | Options) -> None:
        if not callable(function):
            raise refusal(f"qjit takes a function, not a {type(function).__name__}", TypeError)
        functools.update_wrapper(self, function, updated=())
        self.__name__ = name_of(function)
        self._options = options if isinstance(options, Options) else checked(options)
        self._start(function)

    def _start(self, function: Callable[..., Any]) -> None:
        """Makes this the compiled form of a function, with no programs yet."""
        self.original_function = self.user_function = function  # `qml.draw` reads the second
        options = self._options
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
            executable = self._shortcuts.get((tree, jax_flags(), *map(kind_of, leaves)))
            if executable is None or QueuingManager.recording() or executable.must_be_staged():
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

    def _call_slowly(self, tree: PyTreeDef, leaves: list[Any], fixed: Origins = frozenset()) -> Any:
        """The sizes that come from the `fixed` origins are compiled in, for this call."""
        again = functools.partial(self._call_slowly, tree, leaves)
        direct = (tree, jax_flags(), *map(kind_of, leaves))
        given, tree = handles.opened(leaves, tree)
        is_torch = any(map(pytorch.is_tensor, given))
        values = [*map(pytorch.stand_in if is_torch else getval, given)]
        leaves = arguments.readable(self.original_function, tree, values)
        needed = self._needed.get(tree, frozenset())
        flags = flags_of(values, needed | fixed - {AXES})
        if QueuingManager.recording() and self._applies_gates(tree, leaves):
            return self._apply(tree, *given)  # as Python, so that they reach the caller's circuit
        is_boxed, is_traced = any(map(isbox, given)), any(isinstance(x, Tracer) for x in leaves)
        if is_torch and is_traced:
            raise refusal(
                "A call cannot mix PyTorch's tensors with JAX's transformations", TypeError
            )
        is_boxed |= is_torch
        is_open = (
            not (is_boxed or is_traced or AXES in fixed)
            and self._options.abstracted_axes is not None
        )
        shortcut = (tree, jax_flags(), is_open, *map(kind_of, leaves), *flags)
        executable = self._shortcuts.get(shortcut)
        if executable is None:
            if any(isinstance(leaf, arguments.ABSTRACT) for leaf in leaves):
                raise refusal("A call needs values; compile_all compiles for types", TypeError)
            signature = self._signature_of(tree, leaves, flags)
            executable = self._executable(signature, values, is_open)
            if (
                executable.known_arguments
                and not executable.closure
                and signature not in self._executables
            ):
                needed = self._needed[tree] = needed | executable.known_arguments - fixed
                flags = flags_of(values, needed | fixed - {AXES})
                shortcut = (tree, jax_flags(), is_open, *map(kind_of, leaves), *flags)
                self._remember(self._signature_of(tree, leaves, flags), executable)
            if not (is_traced or executable.closure):
                self._shortcuts[shortcut] = executable
                is_simple = not (needed or fixed or executable.trusted)
                if is_simple and all(map(operator.is_not, direct, itertools.repeat(None))):
                    self._shortcuts[direct] = executable
        # JAX, Autograd and PyTorch must know the shapes of what they transform.
        is_staged = is_traced or bool(executable.closure) or executable.must_be_staged()
        is_untrue = any(values[k] < 0 for k in executable.trusted)
        if executable.sized_by - fixed and (is_boxed or is_staged or is_untrue):
            return again(fixed | executable.sized_by)
        if executable.closure:  # it serves only while JAX traces those values
            results = transforms.call(executable, [*executable.closure, *leaves])
        elif is_traced:
            if executable.watch is not None:
                executable.watch.check()
            results = transforms.call(executable, leaves)
        elif is_boxed:
            results = (pytorch if is_torch else pennylane).call(executable, given)
        elif is_staged:
            results = transforms.call(executable, leaves)
        else:
            results = executable.run(leaves)
        return executable.out_tree.unflatten(results)

    def _executable_for(self, args: Any, kwargs: Any) -> tuple[Executable, list[Any]]:
        """The program for a call that JAX does not transform, and its flat arguments."""
        given, tree = handles.opened(*self._flatten(tuple(args), dict(kwargs)))
        leaves = arguments.readable(self.original_function, tree, given)
        fixed = self._needed.get(tree, frozenset())
        while True:
            signature = self._signature_of(tree, leaves, flags_of(given, fixed - {AXES}))
            is_open = self._options.abstracted_axes is not None and AXES not in fixed
            executable = self._executable(signature, given, is_open)
            if not (executable.sized_by - fixed and any(given[k] < 0 for k in executable.trusted)):
                break
            fixed |= executable.sized_by
        if executable.known_arguments - fixed and not executable.closure:
            self._needed[tree] = fixed = fixed | executable.known_arguments
            self._remember(self._signature_of(tree, leaves, flags_of(given, fixed)), executable)
        return executable, leaves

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
            for k, integer in enumerate(given):
                if isinstance(integer, int) and specialisation().keeps_integers:
                    leaves[k] = integer
                elif isinstance(integer, int):
                    stands_for(leaves[k], Holder.INNER_CALL)
            as_arguments(leaves)
        return self._apply(tree, *leaves)

    def _apply(self, tree: PyTreeDef, *leaves: Any) -> Any:
        """Runs the user's function, as it is to be traced."""
        function, options = self.pre_compilation(), self._options
        if not options.autograph:
            function = converted(function)  # the caller may be under autograph
        args, kwargs = tree.unflatten(leaves)
        passes = quantum.default_passes(passes_named(options.circuit_passes or ()))
        forced = setting(FORCED, options.method or FORCED.get())
        with passes, forced, setting(AS_IN_PYTHON, options.returns_numpy):
            return function(*args, **kwargs)

    def _signature(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Signature:
        """For values, or for their types."""
        leaves, tree = handles.opened(*self._flatten(tuple(args), dict(kwargs)))
        readable = arguments.readable(self.original_function, tree, leaves)
        return self._signature_of(tree, readable, flags_of(leaves))

    def _signature_of(self, tree: PyTreeDef, leaves: list[Any], flags: Any) -> Signature:
        return (pennylane.with_flags(tree, flags), jax_flags(), *map(arguments.aval_of, leaves))

    def _capture(self, signature: Signature, values: Sequence[Any] = (), **how: Any) -> Executable:
        """With the `values` of a call, the program may come to be for those of its integers."""
        tree, _, *avals = signature
        roots = self.original_function, *values_in(tree)
        before, watch = Snapshot(*roots, is_deep=True), Watch(self.__name__, *roots)

        def function(*leaves: Any) -> Any:
            trainable.mark(leaves, trainable.Status.PLAIN)
            as_arguments(leaves)
            results = self._apply(tree, *leaves)
            warn_of_draws(self.__name__, before)
            return pennylane.keeping_flags(results, pennylane.has_tensors(tree))

        special = with_known_arguments(function, [*map(pennylane.as_integers, values)])
        executable = Executable(special, avals, self.__name__, self._options, before.restore, **how)
        executable.watch = watch.start(executable.callbacks)
        return executable

    @contextlib.contextmanager
    def _alone(self, signature: Signature) -> Iterator[None]:
        """Lets one thread at a time compile a signature. A forked child has locks of its own."""
        key = os.getpid(), signature
        try:
            with self._locks.setdefault(key, threading.RLock()):
                yield
        finally:
            self._locks.pop(key, None)

    def _general(self, signature: Signature) -> Signature | None:
        """The signature that serves all sizes of the abstracted axes."""
        avals = generalised(self._options.abstracted_axes, signature[0], signature[2:])
        return avals and (*signature[:2], *avals)  # type: ignore[return-value]

    def _executable(
        self, signature: Signature, values: Sequence[Any] = (), is_open: bool = False
    ) -> Executable:
        """If it `is_open`, it may be one for all sizes of the abstracted axes."""
        general = self._general(signature) if is_open else None
        with self._alone(general or signature):
            executable = self._executables.get(general or ()) or self._executables.get(signature)
            if executable is None:
                self._warn_of_recompiling(signature)
                with compiling(self.__name__):
                    executable = self._compile(signature, values, general and general[2:])
                if not (executable.known_arguments or executable.closure):
                    self._remember(signature, executable)
        return executable

    def _compile(self, signature: Signature, values: Sequence[Any], general: Any) -> Executable:
        executable = self._capture(signature, values, general=general)
        try:
            executable.compile()
        except UnknownSizesError:
            if not executable.sized_by:
                raise
            start = Specialisation(known_arguments=executable.sized_by - {AXES})
            executable = self._capture(signature, values, start=start)
            executable.compile()
        return executable

    def _remember(self, signature: Signature, executable: Executable) -> None:
        if AXES in executable.sized_by:
            signature = self._general(signature) or signature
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
        return name if found is self else (type(self), (self.original_function, self._options))

    def __repr__(self) -> str:
        return f"<qjit function {self.__name__}>"


def _receiver(signature: Signature) -> Any:
    """The instance of which a compiled method is called, if it is compared by identity."""
    for first in signature[0].children()[0].children()[:1]:
        _, data = first.node_data() or (None, None)
        if isinstance(data, Identity):
            return data.value
    return None
