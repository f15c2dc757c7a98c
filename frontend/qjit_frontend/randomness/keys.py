"""The primitives that make keys, and draw bits from them.

The default generator has rules of its own, which keep a key in one register. Any other, a user's
included, is translated from the functions that define it.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import generator_of
from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, mapped
from qjit_frontend.lowering.conversion import bitcast, cast
from qjit_frontend.lowering.elementwise import by_formula
from qjit_frontend.lowering.engine import Equation, Scope, is_key, rule, stored_dtype
from qjit_frontend.randomness.generators import Words, joined, low_high, position, shared, threefry
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I32, element_type


def _is_default(aval: Any) -> bool:
    return generator_of(aval) is threefry_prng_impl


def words_of(key: Scalar) -> Words:
    """The `key_data` of a stored key."""
    if key.type == I32:
        return [key]
    if key.type != element_type(np.complex128):
        return low_high(key)
    return [word for half in (key.real, key.imag) for word in low_high(bitcast(half, np.uint64))]


@rule("random_wrap")
def _wrap(scope: Scope, equation: Equation, data: SSAValue) -> SSAValue:
    b, aval = scope.b, equation.outvars[0].aval
    dtype = stored_dtype(aval)

    def key(*at: Index) -> SSAValue:
        words = [Scalar(b, arrays.element(b, data, [*at, k])) for k in range(dtype.itemsize // 4)]
        if len(words) < 4:
            return reduce(joined, words).value
        first, second = (bitcast(joined(*pair), np.float64) for pair in (words[:2], words[2:]))
        return first.complex(second, element_type(dtype)).value

    return arrays.from_indices(b, aval.shape, key)


@rule("random_unwrap")
def _unwrap(scope: Scope, equation: Equation, keys: SSAValue) -> SSAValue:
    b, shape = scope.b, equation.outvars[0].aval.shape
    if len(shape) == 1:
        return b.from_elements([word.value for word in words_of(Scalar(b, keys))], shape)

    def word(*at: Index) -> SSAValue:
        chosen, *others = words_of(Scalar(b, arrays.element(b, keys, at[:-1])))
        for number, other in enumerate(others, 1):
            chosen = Scalar(b, arrays.value_of(b, at[-1])).equals(number).select(other, chosen)
        return chosen.value

    return arrays.from_indices(b, shape, word)


@rule("eq", "ne")
def _compare(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    if not is_key(equation.invars[0].aval):
        return by_formula(scope, equation, *operands)

    def compare(x: Scalar, y: Scalar) -> Scalar:
        same = reduce(Scalar.__and__, map(Scalar.equals, words_of(x), words_of(y)))
        return same if equation.primitive.name == "eq" else ~same

    return mapped(scope.b, compare, *operands)


def for_each_key(function: Callable[..., Any], keys: Any) -> Callable[..., Any]:
    """A function of one key, mapped over the axes of an array of keys."""
    return reduce(lambda inner, _: jax.vmap(inner), keys.shape, function)


@shared
def _by_definition(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    name, params = equation.primitive.name, equation.params
    avals, result = [atom.aval for atom in equation.invars], equation.outvars[0].aval
    impl = generator_of(result if name == "random_seed" else avals[0])

    def one(first: Any, *data: Any) -> Any:
        if name == "random_seed":
            return jax.random.wrap_key_data(impl.seed(first), impl=impl)
        key = jax.random.key_data(first)
        if name == "random_bits" and len(equation.outvars) == 1:
            return impl.random_bits(key, params["bit_width"], params["shape"])
        if name == "random_bits":
            return _streams(impl, key, len(equation.outvars), params["bit_width"], params["shape"])
        made = impl.fold_in(key, *data) if data else impl.split(key, params["shape"])
        return jax.random.wrap_key_data(made, impl=impl)

    def folded(keys: Any, data: Any) -> Any:
        """XLA's generator draws for a whole batch at once, so only what varies is mapped."""
        function, kept = one, [keys, data]
        for axis in reversed(range(result.ndim)):
            sizes = [x.shape[axis] if x.ndim else None for x in (keys, data)]
            axes = [0 if size == result.shape[axis] else None for size in sizes]
            function = jax.vmap(function, tuple(axes))
            for k in (k for k in (0, 1) if sizes[k] is not None and axes[k] is None):
                kept[k] = jnp.squeeze(kept[k], axis)
        return function(*kept)

    return scope.inline(folded if avals[1:] else for_each_key(one, avals[0]), avals, operands)


def _streams(impl: Any, key: Any, count: int, width: int, shape: Any) -> list[Any]:
    """Several arrays of bits from one key, as JAX 0.12 draws them."""
    raw = impl.raw_bits or (lambda key, shape: [impl.random_bits(key, 32, shape)])
    needed = count * (2 if width == 64 else 1)
    keys = [key] if needed <= impl.num_streams else impl.split(key, (needed // impl.num_streams,))
    found = [word for each in keys for word in raw(each, shape)]
    spare = len(found) // needed
    words = [reduce(jnp.bitwise_xor, found[k * spare : (k + 1) * spare]) for k in range(needed)]
    if width < 64:
        return [word.astype(f"u{width // 8}") for word in words]
    return [
        high.astype("u8") << 32 | low for high, low in zip(words[::2], words[1::2], strict=True)
    ]


@rule("random_seed")
def _seed(scope: Scope, equation: Equation, seeds: SSAValue) -> SSAValue | Values:
    if not _is_default(equation.outvars[0].aval):
        return _by_definition(scope, equation, seeds)
    dtype = equation.invars[0].aval.dtype

    def key(seed: Scalar) -> Scalar:
        if dtype.itemsize == 8:
            return joined(*reversed(low_high(seed)))
        low = cast(seed, dtype, np.uint32)
        return joined(low.like(0), low)

    return mapped(scope.b, key, seeds)


@shared
def _fold_in(scope: Scope, equation: Equation, keys: SSAValue, data: SSAValue) -> SSAValue:
    dtype = equation.invars[1].aval.dtype

    def fold_in(key: Scalar, x: Scalar) -> Scalar:
        word = cast(x, dtype, np.uint32)
        return joined(*threefry(low_high(key), (word.like(0), word)))

    return mapped(scope.b, fold_in, keys, data)


@shared
def _draw(scope: Scope, equation: Equation, keys: SSAValue) -> SSAValue:
    """New keys or bits: each element is the hash of its position."""
    b, rank, params = scope.b, equation.invars[0].aval.ndim, equation.params
    width = params.get("bit_width")

    def draw(*at: Index) -> SSAValue:
        key = Scalar(b, arrays.element(b, keys, at[:rank]))
        low, high = low_high(position(b, at[rank:], params["shape"]))
        x, y = threefry(low_high(key), (high, low))
        if width is None:
            return joined(x, y).value
        return (joined(y, x) if width == 64 else cast(x ^ y, np.uint32, f"u{width // 8}")).value

    return arrays.from_indices(b, equation.outvars[0].aval.shape, draw)


@rule("random_fold_in", "random_split", "random_bits")
def _use_key(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    lower = _by_definition
    if _is_default(equation.invars[0].aval) and len(equation.outvars) == 1:
        if equation.primitive.name == "random_fold_in":
            lower = _fold_in
        elif jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
            lower = _draw
    return lower(scope, equation, *operands)
