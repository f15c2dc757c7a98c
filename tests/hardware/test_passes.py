"""What each pass achieves. `test_random_orders` checks that they change no result."""

import pickle

import jax
import numpy as np
import pennylane as qml
import pytest
from scipy.stats import unitary_group

import qjit
from agreement import assert_same
from circuits import loop, qnode, scramble, slopes
from for_hardware import BASIS, PASSES, adder, counts, with_passes
from qjit import passes
from qjit_frontend.quantum.operators.gates import as_operator
from qjit_passes.circuit.decomposition.rules import decompositions
from qjit_passes.circuit.decomposition.search import normal
from qjit_passes.circuit.gates import Gate
from qjit_passes.circuit.gridsynth import approximate
from qjit_runtime.gates import GATES, OPERATORS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CLIFFORD_T = {"Hadamard", "S", "T", "Adjoint(T)", "CNOT", "GlobalPhase"}


def state_of(gates, wires):
    return qnode(lambda *args: (gates(*args), qml.state())[1], wires)


def assert_keeps(gates, wires, *chosen, args=(), atol=1e-11):
    circuit = state_of(gates, wires)
    assert_same(qjit.qjit(with_passes(circuit, *chosen))(*args), circuit(*args), atol)


def total(found, prefix):
    return sum(count for name, count in found.items() if name.startswith(prefix))


@pytest.mark.parametrize(
    ("gates", "left"),
    [
        (lambda w: [qml.CZ([0, 1]), qml.CZ([1, 0])], {}),
        (lambda w: [qml.Toffoli([0, 1, 2]), qml.Toffoli([1, 0, 2])], {}),
        (lambda w: [qml.T(0), qml.CNOT([0, 1]), qml.adjoint(qml.T(0))], {"CNOT": 1}),
        (lambda w: [qml.X(1), qml.CNOT([0, 1]), qml.X(1)], {"CNOT": 1}),
        (lambda w: [qml.X(0), qml.CNOT([0, 1]), qml.X(0)], {"PauliX": 2, "CNOT": 1}),
        (lambda w: [qml.H(w), qml.T(w + 1), qml.H(w)], {"T": 1}),
        (lambda w: [qml.H(w), qml.T(1), qml.H(w)], {"Hadamard": 2, "T": 1}),
        (lambda w: [qml.Z(w), qml.T(1), qml.Z(w)], {"T": 1}),
        (
            lambda w: [qml.H(0), qjit.measure(1), loop(2, lambda _: qml.T(2)), qml.H(0)],
            {"MidMeasureMP": 1, "T": 2},
        ),
        (
            lambda w: loop(
                4, lambda _: [qml.H(0), qml.S(0), qml.T(0), qml.H(1), qml.CZ([0, 1]), qml.H(0)]
            ),
            {"Hadamard": 6, "S": 4, "T": 4, "CZ": 4},
        ),
    ],
)
def test_cancel_inverses(gates, left):
    assert counts(gates, 3, passes.cancel_inverses, args=[0]) == left


@pytest.mark.parametrize(
    ("gates", "left"),
    [
        (lambda x: [qml.RX(x, 0), qml.RX(-x, 0)], {}),
        (
            lambda x: [qml.IsingXX(x, [0, 1]), qml.IsingYY(x, [0, 1]), qml.IsingXX(x, [1, 0])],
            {"IsingXX": 1, "IsingYY": 1},
        ),
        (
            lambda x: [qml.CRot(x, 0.2, 3.0, [0, 1]), qml.adjoint(qml.CRot(2.0, x, 4.0, [0, 1]))],
            {"CRot": 1},
        ),
        (lambda x: [qml.Rot(0.1, 0.0, 0.2, 0), qml.Rot(0.3, np.pi, 0.0, 0)], {"Rot": 1}),
        (lambda x: [qml.RZ(x**k, 0) for k in range(40)], {"RZ": 1}),
        (lambda x: loop(5, lambda i: [qml.RX(x, 0), qml.T(0), qml.RX(0.2, 0)]), {"RX": 7, "T": 5}),
        (
            lambda x: loop(5, lambda i: [qml.RX(x * i, 0), qml.T(0), qml.RX(i, 0)]),
            {"RX": 6, "T": 5},
        ),
    ],
)
def test_merge_rotations(gates, left):
    assert counts(gates, 2, passes.merge_rotations, args=[0.3]) == left
    assert_keeps(
        lambda x: [scramble(2), qml.Barrier(), qml.H(0), gates(x)],
        2,
        passes.merge_rotations,
        args=[0.3],
    )


