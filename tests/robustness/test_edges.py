"""Edges: rare outcomes, few shots, signals at bad moments, leaks, growth and limits."""

import gc
import subprocess
import sys
import weakref

import jax
import numpy as np
import pennylane as qml
import pytest

import qjit
from circuits import loop


def qnode(function, wires=2, **options):
    return qml.QNode(function, qml.device("default.qubit", wires=wires), **options)


def rotation(x):
    qml.RX(x, 0)
    return qml.expval(qml.Z(0))


# Numbers


@pytest.mark.parametrize("rounds", [90, 1200])
def test_exact_average_survives_many_postselections(rounds):
    """Wire 1 has nothing to do with the postselected wire."""

    def circuit(x):
        qml.Hadamard(2)
        qml.measure(2)
        loop(rounds, lambda _: (qml.Hadamard(0), qml.measure(0, postselect=0)))
        qml.RY(x, 1)
        qml.measure(1)
        return qml.expval(qml.Z(1))

    assert np.isclose(qjit.qjit(qnode(circuit, 3))(0.6), np.cos(0.6))


def test_samples_never_contradict_an_impossible_postselection():
    def circuit(x):
        qml.RY(x, 0)
        qml.measure(0, postselect=1)
        return qml.sample(wires=0)

    with pytest.raises(ValueError, match=r"test_edges.py:\d+: .*probability is 0"):
        qjit.qjit(qml.set_shots(qnode(circuit), 3))(0.0)


def test_hessian_with_shots_sees_an_outcome_of_probability_zero():
    """The result is cos(x), so the curvature at 0 is -1."""

    def circuit(x):
        qml.RY(x, 0)
        qml.cond(qml.measure(0), qml.X)(1)
        return qml.expval(qml.Z(1))

    assert np.isclose(qjit.qjit(qjit.hessian(qnode(circuit)))(0.0), -1)
    sampled = qml.set_shots(qnode(circuit), 10**6)
    assert np.isclose(qjit.qjit(qjit.hessian(sampled), seed=1)(0.0), -1, atol=0.05)


def test_plain_device_keeps_the_attributes_of_an_operator():
    class Scaled(qml.operation.Operation):
        def __init__(self, x, wires, scale=1.0):
            self.scale = scale
            super().__init__(x, wires=wires)

        def decomposition(self):
            return [qml.RX(self.scale * self.data[0], self.wires)]

    def circuit(x):
        Scaled(x, 0, scale=2.0)
        return qml.expval(qml.Z(0))

    assert np.isclose(qnode(circuit)(0.5), np.cos(1.0))
    assert np.isclose(qml.QNode(circuit, qml.device("qjit.qubit", wires=1))(0.5), np.cos(1.0))


def test_plain_device_sees_a_changed_setting_of_an_operator():
    """Nothing here is decorated with `@qjit`, so nothing may be remembered."""
    settings = {}

    class Calibrated(qml.operation.Operation):
        @staticmethod
        def compute_matrix(x):
            return qml.RX.compute_matrix(settings["gain"] * x)

    @qml.qnode(qml.device("qjit.qubit", wires=1))
    def circuit(x):
        Calibrated(x, wires=0)
        return qml.expval(qml.Z(0))

    for settings["gain"] in (1.0, 2.0):
        assert np.isclose(circuit(1.0), np.cos(settings["gain"]))


def test_finite_differences_choose_their_step_by_the_order():
    def nested(function, order, **options):
        for _ in range(order):
            function = qjit.grad(function, **options)
        return qjit.qjit(function)

    node = qnode(rotation, diff_method="finite-diff")
    for order in range(1, 5):
        assert np.isclose(nested(node, order)(0.3), np.cos(0.3 + order * np.pi / 2), atol=1e-5)
    assert np.isclose(nested(jax.numpy.cos, 3, method="fd")(0.3), np.sin(0.3), atol=1e-3)
    with pytest.raises(qjit.DifferentiableCompileError, match="differences of order 4"):
        nested(jax.numpy.cos, 4, method="fd")(0.3)


@pytest.mark.parametrize("shots", [1, 2, 10])
def test_estimators_through_a_measurement_have_the_right_mean(shots):
    def circuit(x):
        qml.RY(x, 0)
        outcome = qml.measure(0)
        qml.cond(outcome, qml.RX)(2 * x, 1)
        return qml.expval(qml.Z(1)), qml.probs(1), qml.expval(outcome)

    def moments(node):
        def flat(x):
            return jax.numpy.hstack(node(x))

        return lambda x: jax.numpy.stack([flat(x), qjit.jacobian(flat)(x), qjit.hessian(flat)(x)])

    exact = qjit.qjit(moments(qnode(circuit)))(1.0)
    draws = qjit.qjit(qjit.vmap(moments(qnode(circuit, shots=shots))), seed=1)(np.ones(20000))
    errors = np.std(draws, axis=0) / np.sqrt(len(draws))
    assert np.all(abs(np.mean(draws, axis=0) - exact) <= 4.5 * errors) and errors.max() < 0.03


