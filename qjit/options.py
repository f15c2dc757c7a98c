"""The options of `qjit`, checked once and never changed."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TextIO

from xdsl.context import Context
from xdsl.passes import ModulePass

from qjit_frontend.quantum.primitives import Method
from qjit_frontend.tracing.source import refusal
from qjit_passes.pipeline import PASSES, Pass

MLIR_STAGES = ("capture", *PASSES)

_TARGETS = ("binary", "llvmir", "mlir", "jaxpr")
_KEEP_LEVELS = (None, 0, "none", 1, "pipeline", 2, "changed", 3, "pass")
_NO_PLUGINS = "plugins are C++ libraries for MLIR; write the pass with xDSL and use `pipelines`"
_REFUSED = {
    "pass_plugins": _NO_PLUGINS,
    "dialect_plugins": _NO_PLUGINS,
    "checkpoint_stage": "use debug.replace_ir to go on from a stage",
}


@dataclass
class CompileOptions:
    """The keyword arguments of `qjit` as one object, for `QJIT(fn, options)`.

    `link` and `lower_to_llvm` have no effect, like `target`. The copy that a compiled function
    keeps as its `compile_options` cannot be changed.

    >>> import qjit
    >>> power = qjit.QJIT(lambda x, n: x**n, qjit.CompileOptions(static_argnums=1))
    >>> print(power(2.0, 3), power.compile_options.static_argnums)
    8.0 (1,)
    """

    verbose: bool = False
    logfile: TextIO | None = None
    target: str = "binary"
    link: bool = True
    keep_intermediate: bool | int | str | None = False
    use_nameloc: bool = False
    pipelines: Any = None
    autograph: bool = False
    autograph_include: Iterable[str] = ()
    async_qnodes: bool = False
    static_argnums: int | Iterable[int] | None = None
    static_argnames: str | Iterable[str] | None = None
    abstracted_axes: Any = None
    lower_to_llvm: bool = True
    checkpoint_stage: str = ""
    disable_assertions: bool = False
    seed: int | None = None
    circuit_transform_pipeline: Mapping[str, Any] | None = None
    pass_plugins: Any = None
    dialect_plugins: Any = None
    capture: bool | str = "global"
    skip_preprocess: bool = False
    interface: str = "jax"
    method: str | None = None


class _InUse(CompileOptions):
    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise refusal(f"A compiled function keeps its {name}; compile it anew", AttributeError)
        super().__setattr__(name, value)


@dataclass(frozen=True)
class Options:
    autograph: bool = False
    autograph_include: tuple[str, ...] = ()
    keep_intermediate: bool = False
    locations: bool = False
    verbose: bool = False
    logfile: TextIO | None = None
    user_passes: Mapping[str, tuple[Pass, ...]] = field(default_factory=dict)
    static_argnums: tuple[int, ...] = ()
    static_argnames: tuple[str, ...] = ()
    abstracted_axes: Any = None
    assertions: bool = True
    seed: int | None = None
    circuit_passes: Mapping[str, Any] | None = None
    returns_numpy: bool = False
    method: Method | None = None
    given: CompileOptions = field(default_factory=_InUse)

    @property
    def for_translation(self) -> dict[str, Any]:
        return {"assertions": self.assertions, "has_user_passes": bool(self.user_passes)}


def _several(name: str, given: Any, kind: type) -> tuple[Any, ...]:
    """One value or many, as a tuple."""
    many = isinstance(given, Iterable) and not isinstance(given, str)
    values = () if given is None else tuple(given) if many else (given,)
    if not all(isinstance(value, kind) and not isinstance(value, bool) for value in values):
        what = "strings" if kind is str else "integers"
        raise refusal(f"{name} takes one or more {what}, not {given!r}", TypeError)
    return values


def _one_of(name: str, given: Any, allowed: tuple[Any, ...]) -> Any:
    if given not in allowed:
        raise refusal(f"{name} must be one of {allowed}, not {given!r}", ValueError)
    return given


def _seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32):
        raise refusal(f"seed must be an unsigned 32-bit integer, not {seed!r}", ValueError)
    return None if seed is None else int(seed)


def _as_pass(given: Any) -> Pass:
    if isinstance(given, type) and issubclass(given, ModulePass):
        given = given()
    if isinstance(given, ModulePass):

        def run(module: Any) -> None:
            given.apply(Context(), module)

        run.__name__ = getattr(given, "name", type(given).__name__)
        return run
    if not callable(given):
        raise refusal(f"pipelines takes xDSL passes or functions of a module, not {given!r}")
    return given


def _user_passes(pipelines: Any) -> dict[str, tuple[Pass, ...]]:
    found: dict[str, tuple[Pass, ...]] = {}
    for entry in pipelines.items() if isinstance(pipelines, Mapping) else pipelines or ():
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and entry[0] in MLIR_STAGES):
            stages = ", ".join(MLIR_STAGES)
            raise refusal(f"pipelines takes pairs of a stage and passes; the stages are {stages}")
        stage, passes = entry
        passes = passes if isinstance(passes, tuple | list) else [passes]
        found[stage] = (*found.get(stage, ()), *map(_as_pass, passes))
    return found


def checked(options: CompileOptions) -> Options:
    if not isinstance(options, CompileOptions):
        raise refusal(f"Expected CompileOptions, not a {type(options).__name__}", TypeError)
    kinds = {"autograph_include": str, "static_argnums": numbers.Integral, "static_argnames": str}
    given: dict[str, Any] = vars(options) | {
        x: _several(x, getattr(options, x), kinds[x]) for x in kinds
    }
    for name, reason in _REFUSED.items():
        if given[name]:
            raise refusal(f"The option {name} is not supported: {reason}")
    if given["autograph_include"] and not given["autograph"]:
        raise refusal("autograph_include needs autograph=True")
    _one_of("capture", given["capture"], (True, False, None, "global"))
    _one_of("target", given["target"], _TARGETS)
    keep = _one_of("keep_intermediate", given["keep_intermediate"], _KEEP_LEVELS)
    return Options(
        given=_InUse(**given),
        autograph=bool(given["autograph"]),
        autograph_include=given["autograph_include"],
        keep_intermediate=bool(keep) and keep != "none",
        locations=bool(given["use_nameloc"]),
        verbose=bool(given["verbose"]),
        logfile=given["logfile"],
        user_passes=_user_passes(given["pipelines"]),
        static_argnums=given["static_argnums"],
        static_argnames=given["static_argnames"],
        abstracted_axes=given["abstracted_axes"],
        assertions=not given["disable_assertions"],
        seed=_seed(given["seed"]),
        circuit_passes=given["circuit_transform_pipeline"],
        returns_numpy=_one_of("interface", given["interface"], ("jax", "numpy")) == "numpy",
        method=given["method"]
        and Method(_one_of("method", given["method"], tuple(x.value for x in Method))),
    )
