"""The memory stages, by running their output and by the static check of ownership."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from ownership import OwnershipError, check_ownership
from qjit_frontend.capture import capture
from qjit_passes.ir.effects import EFFECTS
from qjit_passes.ir.text import parse_module, print_module
from qjit_passes.pipeline import PASSES, lower
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.program import Program, Spec

HERE = Path(__file__).parent
X = np.linspace(0.1, 0.9, 100)


def without(stage):
    return {name: run for name, run in PASSES.items() if name != stage}


def run(module, passes, arguments, shapes, after="capture"):
    results = [Spec(shape, np.dtype(float)) for shape in shapes]
    return Program(*lower(module, after, passes=passes), results)(*arguments)


def captured_gradient(function):
    return capture(qjit.grad(function), [X], "gradient").module


def repeated_sine(x):
    return jnp.sum(jax.lax.fori_loop(0, 3, lambda _, v: jnp.sin(v) * jnp.sum(v), x) ** 2)


def best_so_far(x):
    """Carries on one of two buffers, which are both read after the choice."""

    def step(_, state):
        best, total = state
        trial = jnp.cos(best * jnp.sum(best))
        chosen = jax.lax.cond(trial[0] > best[0], lambda: trial, lambda: best)
        return chosen, total + chosen @ trial + chosen @ best

    return jax.lax.fori_loop(0, 4, step, (x, 0.0))[1]


def test_every_declared_op_has_effects():
    from qjit_passes.dialects.define import DECLARED
    from qjit_passes.targets.llvm.emitter import RULES

    assert {*DECLARED, *RULES} <= set(EFFECTS)


def test_an_op_without_effects_is_refused():
    text = (
        "func.func @f(%x: i64) -> i64 { %y = arith.ceildivsi %x, %x : i64\nfunc.return %y : i64 }"
    )
    with pytest.raises(qjit.CompileError, match=r"arith\.ceildivsi does not declare its effects"):
        PASSES["deallocate"](parse_module(text))


@pytest.mark.parametrize("name", ["bufferize", "deallocate"])
def test_deallocation_of_the_small_examples(name):
    module = parse_module((HERE / f"{name}.mlir").read_text())
    PASSES["bufferize"](module)
    with pytest.raises(OwnershipError):
        check_ownership(module)
    PASSES["deallocate"](module)
    check_ownership(module)


@pytest.mark.parametrize("name", ["aligned_allocation", "stored_address"])
def test_derivatives_through_rewritten_casts(name):
    module = parse_module((HERE / f"{name}.mlir").read_text())
    slopes = run(module, PASSES, [np.array(1.5)], [(), ()], after="deallocate")
    assert slopes == [3.0, 3.0]


def test_a_program_whose_frees_compare_addresses():
    with pytest.raises(qjit.DifferentiableCompileError, match=r"test_memory\.py:.*Type analysis"):
        lower(captured_gradient(best_so_far), passes=without("rewrite-casts"))
    (gradient,) = run(captured_gradient(best_so_far), PASSES, [X], [X.shape])
    np.testing.assert_allclose(gradient, jax.grad(best_so_far)(X), rtol=1e-9)


def test_taped_buffers_are_freed_twice_without_dedupe_frees():
    module = captured_gradient(repeated_sine)
    with pytest.raises(MemoryCheckError, match=r"(?i)twice|double"):
        run(module, without("dedupe-frees"), [X], [X.shape])
    with pytest.raises(OwnershipError, match="double"):
        check_ownership(module)

    module = captured_gradient(repeated_sine)
    (gradient,) = run(module, PASSES, [X], [X.shape])
    np.testing.assert_allclose(gradient, jax.grad(repeated_sine)(X), rtol=1e-9)
    check_ownership(module)


def test_every_stage_verifies_and_parses_back():
    module = capture(qjit.hessian(best_so_far), [X[:3]], "curvature").module
    for run_pass in PASSES.values():
        run_pass(module)
        text = print_module(module)
        assert print_module(parse_module(text)) == text
