"""The counter-based generators Threefry and Philox, of Salmon et al. (2011), on 32-bit words."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, mapped
from qjit_frontend.lowering.conversion import cast, from_index
from qjit_frontend.lowering.engine import Equation, Rule, Scope, rule
from qjit_passes.ir import generic
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.generic import Operand
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I32, shape_of
from qjit_passes.ops import Arith

Words = Sequence[Scalar]
Hash = Callable[[Words, Words], Words]
"""From a key and a counter to as many words as the counter has."""

# By the number of words: for each round, a constant for each pair of them.
_ROTATIONS = {
    2: ((13,), (15,), (26,), (6,), (17,), (29,), (16,), (24,)),
    4: ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)),
}
_PARITY = 0x1BD11BDA
_MULTIPLIERS = {2: (0xD256D193,), 4: (0xD2511F53, 0xCD9E8D57)}
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def low_high(x: Scalar) -> Words:
    return cast(x, np.uint64, np.uint32), cast(x.op(Arith.SHRUI, 32), np.uint64, np.uint32)


def joined(low: Scalar, high: Scalar) -> Scalar:
    return cast(low, np.uint32, np.uint64) | cast(high, np.uint32, np.uint64).op(Arith.SHLI, 32)


def threefry(key: Words, counter: Words) -> Words:
    size = len(counter)
    schedule = (*key, reduce(Scalar.__xor__, key) ^ _PARITY)
    x = [word + added for word, added in zip(counter, key, strict=True)]
    for group in range(1, 6):
        for step in range(4 * group - 4, 4 * group):
            for pair, amount in enumerate(_ROTATIONS[size][step % 8]):
                i, j = 2 * pair, (2 * (pair + step) + 1) % size
                x[i] += x[j]
                x[j] = x[i] ^ (x[j].op(Arith.SHLI, amount) | x[j].op(Arith.SHRUI, 32 - amount))
        x = [word + schedule[(group + i) % (size + 1)] for i, word in enumerate(x)]
        x[-1] += group
    return x


def philox(key: Words, counter: Words) -> Words:
    x = counter
    for _ in range(10):
        factors = zip(x[::2], _MULTIPLIERS[len(x)], strict=True)
        products = [low_high(cast(word, np.uint32, np.uint64) * m) for word, m in factors]
        mixed = zip(reversed(products), x[1::2], key, strict=True)
        x = [word for (low, high), odd, k in mixed for word in (high ^ odd ^ k, low)]
        key = [k + step for k, step in zip(key, _KEY_STEPS, strict=False)]
    return x


def position(b: Builder, indices: Sequence[Index], shape: Sequence[int]) -> Scalar:
    """The number of an element in row-major order."""
    steps = [arrays.times(i, math.prod(shape[axis + 1 :])) for axis, i in enumerate(indices)]
    return from_index(b, reduce(arrays.plus, steps or [0]), np.uint64)


def shared(lower: Rule) -> Rule:
    """Makes a rule's code a function, one for each type: a hash is over a hundred ops."""

    def call(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
        def body(inner: Scope, *values: SSAValue) -> Values:
            results = lower(inner, equation, *values)
            return [results] if isinstance(results, SSAValue) else results

        name = equation.primitive.name
        avals = [atom.aval for atom in (*equation.invars, *equation.outvars)]
        key = (name, *avals, *equation.params.items())
        return scope.b.call(scope.define(name, types_of(operands), body, key, order=0), operands)

    return call


def _hashed(b: Builder, function: Hash, key: Values, counter: Values) -> Values:
    """The hash of arrays of words, whose unit axes broadcast."""
    operands = [*key, *counter]
    shape = np.broadcast_shapes(*map(shape_of, operands))

    def words(*values: SSAValue) -> Values:
        scalars = [Scalar(b, value) for value in values[: len(operands)]]
        return [word.value for word in function(scalars[: len(key)], scalars[len(key) :])]

    if math.prod(shape) == 1:
        found = words(*(arrays.reshape(b, x, ()) for x in operands))
        return [arrays.reshape(b, word, shape) for word in found]
    whole = [arrays.broadcast(b, x, shape, range(len(shape_of(x)))) for x in operands]
    outputs: list[Operand] = [generic.whole(b.empty(shape, I32)) for _ in counter]
    return generic.generic(b, shape, list(map(generic.whole, whole)), outputs, words)


@rule("threefry2x32", "threefry4x32", "philox2x32", "philox4x32")
@shared
def _hash(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    function = threefry if equation.primitive.name.startswith("threefry") else philox
    size = len(equation.outvars)
    return _hashed(scope.b, function, operands[:-size], operands[-size:])


@rule("iota_2x32_shape")
def _positions(scope: Scope, equation: Equation) -> Values:
    """The high and the low word of each element's position."""
    b, shape = scope.b, equation.params["shape"]
    whole = arrays.from_indices(b, shape, lambda *at: position(b, at, shape).value)
    return [mapped(b, partial(_word, k), whole) for k in (1, 0)]


def _word(number: int, x: Scalar) -> Scalar:
    return low_high(x)[number]


def _halves(x: Any) -> list[Any]:
    return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]


def _paired(shape: Sequence[int]) -> tuple[int, list[int]]:
    """The axis along which neighbours share a hash, and the shape of those pairs."""
    even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
    axis = even[0] if even else int(np.argmax(shape))
    return axis, [(size + 1) // 2 if k == axis else size for k, size in enumerate(shape)]


@rule("rng_bit_generator")
@shared
def _stream(scope: Scope, equation: Equation, state: SSAValue) -> Values:
    """XLA's own generator. Its state is a key and a counter of 64 bits each."""
    given, result = (variable.aval for variable in equation.outvars)
    is_philox = equation.params["algorithm"] != lax.RandomAlgorithm.RNG_THREE_FRY
    words_each = 2 if result.dtype.itemsize == 8 else 1
    axis, pairs = _paired(result.shape or (1,))
    if is_philox:
        count = -(-result.size * words_each // 4)
    else:
        count = result.size if words_each == 2 else math.prod(pairs)

    def start(state: Any) -> list[Any]:
        key, first = state.view(np.uint64)[:2]
        low = first + lax.iota(np.uint64, count)
        high = _halves(key + (low < first)) if is_philox else []
        following = state.view(np.uint64).at[1].add(count).view(state.dtype)
        return [following, *_halves(key), *_halves(low), *high]

    def arrange(*words: Any) -> Any:
        if is_philox or words_each == 2:
            flat = jnp.stack(words, 1).ravel()[: result.size * words_each]
            found = flat.view(np.uint64) if words_each == 2 else flat
        else:
            both = jnp.stack([word.reshape(pairs) for word in words], axis + 1)
            found = both.reshape(*pairs[:axis], -1, *pairs[axis + 1 :])
            found = lax.slice_in_dim(found, 0, (result.shape or (1,))[axis], axis=axis)
        return found.reshape(result.shape).astype(result.dtype)

    following, *words = scope.inline(start, [given], [state])
    hashed = _hashed(scope.b, philox if is_philox else threefry, words[:2], words[2:])
    avals = [result.update(shape=(count,), dtype=np.dtype(np.uint32))] * len(hashed)
    return [following, *scope.inline(arrange, avals, hashed)]