def test_general_rotations_keep_their_derivative_where_euler_angles_have_none():
    def circuit(x):
        qml.H(0), qml.Rot(0.5, x[0], 0.0, 0), qml.Rot(1.0, x[1], 0.2, 0)
        return qml.expval(qml.Z(0))

    plain, x = qnode(circuit, 1), np.zeros(2)
    assert_same(qjit.qjit(qjit.grad(passes.merge_rotations(plain)))(x), slopes(plain, x), 1e-9)


def matrix(gates, wires):
    ops = [qml.Identity(0), *map(as_operator, gates)]
    return qml.matrix(qml.tape.QuantumScript(ops), wire_order=range(wires))


@pytest.mark.parametrize(
    ("controls", "is_inverted"),
    [((), False), ((), True), ((True,), False), ((True, False), False), ((True,) * 3, False)],
)
def test_every_rule_of_decomposition_is_exact(controls, is_inverted):
    for name in OPERATORS:
        kind, wires = GATES[name], 2 if GATES[name].wires is None else GATES[name].wires
        if 0 < (size := wires + len(controls)) <= 4:
            angles, word = (0.3, 0.8, 1.7)[: kind.parameters], "XY" * kind.has_word
            gate = normal(Gate(name, angles, tuple(range(size)), controls, is_inverted, word))
            ways = list(decompositions(gate))
            assert ways, name
            for parts in ways:
                assert_same(matrix(parts, size), matrix([gate], size))


@pytest.mark.parametrize("wires", [7, 8])
def test_many_controls_with_and_without_a_qubit_to_borrow(wires):
    def gates():
        scramble(wires), qml.MultiControlledX(range(7)), qml.ctrl(qml.RX(0.4, 0), range(1, 7))

    assert_keeps(gates, wires, passes.graph_decomposition(gate_set=BASIS))


def test_a_borrowed_qubit_leaves_only_clifford_gates_and_t():
    found = counts(
        lambda: qml.MultiControlledX(range(12)), 13, passes.graph_decomposition(gate_set=CLIFFORD_T)
    )
    assert set(found) <= CLIFFORD_T and found["T"] + found["Adjoint(T)"] <= 7 * 8 * 11


def test_matrices_states_and_exponentials_become_gates():
    def gates(x):
        qml.StatePrep(np.array([0.6, 0, 0.8j, 0]), [0, 1])
        qml.QubitUnitary(unitary_group.rvs(8, random_state=1), [2, 0, 1])
        qml.ctrl(qml.QubitUnitary(qml.matrix(qml.IsingXY(x, [0, 1])), [0, 1]), 2)
        qml.DiagonalQubitUnitary(np.exp(1j * np.arange(4)), [0, 2])
        qml.evolve(qml.X(0) + qml.Z(0) @ qml.Y(1), x)

    decompose = passes.graph_decomposition(gate_set=BASIS)
    assert set(counts(gates, 3, decompose, args=[0.3])) == BASIS
    assert_keeps(gates, 3, decompose, args=[0.3], atol=1e-7)


def test_scopes_around_loops_that_carry_values_become_gates():
    def walk(n):
        @qml.while_loop(lambda k, angle: k < n)
        def step(k, angle):
            qml.RX(angle, k % 2), qml.CNOT([k % 2, 1 - k % 2])
            return k + 1, 1.5 * angle

        step(0, 0.3)

    def gates(n, value):
        scramble(3), qml.ctrl(qml.adjoint(walk), 2, value)(n)

    assert_keeps(gates, 3, passes.ions_decomposition, args=[4, False])
    assert set(counts(gates, 3, passes.ions_decomposition, args=[4, False])) == {
        "RX",
        "RY",
        "MS",
        "GlobalPhase",
    }


