"""QAOA for the maximum cut of a graph with 200 nodes. Each edge runs in its own light cone."""

import jax.numpy as jnp
import networkx as nx
import pennylane as qml

from qjit import for_loop, grad, qjit

GRAPH = nx.Graph(nx.generalized_petersen_graph(100, 13).edges)  # no short cycles
EDGES = len(GRAPH.edges)


@qml.qnode(qml.device("lightning.qubit", wires=200))
def share_cut(angles):
    for node in GRAPH:
        qml.Hadamard(node)
    for gamma, beta in angles:
        for edge in GRAPH.edges:
            qml.IsingZZ(gamma, edge)
        for node in GRAPH:
            qml.RX(beta, node)
    terms = [qml.Z(a) @ qml.Z(b) for a, b in GRAPH.edges]
    return qml.expval(qml.dot([0.5] + [-0.5 / EDGES] * EDGES, [qml.I(0), *terms]))


@qjit
def train(angles):
    angles = for_loop(0, 25, 1)(lambda _, a: a + 0.8 * grad(share_cut)(a))(angles)
    return share_cut(angles)


# The best shares at degree 3 with no short cycles: Wurtz and Love, Phys. Rev. A 103, 042612.
for angles, best in (([[-0.4, 0.6]], 0.6924), ([[-0.4, 1.0], [-0.8, 0.5]], 0.7559)):
    share = train(jnp.array(angles))
    print(f"With {len(angles)} layers it cuts {share * EDGES:.1f} of {EDGES} edges on average")
    assert abs(share - best) < 1e-3
