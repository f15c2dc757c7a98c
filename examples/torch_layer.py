"""A compiled QNode as a layer of a PyTorch network. It needs `pip install torch`."""

import pennylane as qml
import torch

from qjit import qjit

WIRES = 4


@qjit
@qml.qnode(qml.device("default.qubit", wires=WIRES))
def circuit(inputs, weights):
    qml.AngleEmbedding(inputs, range(WIRES))
    qml.StronglyEntanglingLayers(weights, range(WIRES))
    return [qml.expval(qml.Z(wire)) for wire in range(WIRES)]


torch.manual_seed(0)
network = torch.nn.Sequential(
    torch.nn.Linear(2, WIRES),
    qml.qnn.TorchLayer(circuit, {"weights": (2, WIRES, 3)}),
    torch.nn.Linear(WIRES, 2),
)
optimiser = torch.optim.Adam(network.parameters(), 0.05)

# The task: is a point inside a circle?
points = 2 * torch.rand(512, 2) - 1
labels = (points.norm(dim=1) < 0.8).long()

for _ in range(30):
    for batch in torch.randperm(len(points)).split(64):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(points[batch]), labels[batch]).backward()
        optimiser.step()

accuracy = (network(points).argmax(dim=1) == labels).float().mean().item()
print(f"accuracy: {accuracy:.1%}")
assert accuracy > 0.9
