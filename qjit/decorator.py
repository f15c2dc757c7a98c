"""The `qjit` decorator."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

import pennylane as qml

from qjit.calling import arguments
from qjit.compiled import QJIT
from qjit.options import CompileOptions, checked
from qjit.qnode import CompiledQNode
from qjit_frontend.tracing.state import is_capturing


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
    interface: str = "jax",
    method: str | None = None,
) -> Any:
    """Compiles a function of PennyLane and JAX to machine code, once for each signature.

    If every parameter is annotated with a type (`float`, `jnp.int32`, a `jax.ShapeDtypeStruct`), it
    is compiled at once; otherwise at its first call. Results are JAX's arrays, or PennyLane's
    if the call is given any of those. A compiled QNode is a QNode too.

    Args:
        autograph: compile Python's `if`, `for` and `while` where they depend on traced values.
        autograph_include: library modules that autograph converts too.
        static_argnums, static_argnames: arguments that stay Python values. Each value is compiled
            for. Strings, ranges, classes, functions and graphs are always static.
        interface: with "numpy", results are those of the plain function: NumPy's arrays, a dict
            for `counts`, and no shot that postselection has discarded.
        method: how every circuit is simulated: "state_vector", "density_matrix", "trajectories",
            "light_cones", "stabiliser" or "mps". By default, the cheapest that is exact.
        seed: makes every call draw the same shots and measurement outcomes.
        disable_assertions: leaves `debug_assert` out.
        keep_intermediate: writes each stage's IR into a new folder named after the function.
        use_nameloc: prints the source location of each op in the IR.
        verbose: reports each stage's time and size, to `logfile` or standard error, and leaves
            the compiler's frames in tracebacks.
        pipelines: pairs of a stage and the xDSL passes to run at its end.
        circuit_transform_pipeline: passes of `qjit.passes`, by name, to run on every QNode.
        abstracted_axes: the axes of the arguments whose sizes one program leaves open, such as
            `{0: "batch"}` for every argument, or a tuple with an entry for each.
        async_qnodes: allows independent QNodes to overlap. They run in order all the same, since
            the simulator and batches already use the threads.
        capture, target, skip_preprocess: accepted for Catalyst's programs, which run the same
            whatever their values.
        pass_plugins, dialect_plugins: refused; use `pipelines`.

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
    options = checked(CompileOptions(**{name: x for name, x in locals().items() if name != "fn"}))

    def decorate(function: Callable[..., Any]) -> QJIT:
        compiled = (CompiledQNode if isinstance(function, qml.QNode) else QJIT)(function, options)
        types = arguments.annotated_types(function)
        if types and not is_capturing():
            # `x: float` may be loose documentation, and the function may use names that are not
            # defined yet. If there is a real fault, the first call will raise it.
            is_deliberate = any(aval.shape for aval in types)
            with contextlib.suppress(NameError if is_deliberate else Exception):
                compiled._compile_from_annotations()
        return compiled

    return decorate if fn is None else decorate(fn)