@pytest.mark.parametrize("measure", [qml.sample, qml.counts])
def test_a_nan_state_gives_no_shots(measure):
    circuit = qnode(lambda x: (qml.RX(x, 0), measure(wires=0))[1], shots=5)
    with pytest.raises((ValueError, RuntimeError), match=r"test_edges.py:\d+: .*NaN"):
        qjit.qjit(circuit)(np.nan)


def test_counts_of_outcomes_need_no_memory_for_each_shot_and_have_no_derivative():
    def circuit(x):
        qml.RX(x, 0)
        outcome = qml.measure(0)
        return qml.counts(outcome), qml.counts(qml.Z(0)), qml.expval(qml.Z(0))

    node = qnode(circuit, shots=10**12)
    (_, bits), (levels, signs), mean = qjit.qjit(node)(0.3)
    assert bits.sum() == 10**12 and bits.tolist() == signs.tolist()[::-1]
    assert np.isclose(levels @ signs / 10**12, mean) and np.isclose(mean, np.cos(0.3), atol=1e-5)
    with pytest.raises(qjit.DifferentiableCompileError, match="nor have counts"):
        qjit.qjit(qjit.grad(lambda x: node(x)[0][1][0] / 10))(0.3)


def test_a_device_with_no_wires():
    node = qnode(lambda: (qml.state(), qml.probs()), wires=0)
    assert [x.tolist() for x in qjit.qjit(node)()] == [[1], [1]]
    assert qjit.qjit(qnode(qml.sample, wires=0, shots=3))().shape == (3, 0)


def test_vmap_with_a_smaller_axis_size_takes_the_first_elements():
    double = qjit.vmap(lambda x, y: 2 * x + y, in_axes=(1, None), axis_size=2)
    assert qjit.qjit(double)(np.arange(6.0).reshape(2, 3), 1.0).tolist() == [[1, 7], [3, 9]]


def test_the_rules_of_a_callback_can_still_be_called_by_name():
    sine = qjit.pure_callback(lambda x: np.sin(x), float)

    @sine.fwd
    def forward(x):
        return sine(x), jax.numpy.cos(x)

    @sine.bwd
    def backward(slope, cotangent):
        return (slope * cotangent,)

    sine.fwd(forward), sine.bwd(backward)
    assert np.isclose(qjit.qjit(lambda x: backward(forward(x)[1], 2.0))(0.0)[0], 2)
    assert np.isclose(qjit.qjit(qjit.grad(sine))(0.0), 1)


def test_a_size_in_a_message_is_readable():
    def circuit(x):
        loop(1001, lambda i: qml.T(i))
        qml.MultiRZ(x, [0, 1000])
        qml.MultiControlledX(range(1001))
        return qml.state()

    with pytest.raises(MemoryError, match=r"test_edges.py:\d+: .*about 10\^30\d bytes"):
        qjit.qjit(qnode(circuit, wires=1001))(0.3)


def test_shots_differ_between_steps_of_a_jax_scan_with_constant_arguments():
    def coin(x):
        qml.RY(x, 0)
        return qml.sample(wires=0)

    draw = qjit.qjit(qml.set_shots(qnode(coin), 64))
    _, rows = jax.lax.scan(lambda carry, _: (carry, draw(np.pi / 2)), 0, length=8)
    assert len({np.asarray(row).tobytes() for row in rows}) == 8


def test_measuring_a_nan_state_gives_no_ordinary_outcome():
    def circuit(x):
        qml.RX(x, 0)
        return qjit.measure(0)

    with pytest.raises((ValueError, RuntimeError)):
        qjit.qjit(qnode(circuit))(np.nan)


# Crashes and leaks