def test_costs_and_own_rules_choose_the_decomposition():
    def by_cz(wires):
        qml.RY(-np.pi / 2, wires[1]), qml.CZ(wires), qml.RY(np.pi / 2, wires[1])

    def halves(angle, wires):
        qml.RZ(angle / 2, wires), qml.RZ(angle / 2, wires), qml.GlobalPhase(-angle / 2)

    def gates(x):
        qml.SWAP([0, 1]), qml.PhaseShift(x, 1)

    def after(costs, **rules):
        decompose = passes.graph_decomposition(
            gate_set=costs | {"RZ": 1, "GlobalPhase": 0}, **rules
        )
        assert_keeps(lambda x: (qml.H(0), gates(x)), 2, decompose, args=[0.3])
        return {
            k: n for k, n in counts(gates, 2, decompose, args=[0.3]).items() if k != "GlobalPhase"
        }

    assert after({"H": 1, qml.CZ: 1, qml.CY: 9}) == {"Hadamard": 6, "CZ": 3, "RZ": 1}
    assert after({"H": 1, qml.CZ: 9, qml.CY: 1}) == {"CY": 3, "RZ": 7}
    assert after({"H": 2, "RY": 1, "CZ": 1}, alt_decomps={qml.CNOT: [by_cz]}) == {
        "RY": 6,
        "CZ": 3,
        "RZ": 1,
    }
    assert after({"H": 1, "CNOT": 1}, fixed_decomps={"PhaseShift": halves}) == {"CNOT": 3, "RZ": 2}


def test_a_rule_for_a_template():
    rules = {qml.QFT: lambda wires, **_: qml.X(wires[0])}
    decompose = passes.graph_decomposition(gate_set={"X"}, fixed_decomps=rules)
    assert counts(lambda: qml.QFT([0, 1]), 2, decompose, result=qml.probs) == {"PauliX": 1}


def test_a_gate_set_that_is_too_small_is_an_error_or_a_warning():
    with pytest.raises(qjit.CompileError, match=r"test_passes.py:\d+: RX cannot be made of"):
        counts(lambda: qml.RX(0.3, 0), 1, passes.graph_decomposition(gate_set=CLIFFORD_T))
    with pytest.warns(UserWarning, match="up to a global phase"):
        assert counts(lambda: qml.X(0), 1, passes.graph_decomposition(gate_set=["RX"])) == {"RX": 1}


def test_diagonalised_measurements_come_between_the_other_passes():
    def circuit(x, wire):
        qml.RX(x, 0), qml.RY(x, wire), qml.H(wire)
        return qml.expval(qml.Y(0) @ qml.X(wire) + 2 * qml.Y(0)), qml.var(qml.X(wire))

    plain, steps = qnode(circuit, 2), [passes.cancel_inverses, passes.diagonalize_measurements]
    for order, hadamards in ((steps, 3), (steps[::-1], 3), ([*steps, passes.to_ppr], 0)):
        compiled = qjit.qjit(with_passes(plain, *order))
        assert_same(compiled(0.3, 1), plain(0.3, 1))
        assert qjit.specs(compiled)(0.3, 1).resources.gate_types.get("Hadamard", 0) == hadamards
    with pytest.raises(RuntimeError, match="two of their wires are the same"):
        compiled(0.3, 0)
    with pytest.raises(qjit.CompileError, match="one wire has PauliX and PauliZ"):
        counts(
            list, 1, passes.diagonalize_measurements, result=lambda: qml.expval(qml.X(0) + qml.Z(0))
        )


def test_states_are_followed_through_swaps_and_resets():
    def gates(x):
        qml.H(0), qml.X(1), qml.SWAP([0, 1]), qml.CNOT([0, 2]), qml.RY(x, 0), qml.CNOT([0, 1])
        qml.CNOT([0, 2]), qjit.measure(2, reset=True), qml.CNOT([2, 0])

    found = counts(gates, 3, passes.disentangle_cnot, passes.disentangle_swap, args=[0.3])
    assert found["CNOT"] == 1 and "SWAP" not in found


