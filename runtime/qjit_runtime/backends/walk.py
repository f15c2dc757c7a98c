"""A depth-first walk over the outcomes of a circuit's measurements and channels.

The circuit runs once for each leaf. The forks on the way to it are remembered, so that a later run
follows them without looking at the state.
"""

from qjit_runtime.backends.arena import Growing
from qjit_runtime.backends.interface import KEEPS_WEIGHT
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import qjit_random_binomial, qjit_random_uniform
from qjit_runtime.kernel import NULL, Ptr, Real, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k

MOST_BRANCHES = 2**22
ANY = -1
NEGLIGIBLE = 1e-28
"""A probability that is rounding error in the amplitudes."""


class Fork(Struct):
    outcome: int
    chances: Ptr[float] = embedded(2)
    weights: Ptr[float] = embedded(2)
    rarity: float  # in an exact average, the logarithm of the chance of its postselections
    scale: float  # for a channel: what normalises the state after it
    snapshot: Ptr[Real]  # the state before it, until its second outcome has its turn
    zeros: int  # of that state


class Walk(Struct):
    """Until it is opened, it follows one random trajectory."""

    is_open: bool
    shots: int
    forks: Growing = embedded()
    count: int
    depth: int
    branches: int
    rarity: float  # that of the first branch, to which the weights of all are relative
    has_rarity: bool

    def open(self, shots: int) -> None:
        self.is_open, self.shots, self.branches = True, shots, 0

    def at(self, depth: int) -> Fork:
        return k.cast(Ptr[Fork], self.forks.memory)[depth]

    def is_new(self) -> bool:
        """Whether this run has gone beyond the forks that are remembered."""
        return self.depth == self.count

    def next_fork(self, ctx: Context) -> Fork:
        return self.forks.reserve(ctx, Fork, self.depth + 1)[self.depth]

    def take_fork(self, ctx: Context) -> Fork:
        fork = self.next_fork(ctx)
        self.depth += self.is_open
        return fork

    @inline
    def _share(self) -> tuple[float, float]:
        """The branch's weight and its rarity, which are kept apart so that neither underflows."""
        if self.depth == 0:
            return float(max(self.shots, 1)), 0.0
        fork = self.at(self.depth - 1)
        return fork.weights[fork.outcome], fork.rarity

    @inline
    def is_one_shot(self) -> bool:
        """Then no later fork needs to be remembered."""
        return not self.is_open or (self.shots > 0 and self.is_new() and self._share()[0] <= 1)

    @attributes("noinline")
    @kernel
    def weight(self: "Walk") -> float:
        weight, rarity = self._share()
        if weight > 0 and not self.has_rarity:
            self.rarity, self.has_rarity = rarity, True
        return weight * k.exp(rarity - self.rarity) if weight > 0 else weight

    @inline
    def _divide(self, ctx: Context, fork: Fork, postselect: int) -> None:
        """Shares the branch's weight between the outcomes."""
        weight, fork.rarity = self._share()
        chances, weights = fork.chances, fork.weights
        weights[0], weights[1] = weight * chances[0], weight * chances[1]
        if self.shots and chances[0] > 0 and chances[1] > 0:
            weights[1] = qjit_random_binomial(ctx, int(weight), chances[1])
            weights[0] = weight - weights[1]
        elif self.shots:
            weights[0], weights[1] = weight * (chances[0] > 0), weight * (chances[1] > 0)
        for outcome in (0, 1):
            if weights[outcome] < NEGLIGIBLE:
                weights[outcome] = 0.0
        fork.outcome = int(weights[0] == 0 and weights[1] != 0)
        if postselect != ANY:
            kept = postselect & 1
            weights[1 - kept] = 0.0
            if postselect & KEEPS_WEIGHT:
                weights[kept] = weight
            elif not self.shots and chances[kept] > 0:
                weights[kept], fork.rarity = weight, fork.rarity + k.log(chances[kept])

    @attributes("noinline")
    @kernel
    def decide(
        self: "Walk", ctx: Context, zero: float, one: float, postselect: int, site: int
    ) -> Fork:
        """Makes the next fork, whose outcomes have these chances. `take_fork` then passes it."""
        fork = self.next_fork(ctx)
        fork.chances[0], fork.chances[1], fork.snapshot = zero, one, NULL
        if self.is_open:
            self._divide(ctx, fork, postselect)
            self.count += 1
        elif postselect == ANY:
            fork.outcome = int(qjit_random_uniform(ctx) < one)
        if postselect != ANY:
            fork.outcome = postselect & 1
            is_forced = not self.is_open or postselect & KEEPS_WEIGHT != 0
            if is_forced and fork.chances[fork.outcome] == 0:
                message = "outcome {} cannot be postselected: its probability is 0"
                fail(ctx, ValueError, site, message, fork.outcome)
        return fork

    @attributes("noinline")
    @kernel
    def advance(self: "Walk", ctx: Context, site: int) -> int:
        """Goes to the next branch, and tells whether there is one."""
        poll(ctx)
        self.depth, self.branches = 0, self.branches + 1
        while self.count:
            fork = self.at(self.count - 1)
            if fork.outcome == 0 and fork.weights[1] > 0:
                if self.branches >= MOST_BRANCHES and not self.shots:
                    message = (
                        "an exact average has over {:,} branches; give the QNode shots instead"
                    )
                    fail(ctx, RuntimeError, site, message, MOST_BRANCHES)
                fork.outcome = 1
                return 1
            self.count -= 1
        return 0