INTERRUPTED = """
import gc, signal
import llvmlite.binding
import qjit

signal.signal(signal.SIGINT, signal.default_int_handler)
qjit.qjit(lambda x: x + 1)(1.0)  # loads the kernels
import os; os.environ["QJIT_CACHE_MB"] = "0"
verify = llvmlite.binding.ModuleRef.verify

def verify_then_ctrl_c(module):  # only chooses the moment of the signal
    verify(module)
    signal.raise_signal(signal.SIGINT)

llvmlite.binding.ModuleRef.verify = verify_then_ctrl_c
function = qjit.qjit(lambda x: 3 * x)
try:
    function(1.0)
except KeyboardInterrupt:
    print("interrupted", flush=True)
llvmlite.binding.ModuleRef.verify = verify
gc.collect()
print(function(1.0))
"""


@pytest.mark.slow
def test_ctrl_c_while_llvm_reads_a_module_does_not_crash():
    command = [sys.executable, "-c", INTERRUPTED]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout.split()) == (0, ["interrupted", "3.0"])


FREEING_TEXT = """
import gc, os, signal
from llvmlite.binding import ffi
import qjit

signal.signal(signal.SIGINT, signal.default_int_handler)
qjit.qjit(lambda x: x + 1)(1.0)  # loads the kernels
os.environ["QJIT_CACHE_MB"] = "0"
dispose, call, freed = ffi.lib.LLVMPY_DisposeString, ffi._lib_fn_wrapper.__call__, []

def call_then_ctrl_c(function, *args):  # only chooses the moment of the signal
    if function is dispose and freed and args[0] is freed[0]:
        print("freed twice", flush=True)
    result = call(function, *args)
    if function is dispose and args[0] and not freed:
        freed.append(args[0])
        signal.raise_signal(signal.SIGINT)
    return result

ffi._lib_fn_wrapper.__call__ = call_then_ctrl_c
function = qjit.qjit(lambda x: 3 * x)
try:
    function(1.0)
except KeyboardInterrupt:
    print("interrupted", flush=True)
gc.collect()
print(function(1.0))
"""


@pytest.mark.slow
def test_ctrl_c_while_llvm_frees_a_string_does_not_crash():
    command = [sys.executable, "-c", FREEING_TEXT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout.split()) == (0, ["interrupted", "3.0"])


def test_deleted_function_with_a_loop_before_a_qnode_frees_its_constants():
    def use():
        data = np.full(1000, 0.5)

        def function(x):
            return qnode(rotation)(qjit.for_loop(0, 2, 1)(lambda i, y: (y * data).mean())(x))

        qjit.qjit(function)(0.3)
        return weakref.ref(data)

    references = [use() for _ in range(5)]
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 1


def test_deleted_function_that_jax_has_differentiated_frees_its_constants():
    """With `jax.jit` in place of `qjit.qjit` they are freed."""

    def use():
        data = np.full(1000, 0.5)
        jax.grad(qjit.qjit(lambda x: (x * data).mean()))(0.3)
        return weakref.ref(data)

    references = [use() for _ in range(5)]
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 1


# Growth


def test_nested_sums_that_start_from_zero_are_not_traced_exponentially_often():
    traces = []

    def nest(depth, x):
        if depth == 0:
            traces.append(None)
            return x
        return qjit.for_loop(0, 1, 1)(lambda i, total: total + nest(depth - 1, x))(0)

    assert qjit.qjit(lambda x: nest(9, x))(0.5) == 0.5
    assert len(traces) <= 9**2


def test_counts_need_no_memory_for_each_shot():
    """`probs`, `expval` and `var` take this many shots at once."""

    def circuit(x):
        qml.RX(x, 0)
        return qml.counts(wires=0)

    _, counts = qjit.qjit(qml.set_shots(qnode(circuit), 10**12))(0.3)
    assert counts.sum() == 10**12


# Errors


def test_result_too_large_for_memory_names_the_line():
    def circuit(x):
        qml.RX(x, 0)
        return qml.probs()

    with pytest.raises(MemoryError, match=r"test_edges\.py:\d+"):
        qjit.qjit(qnode(circuit, wires=40))(0.3)


def test_counts_of_too_many_wires_names_the_line():
    def circuit(x):
        qml.RX(x, 0)
        return qml.counts()

    with pytest.raises((MemoryError, ValueError, qjit.CompileError), match=r"test_edges\.py:\d+"):
        qjit.qjit(qml.set_shots(qnode(circuit, wires=70), 3))(0.3)


def test_power_of_a_controlled_evolution():
    def circuit(time):
        qml.Hadamard(0)
        qml.pow(qml.ctrl(qml.evolve(qml.X(1), time), control=0), 3)
        return qml.expval(qml.X(0))

    assert np.isclose(qnode(circuit)(0.2), np.cos(0.6))
    assert np.isclose(qjit.qjit(qnode(circuit))(0.2), np.cos(0.6))
