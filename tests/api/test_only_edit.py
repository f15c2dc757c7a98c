"""A script written for plain PennyLane gives the same results with `@qjit` added."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from collections import Counter

import jax
import networkx
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

from qjit import qjit


def energy(**options):
    @qml.qnode(qml.device("default.qubit", wires=3), **options)
    def circuit(angles):
        qml.RX(angles[0], 0)
        qml.RY(angles[1], 1)
        qml.CNOT([0, 1])
        return qml.expval(qml.Z(1) + 0.5 * qml.Y(0))

    return circuit


def start():
    return pnp.array([0.4, 0.9], requires_grad=True)


def agree(work, plain, **options):
    """`work` gives the same for `plain` and for its compiled form."""
    expected = work(plain)
    np.testing.assert_allclose(work(qjit(plain, **options)), expected, atol=1e-8)


# Values


def test_spsa_keeps_moving_after_its_first_step():
    def descend(cost):
        np.random.seed(0)
        optimiser, angles = qml.SPSAOptimizer(maxiter=20), start()
        for _ in range(20):
            angles = optimiser.step(cost, angles)
        return angles

    agree(descend, energy())


def test_optimiser_keeps_moving_with_a_compiled_grad_fn():
    cost = energy()

    def descend(slope):
        optimiser, angles = qml.GradientDescentOptimizer(0.2), start()
        for _ in range(5):
            angles = optimiser.step(cost, angles, grad_fn=slope)
        return angles

    agree(descend, qml.grad(cost))


def test_result_computed_from_trainable_input_is_still_trainable():
    def warm_start(prepare):
        return qml.GradientDescentOptimizer(0.2).step(energy(), prepare(start()))

    agree(warm_start, lambda angles: angles / 2)


@pytest.mark.parametrize("grouping", [None, "qwc"])
def test_commuting_terms_of_a_sum_share_their_shots(grouping):
    """Both qubits always agree, so the estimate has no noise at all."""
    difference = qml.Hamiltonian([1.0, -1.0], [qml.Z(0), qml.Z(1)], grouping_type=grouping)

    @qml.qnode(qml.device("default.qubit", wires=2), shots=100)
    def pair():
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        return qml.expval(difference)

    agree(lambda f: [float(f()) for _ in range(20)], pair)


def test_resource_estimate_of_a_compiled_circuit_counts_its_gates():
    agree(lambda f: qml.estimator.estimate(f)(start()).total_gates, energy())


def test_autograph_compiles_the_loaded_function_and_not_the_edited_file(tmp_path):
    file = tmp_path / "scaling.py"
    text = "def scale(x):\n    if x > 0:\n        x = x * {}\n    return x\n"
    file.write_text(text.format("3.0"))
    spec = importlib.util.spec_from_file_location("scaling", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    file.write_text(text.format("100.0"))  # saved in an editor, never imported
    agree(lambda f: f(2.0), module.scale, autograph=True)


def test_samples_of_a_comparison_of_outcomes_are_a_boolean_mask():
    @qml.qnode(qml.device("default.qubit", wires=2), shots=6)
    def checked():
        qml.X(0)
        return qml.sample(qml.measure(0) == qml.measure(1))

    def kept(f):
        return len(np.arange(6)[np.asarray(f())])

    agree(kept, checked)


def test_numpy_draws_that_are_compiled_in_are_reported():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def random_axis():
        qml.RY(np.random.uniform(0, np.pi), 0)
        return qml.expval(qml.Z(0))

    with pytest.warns(UserWarning, match="random"):
        qjit(random_axis)()


def test_replaced_attribute_of_self_is_reported():
    def model(decorate):
        class Model:
            weights = start()

            @decorate
            def predict(self, x):
                return energy()(self.weights * x)

        instance = Model()
        before = instance.predict(1.0)
        instance.weights = instance.weights + 1
        return before, instance.predict(1.0)

    with pytest.warns(UserWarning, match="weights"):
        model(qjit)


def test_rebound_variable_of_a_closure_is_reported():
    observable = None

    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(angle):
        qml.RY(angle, 0)
        return qml.expval(observable)

    def scan(f):
        nonlocal observable
        values = []
        for field in (0.0, 1.0, 2.0):
            observable = qml.Z(0) + field * qml.X(0)
            values.append(f(0.7))
        return values

    with pytest.warns(UserWarning, match="observable"):
        scan(qjit(circuit))


def coins(seed):
    @qml.qnode(qml.device("default.qubit", wires=1, seed=seed), shots=64)
    def toss():
        qml.Hadamard(0)
        return qml.sample()

    return toss


def test_device_seed_makes_a_run_repeatable():
    def repeats(decorate):
        first, second = decorate(coins(5)), decorate(coins(5))
        runs = [[np.asarray(f()).tolist() for _ in range(2)] for f in (first, second)]
        return runs[0] == runs[1] and runs[0][0] != runs[0][1]

    assert repeats(lambda f: f)
    assert repeats(qjit)


def test_jax_key_as_device_seed_decides_the_shots():
    def draw(key):
        return coins(key)()

    key = jax.random.PRNGKey(1)
    oracle, compiled = jax.jit(draw), qjit(draw)
    assert np.array_equal(oracle(key), oracle(key))
    assert np.array_equal(compiled(key), compiled(key))


def test_discarded_shots_do_not_enter_the_mean_of_samples():
    @qml.qnode(qml.device("default.qubit", wires=2), shots=60, postselect_mode="hw-like")
    def heralded():
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        qml.measure(0, postselect=1)
        return qml.sample(wires=1)

    agree(lambda f: np.mean(f()), heralded, interface="numpy")


def test_constant_index_beyond_the_parameters_is_reported():
    too_short = np.array([0.4])
    with pytest.raises(IndexError):
        energy()(too_short)
    with pytest.warns(UserWarning, match="(?i)index"):
        qjit(energy())(too_short)


# What is done with results

POOL = """
    import multiprocessing, sys
    import numpy as np, pennylane as qml
    from pennylane import numpy as pnp

    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(x):
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    if sys.argv[1] == "compiled":
        from qjit import qjit
        circuit = qjit(circuit, interface="numpy")

    def residual(x):
        return float(np.sum((circuit(x) - np.ones(int(10 * x))) ** 2))

    residual(0.1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(residual, [0.5]).get(30)[0])
