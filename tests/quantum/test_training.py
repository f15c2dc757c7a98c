"""Whole variational workflows, each checked against plain PennyLane or a closed form."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import optax
import pennylane as qml
import scipy.optimize

import qjit
from agreement import assert_same, by_jax
from circuits import backprop, ising_chain, lightning, qnode, ry_ladder, uniform


def test_vqe_h2_with_optax_loop():
    """Finds the H2 ground state with the whole optax training loop compiled."""
    molecule = qml.qchem.Molecule(["H", "H"], np.array([[0.0, 0.0, 0.0], [0.0, 0.0, 1.39]]))
    hamiltonian, n = qml.qchem.molecular_hamiltonian(molecule)
    singles, doubles = qml.qchem.excitations(2, n)
    occupation = qml.qchem.hf_state(2, n)
    optimizer, steps = optax.sgd(0.4, momentum=0.3), 25

    def circuit(theta):
        qml.AllSinglesDoubles(theta, range(n), occupation, singles=singles, doubles=doubles)
        return qml.expval(hamiltonian)

    energy = lightning(circuit, n)

    @qjit.qjit
    def train(theta):
        @qjit.for_loop(0, steps, 1)
        def step(i, theta, state, history):
            value, gradient = qjit.value_and_grad(energy)(theta)
            updates, state = optimizer.update(gradient, state)
            return optax.apply_updates(theta, updates), state, history.at[i].set(value)

        theta, _, history = step(theta, optimizer.init(theta), jnp.zeros(steps))
        return theta, history

    theta = start = jnp.array([0.05, -0.03, 0.0])
    state, history = optimizer.init(theta), []
    plain = qnode(circuit, n)
    for _ in range(steps):
        value, gradient = plain(np.asarray(theta)), backprop(plain)(theta)
        updates, state = optimizer.update(gradient, state)
        theta = optax.apply_updates(theta, updates)
        history.append(value)
    exact = np.linalg.eigvalsh(qml.matrix(hamiltonian, wire_order=range(n)))[0]
    assert abs(history[-1] - exact) < 1e-6

    assert_same(train(start), (theta, np.array(history)))


def test_qaoa_maxcut():
    """Trains two QAOA layers on a five-node graph and reads out the distribution over cuts."""
    graph = nx.Graph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3)])
    cost_h, mixer_h = qml.qaoa.maxcut(graph)

    def ansatz(angles):
        for wire in range(5):
            qml.Hadamard(wire)
        for gamma, beta in angles:
            qml.qaoa.cost_layer(gamma, cost_h)
            qml.qaoa.mixer_layer(beta, mixer_h)

    def cost(angles):
        ansatz(angles)
        return qml.expval(cost_h)

    def cuts(angles):
        ansatz(angles)
        return qml.probs(wires=range(5))

    @qjit.qjit
    def solve(angles):
        @qjit.for_loop(0, 15, 1)
        def descend(_, angles):
            return angles - 0.03 * qjit.grad(lightning(cost, 5))(angles)

        angles = descend(angles)
        return angles, lightning(cuts, 5)(angles)

    angles = start = jnp.array([[0.4, -0.5], [0.7, -0.2]])
    gradient = backprop(qnode(cost, 5))
    for _ in range(15):
        angles = angles - 0.03 * gradient(angles)

    assert_same(solve(start), (angles, qnode(cuts, 5)(np.asarray(angles))))


def test_reuploading_classifier_between_dense_layers():
    """Takes the batch loss and gradient of a dense-quantum-dense model with pytree weights."""

    def circuit(features, weights):
        for layer in weights:
            qml.AngleEmbedding(features, wires=range(2), rotation="Y")
            for wire in range(2):
                qml.Rot(*layer[wire], wires=wire)
            qml.CZ([0, 1])
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    def make_loss(qnode, vmap):
        def model(params, x):
            features = jnp.tanh(x @ params["encoder"]["w"] + params["encoder"]["b"])
            readout = jnp.stack(qnode(features, params["circuit"]))
            return readout @ params["head"][0] + params["head"][1]

        def loss(params, xs, labels):
            logits = vmap(model, in_axes=(None, 0))(params, xs)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        return loss

    params = {
        "encoder": {"w": uniform(1, 4, 2), "b": uniform(2, 2)},
        "circuit": uniform(3, 2, 2, 3),
        "head": (uniform(4, 2, 3), uniform(5, 3)),
    }
    batch = uniform(6, 6, 4), jnp.array([0, 2, 1, 1, 0, 2])
    expected = by_jax(jax.value_and_grad(make_loss(qnode(circuit, 2), jax.vmap)), params, *batch)

    @qjit.qjit
    def loss_and_gradient(params, xs, labels):
        return qjit.value_and_grad(make_loss(lightning(circuit, 2), qjit.vmap))(params, xs, labels)

    assert_same(loss_and_gradient(params, *batch), expected)


def test_trotter_product_with_trainable_time():
    """Differentiates a magnetisation with respect to the time of a second-order TrotterProduct."""
    hamiltonian = ising_chain(3, 0.8)

    def circuit(time):
        qml.TrotterProduct(hamiltonian, time, n=3, order=2)
        return qml.expval(qml.Z(1))

    expected = qnode(circuit, 3)(0.9), backprop(qnode(circuit, 3))(0.9)

    @qjit.qjit
    def magnetisation_and_rate(time):
        return qjit.value_and_grad(lightning(circuit, 3))(time)

    assert_same(magnetisation_and_rate(0.9), expected)


def test_amplitude_embedding_input_saliency():
    """Differentiates a classifier score with respect to its amplitude-encoded input and weights."""

    def circuit(pixels, weights):
        qml.AmplitudeEmbedding(pixels, wires=range(3), pad_with=0.0, normalize=True)
        qml.StronglyEntanglingLayers(weights, wires=range(3))
        return qml.expval(qml.Z(0))

    args = uniform(10, 6), uniform(11, 1, 3, 3)
    expected = by_jax(jax.grad(qnode(circuit, 3), argnums=(0, 1)), *args)

    @qjit.qjit
    def saliency(pixels, weights):
        return qjit.grad(lightning(circuit, 3), argnums=(0, 1))(pixels, weights)

    assert_same(saliency(*args), expected)


def test_qubit_unitary_from_trainable_generator():
    """Trains a two-qubit gate given as the matrix exponential of a weighted Pauli sum."""
    words = [qml.X(0) @ qml.Y(1), qml.Z(0) @ qml.X(1), qml.Y(0) @ qml.I(1)]
    generators = np.array([qml.matrix(word, wire_order=[0, 1]) for word in words])

    def circuit(coefficients):
        qml.Hadamard(0)
        unitary = jax.scipy.linalg.expm(-1j * jnp.tensordot(coefficients, generators, axes=1))
        qml.QubitUnitary(unitary, wires=[0, 1])
        return qml.expval(qml.Z(0) @ qml.Z(1))

    coefficients = jnp.array([0.3, -0.6, 0.45])
    expected = by_jax(jax.value_and_grad(qnode(circuit, 2)), coefficients)

    @qjit.qjit
    def cost_and_gradient(coefficients):
        return qjit.value_and_grad(lightning(circuit, 2))(coefficients)

    assert_same(cost_and_gradient(coefficients), expected)


def test_natural_gradient_descent():
    """Preconditions gradient steps with qml.metric_tensor and jnp.linalg.solve."""

    def ansatz(theta):
        qml.RY(theta[0], 0)
        qml.RY(theta[1], 1)
        qml.CNOT([0, 1])
        qml.RX(theta[2], 0)
        qml.RY(theta[3], 1)

    def circuit(theta):
        ansatz(theta)
        return qml.expval(ising_chain(2, 0.6))

    def prepared(theta):
        ansatz(theta)
        return qml.state()

    def step(theta, metric, gradient):
        return theta - 0.05 * jnp.linalg.solve(metric + 1e-3 * jnp.eye(4), gradient)

    @jax.jit
    def plain_step(theta):
        state = qnode(prepared, 2)
        tangents = jax.jacfwd(state)(theta)
        phases = tangents.conj().T @ state(theta)
        metric = (tangents.conj().T @ tangents - jnp.outer(phases, phases.conj())).real
        same_layer = np.kron(np.eye(2), np.ones((2, 2)))
        return step(theta, metric * same_layer, jax.grad(qnode(circuit, 2))(theta))

    expected = start = jnp.array([0.4, 0.9, -0.3, 0.2])
    for _ in range(4):
        expected = plain_step(expected)

    energy = lightning(circuit, 2)

    @qjit.qjit
    def train(theta):
        @qjit.for_loop(0, 4, 1)
        def descend(_, theta):
            metric = qml.metric_tensor(energy, approx="block-diag")(theta)
            return step(theta, metric, qjit.grad(energy)(theta))

        return descend(theta)

    assert_same(train(start), expected)


def test_hessian_spectrum():
    """Computes the Hessian of an energy and its eigenvalues to classify a point."""

    def circuit(theta):
        ry_ladder(theta.reshape(2, 2))
        return qml.expval(ising_chain(2, 0.7))

    theta = uniform(12, 4)
    hessian = by_jax(jax.hessian(qnode(circuit, 2)), theta)

    @qjit.qjit
    def curvature(theta):
        hessian = qjit.jacobian(qjit.grad(lightning(circuit, 2)))(theta)
        return hessian, jnp.linalg.eigvalsh(hessian)

    assert_same(curvature(theta), (hessian, np.linalg.eigvalsh(hessian)))


def test_spsa_with_jax_random_and_scan():
    """Runs SPSA in jax.lax.scan, drawing the start and the perturbations with jax.random."""

    def circuit(weights):
        ry_ladder(weights)
        return qml.expval(ising_chain(3, 1.0))

    def spsa(energy, key):
        def step(weights, key):
            direction = jax.random.rademacher(key, weights.shape, dtype=float)
            up, down = energy(weights + 0.1 * direction), energy(weights - 0.1 * direction)
            return weights - 0.05 * (up - down) / 0.2 * direction, (up + down) / 2

        start_key, walk_key = jax.random.split(key)
        start = 0.3 * jax.random.normal(start_key, (2, 3))
        return jax.lax.scan(step, start, jax.random.split(walk_key, 20))

    key = jax.random.PRNGKey(3)
    expected = spsa(qnode(circuit, 3), key)

    assert_same(qjit.qjit(lambda key: spsa(lightning(circuit, 3), key))(key), expected)


def test_autograph_line_search():
    """Writes a brickwork ansatz and a backtracking line search with plain for, if and while."""

    def circuit(weights):
        for layer in range(2):
            for wire in range(3):
                qml.RY(weights[layer, wire], wires=wire)
            if layer % 2 == 0:
                qml.CNOT([0, 1])
            else:
                qml.CNOT([1, 2])
        return qml.expval(ising_chain(3, 0.5))

    def minimise(energy, gradient, weights, steps):
        halvings = 0
        for _ in range(steps):
            current, slope, rate = energy(weights), gradient(weights), 2.0
            while energy(weights - rate * slope) > current - 0.3 * rate * jnp.sum(slope**2):
                rate = rate / 2
                halvings += 1
            weights = weights - rate * slope
        return weights, halvings

    start, plain = uniform(13, 2, 3), qnode(circuit, 3)
    expected = minimise(plain, backprop(plain), start, 4)
    energy = lightning(circuit, 3)

    @qjit.qjit(autograph=True)
    def train(weights, steps):
        return minimise(energy, qjit.grad(energy), weights, steps)

    assert_same(train(start, 4), expected)


def test_scipy_bfgs_around_a_compiled_energy():
    """Hands a compiled energy and jax.grad of it to scipy.optimize.minimize."""
    hamiltonian = ising_chain(2, 0.9)

    def circuit(theta):
        ry_ladder(theta.reshape(2, 2))
        return qml.expval(hamiltonian)

    start = np.array([0.5, 0.2, 0.1, 0.4])
    exact = np.linalg.eigvalsh(qml.matrix(hamiltonian))[0]
    slope = backprop(qnode(circuit, 2))(start)

    energy = qjit.qjit(lightning(circuit, 2))
    gradient = jax.jit(jax.grad(energy))
    result = scipy.optimize.minimize(energy, start, jac=gradient, method="BFGS", tol=1e-7)

    assert_same(gradient(start), slope)
    assert_same(result.fun, exact)


def test_existing_default_qubit_model():
    """Adds qjit to an existing default.qubit model without changing its device."""

    def circuit(x, weights):
        qml.AngleEmbedding(x, wires=range(3))
        qml.BasicEntanglerLayers(weights, wires=range(3), rotation=qml.RY)
        return qml.expval(qml.Z(0) @ qml.Z(2))

    args = uniform(14, 3), uniform(15, 2, 3)
    expected = qnode(circuit, 3)(*args), backprop(qnode(circuit, 3), argnums=1)(*args)
    model = qml.QNode(circuit, qml.device("default.qubit", wires=3))

    @qjit.qjit
    def score_and_gradient(x, weights):
        return qjit.value_and_grad(model, argnums=1)(x, weights)

    assert_same(score_and_gradient(*args), expected)


def test_pennylane_transforms_on_a_trained_circuit():
    """Stacks cancel_inverses, merge_rotations and split_non_commuting under a gradient."""

    def circuit(theta):
        qml.Hadamard(0)
        qml.Hadamard(0)
        qml.RX(theta[0], 0)
        qml.RX(theta[1], 0)
        qml.CNOT([0, 1])
        qml.RY(theta[2], 1)
        qml.RY(0.25, 1)
        return qml.expval(0.5 * qml.Z(0) + qml.Y(0) @ qml.X(1) - 0.3 * qml.Z(1))

    def transformed():
        qnode = qml.transforms.cancel_inverses(lightning(circuit, 2))
        return qml.transforms.split_non_commuting(qml.transforms.merge_rotations(qnode))

    theta = np.array([0.3, 0.5, -0.8])
    expected = qnode(circuit, 2)(theta), backprop(qnode(circuit, 2))(theta)

    @qjit.qjit
    def cost_and_gradient(theta):
        return qjit.value_and_grad(transformed())(theta)

    assert_same(cost_and_gradient(theta), expected)


def test_adaptive_ansatz_with_runtime_wires():
    """Grows an ansatz by picking the wire pair with the steepest gradient, without recompiling."""
    pool, rounds = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2]]), 3
    couplings = [qml.Z(int(a)) @ qml.Z(int(b)) for a, b in pool]
    hamiltonian = qml.dot([0.9, -0.5, 1.3, 0.2, -0.7], couplings)
    hamiltonian = hamiltonian - qml.sum(*(qml.X(wire) for wire in range(4)))

    def entangle(angle, a, b):
        qml.CNOT([a, b])
        qml.RY(angle, b)
        qml.CZ([a, b])
        qml.RY(-angle, b)
        qml.CZ([a, b])
        qml.CNOT([a, b])

    def plain_circuit(angles, pairs):
        for wire in range(4):
            qml.RY(1.0 + 0.2 * wire, wire)
        for angle, (a, b) in zip(angles, pairs, strict=True):
            entangle(angle, int(a), int(b))
        return qml.expval(hamiltonian)

    angles, pairs = [], []
    for _ in range(rounds):
        trial, gradient = np.array([*angles, 0.0]), backprop(qnode(plain_circuit, 4))
        slopes = np.array([gradient(trial, [*pairs, pair])[-1] for pair in pool])
        best = np.argmax(np.abs(slopes))
        angles.append(-0.15 * slopes[best])
        pairs.append(pool[best])

    @qml.qnode(qml.device("lightning.qubit", wires=4))
    def energy(angles, pairs, length):
        for wire in range(4):
            qml.RY(1.0 + 0.2 * wire, wire)

        @qjit.for_loop(0, length, 1)
        def apply(i):
            entangle(angles[i], pairs[i, 0], pairs[i, 1])

        apply()
        return qml.expval(hamiltonian)

    @qjit.qjit
    def grow(pool):
        @qjit.for_loop(0, rounds, 1)
        def add_gate(i, angles, pairs):
            def slope(pair):
                return qjit.grad(energy)(angles, pairs.at[i].set(pair), i + 1)[i]

            slopes = qjit.vmap(slope)(pool)
            best = jnp.argmax(jnp.abs(slopes))
            return angles.at[i].set(-0.15 * slopes[best]), pairs.at[i].set(pool[best])

        return add_gate(jnp.zeros(rounds), jnp.zeros((rounds, 2), dtype=int))

    assert_same(grow(jnp.asarray(pool)), (np.array(angles), np.array(pairs)))


def test_gradient_through_a_self_consistency_loop():
    """Differentiates a mean-field fixed point that a while_loop iterates until it converges."""

    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def magnetisation(angle):
        qml.RY(angle, 0)
        return qml.expval(qml.Z(0))

    def fixed_point(coupling):
        @qjit.while_loop(lambda m, change: change > 1e-13)
        def iterate(m, change):
            updated = magnetisation(0.3 + coupling * m)
            return updated, jnp.abs(updated - m)

        return iterate(0.5, 1.0)[0]

    coupling = 0.6
    m = scipy.optimize.brentq(lambda m: np.cos(0.3 + coupling * m) - m, 0, 1, xtol=1e-14)
    sine = np.sin(0.3 + coupling * m)

    @qjit.qjit
    def response(coupling):
        return qjit.value_and_grad(fixed_point)(coupling)

    assert_same(response(coupling), (m, -m * sine / (1 + coupling * sine)))
