"""What we need of JAX beyond its public interface, and what we change in it."""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeVar

import jax
import jax.extend.core
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.interpreters.partial_eval import DynamicJaxprTracer
from jaxlib import xla_client

StagedTracer = DynamicJaxprTracer
"""A tracer that stands for a variable of a jaxpr, unlike those of `jax.vmap` and `jax.grad`."""


T = TypeVar("T")
_CORE = importlib.import_module("jax._src.core")


def use_double_precision() -> None:
    """Results are float64 by default, and without this `jnp.array(0.1)` would have lost its digits
    before it reached us."""
    jax.config.update("jax_enable_x64", True)


def restore_jax_names() -> None:
    """PennyLane 0.45 uses names that `jax.core` has deprecated or lost."""

    def is_concrete(value: Any) -> bool:
        return not isinstance(value, jax.core.Tracer) or value.to_concrete_value() is not None

    def take_current_trace() -> Any:
        """JAX's own leaves no trace in place, but PennyLane makes arrays meanwhile."""
        return nullcontext(jax.extend.core.find_top_trace(()))

    vars(jax.core).setdefault("is_concrete", is_concrete)
    vars(jax.core).setdefault("take_current_trace", take_current_trace)
    for name in ("concrete_or_error", "TraceTag", "set_current_trace"):
        vars(jax.core).setdefault(name, getattr(jax.extend.core, name))


