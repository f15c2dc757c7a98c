"""Compilation in worker processes."""

import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from qjit_passes import pipeline


@pytest.fixture(autouse=True)
def lowering_only_in_workers(monkeypatch):
    parent, lower = os.getpid(), pipeline.lower

    def guarded(*args):
        assert os.getpid() != parent
        return lower(*args)

    monkeypatch.setattr(pipeline, "lower", guarded)


def test_programs_are_compiled_side_by_side_and_then_called_as_usual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    factors = np.random.default_rng().random(5)  # so that no cache has them
    programs = [qjit.qjit(lambda x, k=k: jnp.sin(x) * k) for k in factors]
    kept = qjit.qjit(lambda v, *, n: v**n, static_argnames="n", keep_intermediate=True)
    by_type = (kept, [jax.ShapeDtypeStruct((2,), float)], {"n": 3})
    qjit.compile_all([*((program, (0.0,)) for program in programs), by_type, by_type], workers=2)
    np.testing.assert_allclose([p(0.3) for p in programs], np.sin(0.3) * factors)
    assert kept(np.array([2.0, 3.0]), n=3).tolist() == [8, 27]
    assert (kept.workspace / "07_llvm.ll").read_text() == kept.llvmir
    assert len(list(tmp_path.iterdir())) == 1


def test_a_failure_is_that_programs_alone():
    def after_simplify(action):
        return qjit.qjit(jnp.cos, pipelines={"simplify": lambda module: action()})

    good = after_simplify(lambda: None)
    programs = [
        after_simplify(lambda: os.kill(os.getpid(), signal.SIGKILL)),
        after_simplify(lambda: 1 / 0),
        good,
        qjit.qjit(lambda x: x[0]),
    ]
    with pytest.raises(qjit.CompileError, match="3 of 4 programs failed") as caught:
        qjit.compile_all([(program, (0.0,)) for program in programs], workers=2)
    failures = caught.value.failures
    assert list(failures) == [0, 1, 3]
    assert "died: Killed" in str(failures[0]) and "ZeroDivisionError" in str(failures[1])
    assert good(0.0) == 1


def test_bad_requests():
    qjit.compile_all([])
    with pytest.raises(TypeError, match="Entry 0 of compile_all"):
        qjit.compile_all([(jnp.cos, (0.0,))])
    with pytest.raises(ValueError, match="workers must be a positive integer"):
        qjit.compile_all([], workers=0)
