"""A training step of a 6-qubit `TorchLayer` on batches of 64: compiled, and in plain PennyLane."""

import statistics

import pennylane as qml
import timing
import torch

from qjit import qjit

WIRES, LAYERS, BATCH, ROUNDS = 6, 3, 64, 3


def circuit(inputs, weights):
    qml.AngleEmbedding(inputs, range(WIRES))
    qml.StronglyEntanglingLayers(weights, range(WIRES))
    return [qml.expval(qml.Z(wire)) for wire in range(WIRES)]


def step_of(qnode):
    torch.manual_seed(0)
    layer = qml.qnn.TorchLayer(qnode, {"weights": (LAYERS, WIRES, 3)})
    network = torch.nn.Sequential(torch.nn.Linear(4, WIRES), layer, torch.nn.Linear(WIRES, 1))
    optimiser, batch = torch.optim.SGD(network.parameters(), 0.1), torch.rand(BATCH, 4)

    def step():
        optimiser.zero_grad()
        loss = ((network(batch)[:, 0] - batch.sum(1)) ** 2).mean()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def main():
    qnodes = {
        name: qml.QNode(circuit, qml.device(name, wires=WIRES))
        for name in ("default.qubit", "lightning.qubit")
    }
    steps = {
        name: step_of(x) for name, x in (qnodes | {"qjit": qjit(qnodes["default.qubit"])}).items()
    }
    torch.testing.assert_close(
        *[[steps[name](), steps[name]()] for name in ("qjit", "default.qubit")], rtol=1e-4, atol=0
    )
    rounds = [{name: timing.median_call(x) for name, x in steps.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) for name in steps}
    for name, seconds in times.items():
        print(f"{name:16} {1e3 * seconds:8.2f} ms {seconds / times['qjit']:7.1f}x")


if __name__ == "__main__":
    main()