def replace_tracer_methods(
    methods: Mapping[str, Callable[..., Any]], applies: Callable[[], bool]
) -> None:
    """`2 * weights[k, i]` takes JAX twenty times as long to trace as the gate that it is for.

    While `applies()`, each of the methods stands in for a tracer's own, which it is given first.
    """

    def switched(plain: Callable[..., Any], fast: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: fast(plain, *operands) if applies() else plain(*operands)

    for name, method in methods.items():
        setattr(StagedTracer, name, switched(getattr(StagedTracer, name), method))


def watch_tracers(hooks: Mapping[str, Callable[..., None]], applies: Callable[[], bool]) -> None:
    """While `applies()`, each hook is told of a call of that method, and of the calling frame."""

    def watched(plain: Callable[..., Any], hook: Callable[..., None]) -> Callable[..., Any]:
        def method(tracer: Any, *arguments: Any) -> Any:
            if applies():
                hook(tracer, sys._getframe(1), *arguments)
            return plain(tracer, *arguments)

        return method

    for name, hook in hooks.items():
        setattr(StagedTracer, name, watched(getattr(StagedTracer, name), hook))


def watch_updates(hook: Callable[[Any], None]) -> None:
    """The hook is told of a tracer on the left of `+=` or its kin, which then goes on as ever."""

    def method(tracer: Any, _: Any) -> Any:
        hook(tracer)
        return NotImplemented

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        setattr(StagedTracer, f"__i{name}__", method)


def weakly_typed(tracer: Any, kind: type) -> Any:
    """The value converted to the type that JAX gives to Python's `int` or `float`."""
    convert = importlib.import_module("jax._src.lax.lax")._convert_element_type
    return convert(tracer, np.dtype(kind), weak_type=True)


@cache
def effect() -> Any:
    """An effect that JAX allows in control flow. Without one it drops an unused equation."""
    (found,) = jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects
    return found


def new_effect(name: str) -> Any:
    """Another such effect, which can be told from the rest.

    JAX admits an effect to control flow by its class, and offers no public way to add one. A
    subclass of one that it admits inherits the permission.
    """
    return type(f"{name}Effect", (type(effect()),), {"__repr__": lambda _: name})()


@cache
def ordered_effect() -> Any:
    """One by which JAX runs programs in the order of their calls."""
    (found,) = jax.make_jaxpr(lambda: jax.debug.callback(lambda: None, ordered=True))().effects
    return found


def held_weakly(kind: type[T]) -> type[T]:
    """JAX remembers the parameters of each equation. Those of this class must not live on there."""
    importlib.import_module("jax._src.util").weakref_cache_key_types.add(kind)
    return kind


def even_on_constants() -> Any:
    """Within `jax.ensure_compile_time_eval`, an effect without traced operands would happen now."""
    return importlib.import_module("jax._src.config").eager_constant_folding(False)


def is_eager() -> bool:
    """Whether JAX is transforming nothing, so that a primitive would run at once."""
    return jax.extend.core.find_top_trace(()) is _CORE.eval_trace


class Flags(NamedTuple):
    """Those of JAX's settings that change a program."""

    debug_nans: bool
    debug_infs: bool
    threefry_partitionable: bool
    default_prng_impl: str
    random_seed_offset: int
    numpy_rank_promotion: str
    numpy_dtype_promotion: str


_FLAGS = [getattr(importlib.import_module("jax._src.config"), name) for name in Flags._fields]
_value = operator.attrgetter("value")


def flags() -> tuple[Any, ...]:
    """The fields of `Flags`, as this thread sees them now."""
    return tuple(map(_value, _FLAGS))


@contextmanager
def lenient_promotion() -> Iterator[None]:
    """For our own code, of which the user's stricter settings say nothing."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def varying_alike(values: Sequence[Any]) -> Sequence[Any]:
    """Under `shard_map` a type says over which axes a value varies. The transpose of making them
    agree is the sum of a gradient over the devices."""
    axes = [jax.typeof(x).manual_axis_type.varying if isinstance(x, Tracer) else () for x in values]
    union = frozenset().union(*axes)
    return [
        jax.lax.pcast(x, tuple(missing), to="varying") if (missing := union.difference(own)) else x
        for x, own in zip(values, axes, strict=True)
    ]


def varying_as(aval: Any, operands: Sequence[Any]) -> Any:
    for model in operands[:1]:
        if model.manual_axis_type.varying:
            sharding = jax.NamedSharding(model.sharding.mesh, jax.P())
            return aval.update(manual_axis_type=model.manual_axis_type, sharding=sharding)
    return aval


def variable_of(tracer: Any) -> Any:
    """The jaxpr variable that a tracer stands for, which outlives its trace."""
    return getattr(tracer, "val", tracer)


def operands_of(tracer: Any) -> Sequence[Any]:
    """What a tracer of a running trace is computed from; nothing if it is an argument."""
    if not isinstance(tracer, StagedTracer):
        return ()
    if tracer.parent is not None:
        return tracer.parent.in_tracers
    outer = tracer._trace.get_const(tracer)
    return () if outer is None else [outer]


def constant_of(tracer: Any) -> Any:
    """The constant that a tracer of a running trace stands for, or else the tracer."""
    is_leaf = isinstance(tracer, StagedTracer) and tracer.parent is None
    return known if is_leaf and (known := tracer._trace.get_const(tracer)) is not None else tracer


def trace_of(tracer: Any) -> Any:
    return tracer._trace


def is_being_traced(tracer: Any) -> bool:
    """Whether its trace is the present one, or one around that."""
    trace = jax.extend.core.find_top_trace(())
    while trace is not None and trace is not tracer._trace:
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


def maker_of(tracer: Any) -> Any:
    """The equation that made a tracer of a running trace, or None."""
    return tracer.parent if isinstance(tracer, StagedTracer) else None


def unbatched(tracer: Any) -> Any:
    """The whole batch behind a tracer of `jax.vmap`, and None for any other."""
    return tracer.val if hasattr(tracer, "batch_dim") else None


def frames_of(traceback: Any) -> Iterator[tuple[Any, int]]:
    """The code and offset of each frame in an equation's traceback, innermost first."""
    return zip(*traceback.raw_frames(), strict=True)


def generator_of(aval: Any) -> Any:
    """The `PRNGImpl` of a type of keys."""
    return aval.dtype._impl


def scan_counts(params: dict[str, Any]) -> list[int]:
    """How many of a `scan`'s operands are constants, and how many are carried."""
    if "ft_in" in params:  # JAX 0.11 and later
        return [len(group) for group in params["ft_in"].unpack()][:2]
    return [params["num_consts"], params["num_carry"]]


def special_function(name: str) -> Callable[..., Any]:
    """How JAX defines the primitive `erf_inv` or `igamma_grad_a` by others."""
    return getattr(importlib.import_module("jax._src.lax.special"), f"{name}_impl")


@functools.cache
def _placement() -> tuple[Any, list[Any]]:
    device = jax.local_devices(backend="cpu")[0]
    new = getattr(jax.sharding, "make_single_device_sharding", None)
    return (new or jax.sharding.SingleDeviceSharding)(device), [device]


def _directly(aval: ShapedArray) -> Callable[[np.ndarray], Any]:
    put, (sharding, devices) = xla_client.batched_device_put, _placement()

    def make(array: np.ndarray) -> Any:
        try:
            return put(aval, sharding, [array], devices, False, enable_x64=True)
        except jax.errors.JaxRuntimeError:  # `jax_transfer_guard`, though nothing is transferred
            with jax.transfer_guard("allow"):
                return put(aval, sharding, [array], devices, False, enable_x64=True)

    return make


@functools.cache
def _has_direct_way() -> bool:
    try:
        return float(_directly(ShapedArray((), np.dtype(float)))(np.array(0.1))) == 0.1
    except (AttributeError, TypeError):
        return False


def _publicly(array: np.ndarray) -> Any:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(array)


def array_maker(aval: ShapedArray) -> Callable[[np.ndarray], Any]:
    """A function from a NumPy array, which it takes over, to one of JAX's.

    This is most of the cost of a small call. `jax.device_put` takes 25 times as long as the routine
    of jaxlib that it ends in, so that one is called directly, for as long as it has this form.
    """
    return _directly(aval) if _has_direct_way() else _publicly
