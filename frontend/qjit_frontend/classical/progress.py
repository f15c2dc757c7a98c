"""Progress bars for compiled loops.

The loop runs in chunks, and calls back into Python only between them. Each chunk is sized to take
about a fifth of a second, so an iteration costs what it would without the bar.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from qjit_frontend.classical.staging import as_bound, stage_for, stage_while
from qjit_frontend.tracing.state import is_capturing

_SECONDS_PER_CHUNK = 0.2
_FASTEST_GROWTH = 8  # the first iterations may be much cheaper than the later ones


class ProgressBar(threading.local):
    """The bar of one loop in the source. Each thread that runs the loop has its own."""

    def __init__(self, label: str | None) -> None:
        self._label = label
        self._bar: Any = None
        self._done, self._time = 0, 0.0

    def _show(self, done: int, total: int) -> None:
        from tqdm.auto import tqdm

        if done == 0:
            if self._bar is not None:  # the call before this one failed
                self._bar.close()
            # `leave=None` keeps only the outermost bar on the screen.
            self._bar = tqdm(total=total, desc=self._label, leave=None, miniters=1)
        self._bar.update(done - self._bar.n)
        if done == total:
            self._bar.close()

    def progress(self, *numbers: Any) -> np.int64:
        """Shows that the loop has reached an index, and gives the index at which to call again.

        That is the same one only at the end.
        """
        start, stop, step, index = map(int, numbers)
        if step == 0:  # the loop itself raises
            return np.int64(index)
        indices = range(start, stop, step)
        done = len(range(start, index, step))
        self._show(done, len(indices))
        if done == len(indices):
            return np.int64(index)
        seconds = max(time.perf_counter() - self._time, 1e-9)
        growth = min(_SECONDS_PER_CHUNK / seconds, _FASTEST_GROWTH)
        goal = done + max(int((done - self._done) * growth), 1) if done else 1
        self._done, self._time = done, time.perf_counter()
        return np.int64(indices[goal] if goal < len(indices) else stop)

    def stage_for(
        self,
        bounds: Sequence[Any],
        body: Callable[[Any, Any], Any],
        state: Any,
        resizes: bool = False,
    ) -> Any:
        """As `staging.stage_for`."""
        whole, bounds = bounds, [as_bound(bound) for bound in bounds]

        def run_chunk(carried: Any) -> Any:
            _, low, state = carried
            high = io_callback(self.progress, jax.ShapeDtypeStruct((), np.int64), *bounds, low)
            return (
                high != low,
                high,
                stage_for((low, high, bounds[2]), body, state, whole, resizes=resizes),
            )

        return stage_while(
            lambda carried: carried[0], run_chunk, (True, bounds[0], state), resizes=resizes
        )[2]

    def over(self, indices: range) -> Iterator[int]:
        """For a loop that Python runs: outside `qjit`, or to unroll it."""
        for done in range(len(indices) + 1):
            if is_capturing():
                jax.debug.callback(lambda done=done: self._show(done, len(indices)))
            else:
                self._show(done, len(indices))
            yield from indices[done : done + 1]