"""


@pytest.mark.slow
def test_forked_worker_can_do_arithmetic_on_a_result():
    def run(kind):
        command = [sys.executable, "-c", textwrap.dedent(POOL), kind]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        try:
            output, _ = child.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        assert child.returncode == 0
        return float(output)

    expected = 5 * (np.cos(0.5) - 1) ** 2
    assert np.isclose(run("plain"), expected)
    assert np.isclose(run("compiled"), expected)


def test_compiled_state_is_a_target_under_autograd():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def state(angle):
        qml.RY(angle, 0)
        return qml.state()

    def slope(f):
        target = f(1.3)
        return qml.grad(lambda x: qml.math.fidelity_statevector(f(x), target))(pnp.array(0.2))

    agree(slope, state, interface="numpy")


def test_autograd_gradient_can_be_changed_in_place():
    def direction(f):
        slope = qml.grad(f)(start())
        slope /= np.linalg.norm(slope)
        return slope

    agree(direction, energy())


def test_rows_of_samples_can_be_tallied():
    @qml.qnode(qml.device("default.qubit", wires=2), shots=5)
    def bits():
        qml.X(0)
        return qml.sample()

    agree(lambda f: Counter(map(tuple, f()))[1, 0], bits, interface="numpy")


def test_counts_are_looked_up_by_bit_string():
    @qml.qnode(qml.device("default.qubit", wires=2), shots=5)
    def tally():
        qml.X(0)
        return qml.counts()

    agree(lambda f: f()["10"], tally, interface="numpy")


@pytest.mark.filterwarnings("ignore:.*drew random numbers")
def test_monte_carlo_cutting_with_a_processing_function():
    @qml.set_shots(10)
    @qml.qnode(qml.device("default.qubit", wires=3))
    def chain(angle):
        qml.RX(angle, 0)
        qml.CNOT([0, 1])
        qml.WireCut(1)
        qml.CNOT([1, 2])
        return qml.sample(wires=[0, 1, 2])

    cut = qml.cut_circuit_mc(chain, classical_processing_fn=lambda bits: bits[0] * 1.0)
    agree(lambda f: f(0.0), cut)  # the first bit is always 0


def test_compiled_circuit_closes_over_a_weight_that_is_differentiated():
    def cost(weight, decorate):
        return decorate(lambda x: energy()([x, weight]))(0.3)

    expected = jax.grad(cost)(0.7, jax.jit)
    assert np.isclose(jax.grad(cost)(0.7, qjit), expected)


# A compiled QNode is a QNode


def test_natural_gradient_steps_on_a_compiled_qnode():
    agree(lambda f: qml.QNGOptimizer(0.1, lam=0.01).step(f, start()), energy())


def test_natural_gradient_takes_a_compiled_grad_fn():
    cost = energy()
    agree(lambda g: qml.QNGOptimizer(0.1, lam=0.01).step(cost, start(), grad_fn=g), qml.grad(cost))


def test_adaptive_optimiser_grows_a_compiled_qnode():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def reference():
        qml.RY(0.3, 0)
        return qml.expval(qml.X(0))

    def grow(f):
        return qml.AdaptiveOptimizer(param_steps=2).step_and_cost(f, [qml.RY(0.0, 0)])[0]()

    agree(grow, reference)


def test_optimisers_that_take_the_qnode_apart():
    def by_qnspsa(f):
        return qml.QNSPSAOptimizer(seed=3, blocking=False).step(f, start())

    def by_riemannian(f):
        optimiser = qml.RiemannianGradientOptimizer(f, stepsize=0.1)
        return [optimiser.step_and_cost()[1] for _ in range(2)]

    @qml.qnode(qml.device("default.qubit", wires=1))
    def fixed():
        qml.RY(0.3, 0)
        return qml.expval(qml.Hamiltonian([1.0, 0.5], [qml.X(0), qml.Z(0)]))

    agree(by_qnspsa, energy())
    agree(by_riemannian, fixed)


def test_shot_adaptive_optimiser_descends():
    @qjit
    @qml.qnode(qml.device("default.qubit", wires=1, seed=1), shots=100)
    def cost(x):
        qml.RY(x, 0)
        return qml.expval(qml.Z(0))

    optimiser = qml.ShotAdaptiveOptimizer(min_shots=20, stepsize=0.5)
    assert 1.7 < optimiser.step(cost, pnp.array(1.5)) < 2.3


def test_variants_are_compiled_once_and_leave_the_original_alone():
    traces = []

    @qjit
    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(x):
        traces.append(None)
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    for _ in range(3):
        variant = qml.set_shots(circuit.update(diff_method="parameter-shift"), 5)
        assert variant(0.0) == 1
    assert len(traces) == 1 and "parameter-shift" in variant.mlir
    assert not circuit.shots and circuit.diff_method == "best"
    assert "rx(0.5)" in qml.to_openqasm(circuit)(0.5)


def test_set_shots_applies_to_a_compiled_qnode():
    agree(lambda f: len(qml.set_shots(f, shots=9)()), coins(None))


def test_transform_applies_to_a_compiled_qnode():
    agree(lambda f: qml.metric_tensor(f, approx="diag")(start()), energy())


def test_pennylane_specs_counts_a_compiled_qnode():
    agree(lambda f: qml.specs(f)(start()).resources.num_gates, energy())


def test_compiled_qnode_has_its_device():
    agree(lambda f: len(f.device.wires), energy())


# Arguments that are settings


def configurable(apply):
    @qml.qnode(qml.device("default.qubit"))
    def circuit(angle, setting):
        apply(angle, setting)
        return qml.expval(qml.Z(0))

    return circuit


@pytest.mark.parametrize(
    ("setting", "apply"),
    [
        ("Y", lambda x, axis: qml.PauliRot(x, axis, 0)),
        (range(2), lambda x, wires: qml.PauliRot(x, "XX", wires)),
        ([qml.RX, qml.RY], lambda x, gates: [gate(x, 0) for gate in gates]),
        (lambda x: qml.RX(x, 0), lambda x, ansatz: ansatz(x)),
    ],
    ids=["string", "range", "gate classes", "function"],
)
def test_argument_that_can_never_be_an_array_is_compiled_for(setting, apply):
    agree(lambda f: f(0.4, setting), configurable(apply))


@pytest.mark.parametrize(
    ("setting", "apply"),
    [
        (True, lambda x, flag: qml.RX(x, 0) if flag else None),
        (3, lambda x, depth: [qml.RX(x, 0) for _ in range(depth)]),
        (1, lambda x, label: [qml.RZ, qml.RX][label](x, 0)),
        (1, lambda x, wanted: (qml.RX(x, 0), qml.measure(0, postselect=wanted))),
        ([0, 1], lambda x, wires: qml.IsingXX(x, wires)),
    ],
    ids=["flag", "depth", "list index", "postselect", "wires"],
)
def test_python_integer_that_tracing_needs_is_compiled_for(setting, apply):
    agree(lambda f: f(0.4, setting), configurable(apply))


def test_list_of_settings_can_be_static():
    circuit = configurable(lambda x, axes: [qml.PauliRot(x, axis, 0) for axis in axes])
    agree(lambda f: f(0.4, ["X", "Y"]), circuit, static_argnums=1)


# NumPy in a cost function


def test_numpy_function_of_a_qnode_result_in_a_cost():
    circuit = energy()
    agree(lambda f: f(start()), lambda angles: np.abs(circuit(angles)))


def test_graph_is_compiled_for_by_its_contents():
    compiled, graph = qjit(lambda x, g: x * g.number_of_edges()), networkx.path_graph(3)
    assert compiled(1.0, graph) == 2
    graph.add_edge(0, 2)
    assert compiled(1.0, graph) == 3


def test_results_for_pennylanes_arrays_still_serve_as_jax_arrays():
    result = qjit(lambda x, y: (2 * x, 2 * y))(start(), pnp.ones(2, requires_grad=False))
    assert [x.requires_grad for x in result] == [True, False]
    assert result[1].block_until_ready().at[0].set(5).tolist() == [5, 2]
    assert pickle.loads(pickle.dumps(result[0])).requires_grad
    assert isinstance(qjit(lambda x: 2 * x)(np.ones(2)), jax.Array)


@pytest.mark.parametrize("device", ["default.qubit", "default.mixed"])
def test_counts_as_dictionaries(device):
    @qml.qnode(qml.device(device, wires=2), shots=5)
    def tally(x):
        qml.RX(x, 0)
        return qml.counts(), qml.counts(qml.Z(0), all_outcomes=True)

    assert qjit(tally, interface="numpy")(np.pi) == tally(np.pi)
    assert qjit(lambda x: tally(x)[0]["10"] / 5, interface="numpy")(np.pi) == 1


@pytest.mark.filterwarnings("error")
def test_what_is_not_compiled_in_is_not_reported():
    class Model:
        def __init__(self):
            self.scale, self.steps = 2.0, 0

        def fit(self):
            self.steps += 1
            self.scale = self.scale + 0.0 * self.steps

        @qjit
        def predict(self, x):
            device = qml.device("default.qubit", wires=1)  # draws its seed from np.random
            jax.debug.callback(report, x)
            return self.scale * qml.QNode(lambda: qml.expval(qml.Z(0)), device)()

    def report(x):
        seen.append(x)

    model = Model()
    for _ in range(2):
        seen = []
        assert model.predict(1.0) == 2 and seen == [1]
        model.fit()


def test_seed_that_is_given_inside_the_function_starts_every_call():
    free = coins(None)
    compiled = qjit(lambda: (coins(5)(), free()))
    first, second = compiled(), compiled()
    assert np.array_equal(first[0], second[0]) and not np.array_equal(first[1], second[1])


@pytest.mark.parametrize("shots", [3, 200])
def test_estimates_of_a_sum_have_the_variance_of_shared_shots(shots):
    x, y, z = qml.X, qml.Y, qml.Z
    groups = [x(0) @ y(1) + 0.5 * y(1) @ z(2) - x(0), y(0) @ y(1) - 2 * y(1) @ x(2), z(0) + z(1)]

    def measured(measure, shots=None):
        @qml.qnode(qml.device("default.qubit", wires=3, seed=2), shots=shots)
        def circuit(angle):
            qml.StronglyEntanglingLayers(angle * np.arange(18).reshape(2, 3, 3), range(3))
            return measure()

        return circuit

    total = qml.sum(*groups)
    mean, *variances = measured(lambda: [qml.expval(total), *map(qml.var, groups)])(0.3)
    found = qjit(jax.vmap(measured(lambda: qml.expval(total), shots)))(np.full(20_000, 0.3))
    assert abs(found.mean() - mean) < 4 * np.sqrt(sum(variances) / shots / 20_000)
    assert np.isclose(found.var(), sum(variances) / shots, rtol=0.05)
