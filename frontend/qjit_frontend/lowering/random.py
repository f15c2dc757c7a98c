"""`jax.random`, bit for bit: the Threefry-2x32 generator of Salmon et al. (2011).

A key is one 64-bit element with its first word in the low half.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax.extend.random import threefry_prng_impl
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, mapped
from qjit_frontend.lowering.conversion import cast, from_index
from qjit_frontend.lowering.engine import Equation, Rule, Scope, rule
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.scalar import Scalar

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
Words = tuple[Scalar, Scalar]


def _threefry(key: Words, counter: Words) -> Words:
    schedule = (*key, key[0] ^ key[1] ^ _PARITY)
    x, y = counter[0] + key[0], counter[1] + key[1]
    for group in range(1, 6):
        for amount in _ROTATIONS[1 - group % 2]:
            x += y
            y = x ^ (y.op("arith.shli", amount) | y.op("arith.shrui", 32 - amount))
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return x, y


def _low_high(x: Scalar) -> Words:
    return cast(x, np.uint64, np.uint32), cast(x.op("arith.shrui", 32), np.uint64, np.uint32)


def _joined(low: Scalar, high: Scalar) -> Scalar:
    return cast(low, np.uint32, np.uint64) | cast(high, np.uint32, np.uint64).op("arith.shli", 32)


def _hash(key: Scalar, counter: Scalar) -> Words:
    low, high = _low_high(counter)
    return _threefry(_low_high(key), (high, low))


def _counter(b: Builder, indices: Sequence[Index], shape: Sequence[int]) -> Scalar:
    """The number of an element in row-major order."""
    steps = [arrays.times(i, math.prod(shape[axis + 1 :])) for axis, i in enumerate(indices)]
    return from_index(b, reduce(arrays.plus, steps or [0]), np.uint64)


def shared(lower: Rule) -> Rule:
    """Makes a rule's code a function, one for each type: the hash is over a hundred ops."""

    def call(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
        def body(inner: Scope, *values: SSAValue) -> Values:
            results = lower(inner, equation, *values)
            return [results] if isinstance(results, SSAValue) else results

        name = equation.primitive.name
        avals = [atom.aval for atom in (*equation.invars, *equation.outvars)]
        key = (name, *avals, *equation.params.items())
        return scope.b.call(scope.define(name, types_of(operands), body, key, order=0), operands)

    return call


@rule("random_seed")
def _seed(scope: Scope, equation: Equation, seeds: SSAValue) -> SSAValue:
    dtype = equation.invars[0].aval.dtype

    def key(seed: Scalar) -> Scalar:
        if dtype.itemsize == 8:
            return _joined(*reversed(_low_high(seed)))
        low = cast(seed, dtype, np.uint32)
        return _joined(low.like(0), low)

    return mapped(scope.b, key, seeds)


@rule("random_fold_in")
@shared
def _fold_in(scope: Scope, equation: Equation, keys: SSAValue, data: SSAValue) -> SSAValue:
    dtype = equation.invars[1].aval.dtype

    def fold_in(key: Scalar, x: Scalar) -> Scalar:
        word = cast(x, dtype, np.uint32)
        return _joined(*_threefry(_low_high(key), (word.like(0), word)))

    return mapped(scope.b, fold_in, keys, data)


def for_each_key(function: Callable[..., Any], keys: Any) -> Callable[..., Any]:
    """A function of one key, mapped over the axes of an array of keys."""
    return reduce(lambda inner, _: jax.vmap(inner), keys.shape, function)


def _draw(
    scope: Scope,
    equation: Equation,
    keys: SSAValue,
    finish: Callable[[Scalar, Scalar], Scalar],
    legacy: Callable[[Any], Any],
) -> SSAValue:
    """For each key an array of `finish(*hash)`, or `legacy(key)` for JAX's old stream."""
    b, aval = scope.b, equation.invars[0].aval
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        batched = for_each_key(legacy, aval)
        return scope.inline(lambda k: batched(jax.random.key_data(k)), [aval], [keys])[0]

    def draw(*at: Index) -> SSAValue:
        key = Scalar(b, arrays.element(b, keys, at[: aval.ndim]))
        return finish(*_hash(key, _counter(b, at[aval.ndim :], equation.params["shape"]))).value

    return arrays.from_indices(b, equation.outvars[0].aval.shape, draw)


@rule("random_split")
@shared
def _split(scope: Scope, equation: Equation, keys: SSAValue) -> SSAValue:
    def legacy(key: Any) -> Any:
        return jax.random.wrap_key_data(threefry_prng_impl.split(key, equation.params["shape"]))

    return _draw(scope, equation, keys, _joined, legacy)


def _streams(key: Any, count: int, width: int, shape: Sequence[int]) -> list[Any]:
    """Several arrays of bits from one key, as JAX 0.12 draws them for `mode="highest"`."""
    impl, data = threefry_prng_impl, jax.random.key_data(key)
    hashes = count if width == 64 else count // 2  # each gives two words
    keys = [data] if hashes == 1 else impl.split(data, (hashes,))
    pairs = [impl.raw_bits(each, shape) for each in keys]  # type: ignore[attr-defined]
    if width == 64:
        return [high.astype(np.uint64) << 32 | low for high, low in pairs]
    return [word.astype(f"u{width // 8}") for pair in pairs for word in pair]


@rule("random_bits")
@shared
def _bits(scope: Scope, equation: Equation, keys: SSAValue) -> SSAValue | Values:
    width, shape = equation.params["bit_width"], equation.params["shape"]
    if len(equation.outvars) > 1:
        draw = partial(_streams, count=len(equation.outvars), width=width, shape=shape)
        aval = equation.invars[0].aval
        return scope.inline(for_each_key(draw, aval), [aval], [keys])

    def finish(x: Scalar, y: Scalar) -> Scalar:
        return _joined(y, x) if width == 64 else cast(x ^ y, np.uint32, f"u{width // 8}")

    return _draw(
        scope, equation, keys, finish, lambda key: threefry_prng_impl.random_bits(key, width, shape)
    )


@rule("iota_2x32_shape")
def _counters(scope: Scope, equation: Equation) -> Values:
    """The high and the low word of each element's position."""
    shape = equation.params["shape"]

    def words() -> list[Any]:
        positions = jax.lax.iota(np.uint64, math.prod(shape)).reshape(shape)
        return [(positions >> 32).astype(np.uint32), positions.astype(np.uint32)]

    return scope.inline(words, [], [])


@rule("threefry2x32")
@shared
def _threefry2x32(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    both = mapped(scope.b, lambda k, m, x, y: _joined(*_threefry((k, m), (x, y))), *operands)
    return [mapped(scope.b, partial(_word, k), both) for k in (0, 1)]


def _word(number: int, x: Scalar) -> Scalar:
    return _low_high(x)[number]