@pytest.mark.parametrize(
    ("masks", "most"), [(range(1, 16), 14), ([m for m in range(64) if m.bit_count() == 2], 20)]
)
def test_parity_synthesis_reaches_the_best_known_counts(masks, most):
    def gates(x):
        for mask in masks:
            qml.MultiRZ.compute_decomposition(x * mask, [w for w in range(6) if mask >> w & 1])

    assert counts(gates, 6, passes.parity_synth, args=[0.1])["CNOT"] <= most
    assert_keeps(lambda x: (scramble(6), gates(x)), 6, passes.parity_synth, args=[0.1])


@pytest.mark.parametrize(("bits", "most"), [(2, 16), (8, 64)])
def test_t_counts_of_adders(bits, most):
    steps = [passes.to_ppr, passes.commute_ppr, passes.merge_ppr_ppm, passes.reduce_t_depth]
    for chosen in (steps, steps[-1:]):
        assert total(counts(lambda: adder(bits), 2 * bits + 2, *chosen), "PPR-pi/8") <= most
    assert_keeps(lambda: (scramble(6), adder(2)), 6, *steps)


def test_ppm_specs_has_depths_and_weights():
    def circuit():
        qml.Toffoli.compute_decomposition([0, 1, 2])
        return [qjit.measure(wire) for wire in range(3)]

    merged = with_passes(qnode(circuit, 3), passes.commute_ppr, passes.merge_ppr_ppm)
    assert passes.ppm_specs(merged) == {
        "circuit_0": {
            "logical_qubits": 3,
            "num_of_ppm": 3,
            "depth_ppm": 1,
            "pi8_ppr": 7,
            "depth_pi8_ppr": 1,
            "max_weight_pi8": 3,
        }
    }
    assert qjit.specs(passes.ppr_to_ppm(merged), "user")().resources.magic_states == 7


@pytest.mark.parametrize("device", ["default.qubit", "default.mixed", "default.tensor"])
def test_gadgets_run_with_shots_and_on_other_methods(device):
    def circuit():
        qml.H(0), qml.T(0), qml.H(0), qml.CNOT([0, 1])
        qml.cond(qml.measure(0), qml.H)(1)
        return qml.expval(qml.Z(1))

    compiled = qjit.qjit(
        qml.set_shots(passes.ppm_compilation(qnode(circuit, 2, device)), 4000), seed=1
    )
    assert_same(compiled(), np.cos(np.pi / 8) ** 2, 0.04)


@pytest.mark.parametrize("steps", [[], [passes.merge_ppr_ppm]])
def test_pauli_measurements_postselect(steps):
    def circuit():
        qml.Y(0), qml.pauli_measure("YZ", [0, 1], postselect=1), qml.H(1)
        qml.pauli_measure("XX", [0, 1], postselect=0)
        return qml.expval(qml.X(0) @ qml.X(1))

    assert_same(qjit.qjit(with_passes(qnode(circuit, 2), *steps))(), 1.0)


@pytest.mark.parametrize("epsilon", [1e-2, 1e-6, 1e-10])
def test_gridsynth_is_close_and_short(epsilon):
    for angle in (0.1, 0.9, 2.5, -7.0, 1e6, np.pi / 4):
        names, phase = approximate(angle, epsilon)
        made = matrix([Gate(name, (), (0,)) for name in names], 1) * np.exp(-1j * phase)
        assert np.linalg.norm(made - qml.RZ(angle, 0).matrix(), 2) <= epsilon * 1.001
        assert names.count("T") <= 3 * np.log2(1 / epsilon) + 10
    assert names == ["T"]


