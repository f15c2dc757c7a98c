"""Each call's random numbers: the generator xoshiro256++, seeded through SplitMix64."""

import math

from qjit_runtime.core.context import Context
from qjit_runtime.kernel import export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_LEAST_MEAN_FOR_REJECTION = 10
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@inline
def seed_generator(ctx: Context, seed: int) -> None:
    for word in k.unroll(4):
        seed += _GOLDEN_RATIO
        mixed = (seed ^ k.shift_right(seed, 30)) * 0xBF58476D1CE4E5B9
        mixed = (mixed ^ k.shift_right(mixed, 27)) * 0x94D049BB133111EB
        ctx.random[word] = mixed ^ k.shift_right(mixed, 31)


@inline
def random_bits(ctx: Context) -> int:
    a, b, c, d = [ctx.random[word] for word in range(4)]
    for word, value in enumerate(
        [a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17), k.rotate_left(d ^ b, 45)]
    ):
        ctx.random[word] = value
    return k.rotate_left(a + d, 23) + a


@export
def qjit_random_seed(ctx: Context, seed: int) -> None:
    for word in range(0 if ctx.is_keyed else 4):
        ctx.set_aside[word] = ctx.random[word]
    ctx.is_keyed = True
    seed_generator(ctx, seed)


@export
def qjit_random_resume(ctx: Context) -> None:
    """Goes on with the call's own generator."""
    for word in range(4 if ctx.is_keyed else 0):
        ctx.random[word] = ctx.set_aside[word]
    ctx.is_keyed = False


@export
def qjit_random_uniform(ctx: Context) -> float:
    """In [0, 1)."""
    return k.shift_right(random_bits(ctx), 11) * 2.0**-53


@inline
def _log1p(x: float) -> float:
    """log(1 + x), with the rounding error of the sum put back."""
    total = 1.0 + x
    return k.log(total) + (x - (total - 1.0)) / total


@kernel
def _by_waiting_times(ctx: Context, trials: int, chance: float) -> int:
    """Counts the successes, whose distances apart are geometric."""
    log_miss, successes, used = _log1p(-chance), 0, 0.0
    while True:
        used += k.floor(k.log(1.0 - qjit_random_uniform(ctx)) / log_miss) + 1.0
        if not used <= trials:
            return successes
        successes += 1


def _exact_stirling_error(n: int) -> float:
    return math.lgamma(n + 1) - ((n + 0.5) * math.log(n + 1) - (n + 1) + _HALF_LOG_TWO_PI)


@kernel
def _stirling_error(n: float) -> float:
    """What Stirling's formula lacks of log(n!)."""
    if n < 16:
        return k.table(map(_exact_stirling_error, range(16)))[int(n)]
    square = (n + 1) * (n + 1)
    return (1 / 12 - (1 / 360 - 1 / 1260 / square) / square) / (n + 1)


@kernel
def _by_rejection(ctx: Context, trials: int, chance: float) -> int:
    """Transformed rejection with a squeeze, Hörmann's algorithm BTRS."""
    n, odds = float(trials), chance / (1 - chance)
    deviation = k.sqrt(n * chance * (1 - chance))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * chance
    mode = k.floor((n + 1) * chance)
    while True:
        u, v = qjit_random_uniform(ctx) - 0.5, qjit_random_uniform(ctx)
        margin = 0.5 - abs(u)
        draw = k.floor((2 * a / margin + b) * u + n * chance + 0.5)
        if not 0 <= draw <= n:
            continue
        if margin >= 0.07 and v <= 0.92 - 4.2 / b:
            return int(draw)
        height = v * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b)
        log_ratio = (  # of the chances of the draw and of the mode
            (mode + 0.5) * k.log((mode + 1) / (odds * (n - mode + 1)))
            + (n + 1) * _log1p((draw - mode) / (n - draw + 1))
            + (draw + 0.5) * k.log(odds * (n - draw + 1) / (draw + 1))
            + (_stirling_error(mode) + _stirling_error(n - mode))
            - (_stirling_error(draw) + _stirling_error(n - draw))
        )
        if k.log(height) <= log_ratio:
            return int(draw)


@export
def qjit_random_binomial(ctx: Context, trials: int, chance: float) -> int:
    """The number of successes, in constant expected time. A NaN chance gives none."""
    rarer = min(chance, 1.0 - chance)
    if trials <= 0 or not rarer > 0:
        count = 0
    elif trials == 1:
        count = int(qjit_random_uniform(ctx) < rarer)
    elif trials * rarer < _LEAST_MEAN_FOR_REJECTION:
        count = _by_waiting_times(ctx, trials, rarer)
    else:
        count = _by_rejection(ctx, trials, rarer)
    return trials - count if chance > 0.5 else count
