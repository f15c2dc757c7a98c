"""`for_loop(..., progress=True)` shows a bar, and changes no result."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from qjit_frontend.classical.progress import ProgressBar


def last_counts(capsys):
    """The `done/total` that each bar ended on."""
    bars = [bar.split("\r")[-1] for bar in capsys.readouterr().err.split("\n") if bar]
    return [re.search(r"\d+/\d+|0it", bar).group() for bar in bars]


@qjit.qjit
def checksum(start, stop, step):
    return qjit.for_loop(start, stop, step, progress=True)(lambda i, h: (31 * h + i) % 1009)(1)


@pytest.mark.parametrize(
    "bounds", [(0, 5000, 1), (3, 1000, 7), (50, -50, -3), (0, 1, 1), (4, 2, 1)]
)
def test_every_index_is_visited_in_order(bounds, capsys):
    expected, total = 1, len(range(*bounds))
    for i in range(*bounds):
        expected = (31 * expected + i) % 1009
    assert checksum(*bounds) == expected
    assert last_counts(capsys) == [f"{total}/{total}" if total else "0it"]


def test_bad_bounds_are_refused():
    with pytest.raises(RuntimeError, match=r"test_progress.py:\d+: The step of a for_loop is zero"):
        checksum(0, 3, 0)
    with pytest.raises(TypeError, match="bounds must be integers"):
        checksum(0, 2.5, 1)


def test_python_is_called_between_chunks_only(monkeypatch):
    shown = []
    monkeypatch.setattr(ProgressBar, "_show", lambda _, done, total: shown.append(done))
    checksum(0, 1_000_000, 1)
    assert shown == sorted(set(shown)) and (shown[0], shown[-1]) == (0, 1_000_000)
    assert len(shown) < 100


def test_threads_keep_their_own_place():
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda n: int(checksum(0, n, 1)), [30_000, 70_000] * 2))
    assert found == [checksum(0, 30_000, 1), checksum(0, 70_000, 1)] * 2


def test_derivatives_pass_through(capsys):
    def power(x):
        return qjit.for_loop(0, 20, 1, progress="power")(lambda i, y: y * x)(1)

    np.testing.assert_allclose(qjit.qjit(qjit.grad(power))(1.1), 20 * 1.1**19)
    assert "power: 100%" in capsys.readouterr().err


def test_a_loop_that_python_runs_has_a_bar_too(capsys):
    def weighted(x):
        return qjit.for_loop(0, 3, 1, progress=True)(lambda i, y: y + [1, 2, 4][i] * x)(0.0)

    compiled = qjit.qjit(weighted)
    assert weighted(1.0) == compiled(1.0) == compiled(jnp.array(1.0)) == 7
    assert last_counts(capsys) == ["3/3"] * 3


def test_a_failed_call_does_not_spoil_the_next(capsys):
    @qjit.qjit
    def count(limit):
        @qjit.for_loop(0, 100, 1, progress=True)
        def loop(i, total):
            qjit.debug_assert(i < limit, "too far")
            return total + 1

        return loop(0)

    with pytest.raises(RuntimeError, match="too far"):
        count(50)
    assert count(100) == 100
    assert last_counts(capsys)[-1] == "100/100"