def test_gridsynth_at_run_time():
    def gates(x):
        qml.H(0), qml.H(1), qml.PhaseShift(x, 0), qml.ctrl(loop, 1)(2, lambda i: qml.RZ(x + i, 0))

    synthesise = passes.gridsynth(epsilon=1e-8, ppr_basis=True)
    assert_keeps(gates, 2, synthesise, args=[0.3], atol=1e-7)
    assert not total(counts(gates, 2, passes.to_ppr, synthesise, args=[0.3]), "PPR-Phi-w1")
    circuit = synthesise(qnode(lambda x: (gates(x), qml.expval(qml.X(0)))[1], 2))
    with pytest.raises(qjit.DifferentiableCompileError, match="gridsynth"):
        qjit.qjit(qjit.grad(circuit))(0.3)
    with pytest.raises(ValueError, match="rotation by nan"):
        qjit.qjit(circuit)(np.nan)


@pytest.mark.parametrize(
    "name",
    [
        "ions_decomposition",
        "reduce_t_depth",
        "parity_synth",
        "disentangle_swap",
        "graph_decomposition",
    ],
)
def test_passes_work_on_tapes_and_on_devices_in_python(name):
    def circuit(x):
        (
            qml.RY(x, "a"),
            qml.SWAP(["a", "b"]),
            qml.QFT(["a", "b"]),
            qml.RZ(x, "b"),
            qml.CNOT(["a", "b"]),
        )
        return qml.expval(qml.X("a") @ qml.Y("b"))

    plain, x = qnode(circuit, ["a", "b"]), qml.numpy.array(0.3)
    assert_same(float(qml.grad(PASSES[name](plain))(x)), float(qml.grad(plain)(x)))
    assert_same(qjit.qjit(PASSES[name](qnode(circuit, ["a", "b"], "foreign")))(0.3), plain(0.3))
    followed = qml.decompose(PASSES[name](plain), gate_set=BASIS)
    assert_same(qjit.qjit(followed)(0.3), plain(0.3))


def test_a_pass_that_measures_refuses_a_tape():
    with pytest.raises(qjit.CompileError, match="cannot work on a tape"):
        passes.ppr_to_ppm(state_of(lambda: qml.T(0), 1))()


def test_every_way_to_ask_for_a_pass():
    circuit = state_of(lambda: [qml.CNOT([0, 1]), qml.T(1)], 2)
    options = {"commute_ppr": {"max-pauli-size": 1}}
    narrow = [
        qml.transforms.commute_ppr(circuit, max_pauli_size=1),
        passes.apply_pass("commute-ppr", max_pauli_size=1)(circuit),
        passes.commute_ppr(max_pauli_size=1)(lambda: circuit()),
        qjit.qjit(circuit, circuit_transform_pipeline=options),
        pickle.loads(pickle.dumps(passes.commute_ppr(max_pauli_size=1)))(circuit),
        qml.CompilePipeline(passes.to_ppr, passes.commute_ppr(max_pauli_size=1))(circuit),
    ]
    assert all("PPR-pi/8-w1" in qjit.specs(x, "user")().resources.gate_types for x in narrow)
    assert "RZ" not in counts(lambda: qml.RZ(0.3, 0), 1, qml.transforms.gridsynth(epsilon=0.01))


def test_passes_under_vmap_and_jax():
    circuit = qnode(lambda x: (qml.RX(x, 0), qml.T(0), qml.H(0), qml.expval(qml.Z(0)))[-1], 1)
    compiled, xs = qjit.qjit(passes.ppm_compilation(circuit)), np.linspace(0, 1, 20)
    assert_same(jax.vmap(compiled)(xs), circuit(xs))
    assert_same(compiled(xs), circuit(xs))
    assert_same(jax.grad(jax.grad(compiled))(0.3), -circuit(0.3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: passes.gridsynth(epsilon=0), "epsilon must be"),
        (lambda: passes.commute_ppr(max_pauli_size=-1), "0 or more"),
        (lambda: passes.ppr_to_ppm(decompose_method="other"), "must be one of"),
        (lambda: passes.diagonalize_measurements(to_eigvals=True), "to_eigvals=False"),
        (lambda: passes.graph_decomposition(gate_set={"RX": -1}), "costs"),
        (lambda: passes.apply_pass("unknown"), "no pass called"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ValueError, match=message):
        make()
