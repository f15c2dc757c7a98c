"""One function, compiled for one signature."""

import operator
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from qjit.calling.results import wrapper
from qjit.calling.staleness import Watch
from qjit.compilation import cache, reports, stages, workspace
from qjit.compilation.guards import compiling
from qjit.compilation.stages import Recorder, Stage
from qjit.options import Options
from qjit_frontend.capture import capture, translate
from qjit_frontend.compat.jax import Flags, flags, held_weakly, is_eager
from qjit_frontend.lowering.engine import spec_of, stored_dtype, to_stored
from qjit_frontend.quantum.operators.seeding import seeded
from qjit_frontend.tracing.attempts import trace_program
from qjit_frontend.tracing.functions import Function, Traced
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import with_other_methods
from qjit_passes.dialects.quantum import is_distributed
from qjit_passes.pipeline import Lowered
from qjit_runtime.program import Program


@held_weakly
class Executable:
    """Captures a function of flat arguments. It can be called once it has been given its code,
    by `compile` or, with `lower` run elsewhere, by `finish`."""

    def __init__(
        self,
        function: Callable[..., Any],
        avals: Sequence[Any],
        name: str,
        options: Options,
        undo: Callable[[], None] = lambda: None,
        **how: Any,
    ) -> None:
        """`how` goes to `capture`."""
        self.name, self.options = name, options
        self._listeners = reports.listeners(options)
        self.recorder = Recorder(options, options.keep_intermediate, bool(self._listeners))
        started = time.perf_counter()
        with seeded(options.seed):
            passes = partial(stages.run_user_passes, options, "capture")
            captured = capture(
                function, avals, name, passes, undo, **how, **options.for_translation
            )
        reports.tell(options, name, captured.notes)
        if options.keep_intermediate:
            self.recorder.folder = workspace.create(name)
        self.recorder("capture", captured.module, time.perf_counter() - started)
        self.function, self.out_tree = captured.function, captured.out_tree
        self.callbacks, self.known_arguments = (
            list(captured.callbacks),
            captured.needed.known_arguments,
        )
        # It holds on to the function's static arguments, so it is kept only where it may be used.
        self._trace = (
            partial(trace_program, function, avals, name)
            if captured.has_limited_derivatives
            else None
        )
        self._needed = captured.needed
        self.sized_by, self.trusted = captured.sized_by, captured.trusted
        specs = enumerate(map(spec_of, self.function.in_avals))
        self._open = {k: spec for k, spec in specs if None in spec.shape}
        self._stream, self.closure = captured.stream, captured.closure
        self.watch: Watch | None = None
        self._module: ModuleOp | None = captured.module
        # A user's pass is no part of the key, and stages to keep or to time must really be run.
        cacheable = not (options.user_passes or options.keep_intermediate or self._listeners)
        self._key = cache.key_of(captured.module) if cacheable else None
        self._wrappers = [wrapper(aval, options.returns_numpy) for aval in self.function.out_avals]
        self.is_loaded = False
        self.derived: dict[Any, Executable] = {}
        """The programs that JAX's transformations have made of this one."""
        self._converts = any(stored_dtype(aval) != aval.dtype for aval in self.function.in_avals)
        self._flags = Flags(*flags())
        self._has_effects = bool(self.function.jaxpr.effects or self.callbacks)
        self.communicates = "mpi4py.MPI" in sys.modules and any(
            op.name.startswith("mpi.") or is_distributed(op) for op in captured.module.walk()
        )

    def __repr__(self) -> str:
        return self.name

    @property
    def workspace(self) -> Path | None:
        return self.recorder.folder

    def function_to_transform(self) -> Function:
        """A derivative may need another method of simulation than the value has."""
        again = self._trace and not self.closure and with_other_methods(self._needed, self._trace)
        return again.function if isinstance(again, Traced) else self.function

    def compile(self) -> None:
        """Does nothing if the code is there."""
        if not self.is_loaded and not self.load_cached():
            self.finish(*self.lower())

    def load_cached(self) -> bool:
        lowered = self._key and cache.read(self._key)
        if lowered:
            self._start(lowered)
        return bool(lowered)

    def lower(self) -> tuple[Lowered, list[Stage]]:
        return stages.lower(self.take_module(), "capture", self.recorder), self.recorder.stages

    def finish(self, lowered: Lowered, recorded: list[Stage]) -> None:
        self.recorder.stages = recorded
        if self._key:
            cache.write(self._key, lowered)
        self._start(lowered)

    def _start(self, lowered: Lowered) -> None:
        self._module = None
        self.load(lowered)
        self.is_loaded = True
        for listener in self._listeners:
            listener(self.name, self.recorder.stages)
        self._listeners = []

    def load(self, lowered: Lowered) -> None:
        results = [spec_of(aval) for aval in self.function.out_avals]
        self.program = Program(*lowered, results, self.callbacks, self.options.seed, self._stream)

    def must_be_staged(self) -> bool:
        """Run now, within `lax.scan` or `jax.jit`, it would leave the same shots for every step."""
        return self._has_effects and not is_eager()

    def run(self, leaves: Sequence[Any]) -> list[Any]:
        """The flat results for readable leaves of the right types."""
        return list(map(operator.call, self._wrappers, self.run_stored(leaves)))

    def run_stored(self, leaves: Sequence[Any]) -> list[np.ndarray]:
        """As `run`, with the results in the arrays that the program has written."""
        if self.watch is not None:
            self.watch.check()
        if self.communicates:
            jax.effects_barrier()  # a call under `jax.jit` may not have sent its messages yet
        if self._converts:
            leaves = list(map(to_stored, leaves, self.function.in_avals))
        if self._open:  # the arrays must outlive the records that point to them
            arrays = {k: np.require(leaves[k], requirements=["C", "A"]) for k in self._open}
            leaves = [
                self._open[k].record_of(arrays[k]) if k in arrays else x
                for k, x in enumerate(leaves)
            ]
        if self.callbacks:
            with seeded(self.options.seed):
                results = self.program(*leaves)
        else:
            results = self.program(*leaves)
        if self._flags.debug_nans or self._flags.debug_infs:
            self._check_finite(results)
        return results

    def _check_finite(self, results: Sequence[np.ndarray]) -> None:
        for word, is_bad in (("nan", np.isnan), ("inf", np.isinf)):
            if getattr(self._flags, f"debug_{word}s") and any(is_bad(x).any() for x in results):
                raise refusal(f"A result of '{self.name}' has the value {word}", FloatingPointError)

    def take_module(self) -> ModuleOp:
        """That of the `capture` stage, for the caller to change."""
        module, self._module = self._module or self.new_module(), None
        return module

    def new_module(self) -> ModuleOp:
        """The `capture` stage once more, without running the user's function again."""
        module = translate(self.function, **self.options.for_translation).functions.module
        stages.run_user_passes(self.options, "capture", module)
        return module

    def text_of(self, stage: str) -> str:
        """A stage's IR. Unless it was kept it is made now, as printing is slower than compiling."""
        if not any(kept.name == stage and kept.text for kept in self.recorder.stages):
            with compiling(self.name):
                recorder, module = Recorder(self.options, keeps_text=True), self.new_module()
                recorder("capture", module, self.recorder.stages[0].seconds)
                if stage != "capture":
                    stages.lower(module, "capture", recorder)
            self.recorder = recorder
        return next(kept.text or "" for kept in self.recorder.stages if kept.name == stage)
