"""A compiled QNode in PyTorch: tensors in, tensors out, and gradients by its autograd."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose

import qjit

torch = pytest.importorskip("torch")


@qml.qnode(qml.device("default.qubit", wires=3))
def model(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def tensor(*shape, dtype=torch.float64):
    values = np.random.default_rng(len(shape)).uniform(-1, 1, shape)
    return torch.tensor(values, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_backward_fills_the_gradients(dtype):
    def slopes(circuit):
        inputs, weights = tensor(3, dtype=dtype), tensor(2, 3, 3, dtype=dtype)
        sum(value**2 for value in circuit(inputs, weights)).backward()
        assert weights.grad.dtype == dtype
        return torch.cat([inputs.grad, weights.grad.ravel()])

    assert_allclose(slopes(qjit.qjit(model)), slopes(model), atol=1e-5)


def test_second_derivatives():
    def curvature(circuit):
        return torch.autograd.functional.hessian(
            lambda x: circuit(x, tensor(1, 3, 3))[0], tensor(3)
        )

    assert_allclose(curvature(qjit.qjit(model)), curvature(model), atol=1e-9)


def test_gradient_by_the_arguments_of_a_complex_result():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def state(angles):
        qml.Rot(angles[0], angles[1], angles[2], 0)
        return qml.state()

    def slope(circuit):
        angles = tensor(3)
        (circuit(angles) * torch.tensor([1 + 2j, 0.5j])).sum().imag.backward()
        return angles.grad

    assert_allclose(slope(qjit.qjit(state)), slope(state), atol=1e-7)


def test_layer_of_a_network_trains_on_batches():
    def losses(circuit):
        torch.manual_seed(0)
        layer = qml.qnn.TorchLayer(circuit, {"weights": (2, 3, 3)})
        network = torch.nn.Sequential(torch.nn.Linear(4, 3), layer, torch.nn.Linear(3, 1))
        optimiser, history = torch.optim.SGD(network.parameters(), 0.1), []
        for size in 8, 8, 8, 5:
            batch = torch.rand(size, 4)
            loss = ((network(batch)[:, 0] - batch.sum(1)) ** 2).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            history.append(loss.item())
        return history

    assert_allclose(losses(qjit.qjit(model)), losses(model), rtol=1e-4)


def test_transformations_of_torch_func():
    def derived(circuit):
        def first(x):
            return circuit(x, tensor(1, 3, 3).detach())[0]

        rows = tensor(4, 3).detach()
        slopes = torch.stack([torch.func.grad(first)(row) for row in rows])
        return slopes, torch.func.jvp(first, (rows[0],), (rows[1],))[1], first, rows

    slopes, change, first, rows = derived(qjit.qjit(model))
    expected = torch.autograd.functional.jacobian(
        lambda x: model(x, tensor(1, 3, 3))[0].sum(), rows
    )
    assert_allclose(slopes, expected, atol=1e-12)
    assert_allclose(change, expected[0] @ rows[1], atol=1e-12)
    assert_allclose(torch.func.vmap(torch.func.grad(first))(rows), expected, atol=1e-12)


def test_complex_arguments_follow_the_conventions_of_pytorch():
    compiled = qjit.qjit(lambda z, x: jnp.exp(z) * z.conj() * x)
    arguments = (tensor(2) * (1 + 2j)).detach().requires_grad_(), tensor(2)
    assert torch.autograd.gradcheck(compiled, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(compiled, arguments)


def test_other_arguments_and_results():
    compiled = qjit.qjit(lambda x, scale, n: {"y": scale * x["a"][:n], "best": x["a"].argmax()})
    x = tensor(3, 2).T[0].detach().requires_grad_()  # strided
    found = compiled({"a": x}, 2.0, torch.tensor(2))
    assert found["best"] == x.argmax() and not found["best"].requires_grad
    assert_allclose(torch.autograd.grad(found["y"].sum(), x)[0], [2, 2, 0])
    with pytest.raises(qjit.CompileError, match="bfloat16 is not supported"):
        qjit.qjit(lambda x: x)(torch.tensor([1.5], dtype=torch.bfloat16))


def test_a_trainable_tensor_that_is_no_argument_is_refused():
    weights = tensor(1, 3, 3)
    with pytest.raises(qjit.CompileError, match="as an argument"):
        qjit.qjit(lambda x: model(x, weights))(tensor(3))


@pytest.mark.slow
def test_pytorch_is_not_imported_for_us():
    script = "import sys, qjit; qjit.qjit(lambda x: x)(1.0); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
