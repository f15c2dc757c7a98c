"""Real and complex functions, as scalars and as vectors, against NumPy."""

import math

import jax
import numpy as np
import pytest
from scipy.special import erf

import qjit
from qjit_passes.ir.generic import elementwise, position, tabulate
from qjit_passes.ir.types import I8
from qjit_passes.targets.llvm.elementary import VECTOR_FORMS


def mapping(names):
    def body(b, *arrays):
        return [elementwise(b, lambda *x, n=name: b.value(n, x), *arrays) for name in names]

    return body


def arguments(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    overflow = np.log(float(info.max))
    sizes = [
        rng.uniform(0, 4, 20_000),
        rng.uniform(0, 1.1 * overflow, 5_000),
        rng.uniform(0, 1e5, 5_000),
        np.exp(rng.uniform(np.log(float(info.smallest_subnormal)), overflow, 5_000)),
        1 + rng.normal(size=1_000) * 1e-4,
        np.arange(2_000) * np.pi / 2,
        overflow + np.linspace(-1, 1, 100),
        [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal],
    ]
    positive = np.concatenate(sizes).astype(dtype)
    return np.concatenate([positive, -positive, [dtype(2)]])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_vector_functions_are_within_a_few_ulp(run, dtype):
    x, names = arguments(dtype), [*(VECTOR_FORMS.keys() - {"erfc", "atan2"}), "cbrt"]
    results = run(mapping([f"math.{name}" for name in names]), x)
    for name, found in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            exact = erf(x.astype(float)) if name == "erf" else getattr(np, name)(x.astype("g"))
            expected = exact.astype(dtype)
            finite = np.isfinite(expected)
            errors = abs(found - expected)[finite] / np.spacing(abs(expected[finite]))
        np.testing.assert_array_equal(found[~finite], expected[~finite], name)
        assert errors.max() <= 4, (name, x[finite][errors.argmax()])
        assert (np.signbit(found) == np.signbit(expected))[x == 0].all() or name.startswith(
            ("log", "acosh")
        ), name


def test_equal_elements_give_equal_results(run):
    x = np.linspace(0.1, 5, 200)[:, None] * np.ones(65)

    def body(b, array):
        return [tabulate(b, x.shape, [], lambda: b.value("math.tanh", [element(b, array)]))]

    def element(b, array):
        return b.load(array, [position(b, 0), position(b, 1)])

    (found,) = run(body, x)
    assert (found == found[:, :1]).all()


@pytest.mark.parametrize("count", [1, 300])
def test_complex_functions(run, count):
    parts = np.array([0.3, -1.7, 2.5, -1e-9, 30.0])
    z = np.tile((parts[:, None] + 1j * parts).ravel(), count)
    names = ["exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "conj"]
    for name, found in zip(names, run(mapping([f"complex.{n}" for n in names]), z), strict=True):
        np.testing.assert_allclose(found, getattr(np, name)(z), rtol=1e-14, err_msg=name)
    w = np.roll(z, 7)
    found = run(mapping(["complex.mul", "complex.div", "complex.pow"]), z, w)
    np.testing.assert_allclose(found, [z * w, z / w, z**w], rtol=1e-12)


def test_complex_edges(run):
    z = np.array([1e200 + 1e200j, 1e-200j, 0, 0, -4, 800 + 1j, 3 + 4j])
    w = np.array([1e200 - 1e200j, 1e-200, 0, 2, 0.5, 1, np.inf])
    quotient, power = run(mapping(["complex.div", "complex.pow"]), z, w)
    np.testing.assert_allclose(quotient[[0, 1, 3, 6]], [1j, 1j, 0, 0])
    np.testing.assert_allclose(power[2:5], [1, 0, 2j], atol=1e-15)
    root, tanh = run(mapping(["complex.sqrt", "complex.tanh"]), z)
    np.testing.assert_allclose(root, np.sqrt(z))
    assert tanh[5] == 1
    (square,) = run(mapping(["complex.mul"]), z[5:] / 3, z[5:].conj() / 3)
    assert not square.imag.any()


def test_conversion_to_integers_saturates(run):
    def body(b, x):
        names = "arith.fptosi", "arith.fptoui"
        return [elementwise(b, lambda v, n=name: b.value(n, [v], I8), x) for name in names]

    found, unsigned = run(body, np.array([-1e9, -3.7, np.nan, 127.9, np.inf]))
    assert found.tolist() == [-128, -3, 0, 127, 127]
    assert unsigned.view(np.uint8).tolist() == [0, 0, 0, 127, 255]


def test_erfc_and_atan2():
    x = arguments(np.float64)
    x = np.concatenate([x, np.linspace(-6, 27, 5000)])
    np.testing.assert_allclose(
        qjit.qjit(jax.scipy.special.erfc)(x), [*map(math.erfc, x)], 2e-15, 1e-307
    )
    a, b = np.meshgrid(*[[0.0, -0.0, 1e-310, 0.3, -2.0, 1e308, np.inf, -np.inf, np.nan] * 40] * 2)
    np.testing.assert_allclose(qjit.qjit(jax.numpy.arctan2)(a, b), np.arctan2(a, b), 1e-15, 1e-320)
