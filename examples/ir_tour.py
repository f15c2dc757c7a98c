"""Follows a gradient through the compiler, edits its IR, and adds a pass."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from xdsl.dialects.builtin import StringAttr
from xdsl.passes import ModulePass

from qjit import debug, draw, grad, qjit


@qml.qnode(qml.device("lightning.qubit", wires=1))
def circuit(x):
    qml.RX(jnp.sum(jnp.sin(x)), 0)
    return qml.expval(qml.Z(0))


def show(stage, explanation, *words):
    print(f"\n{stage}: {explanation}")
    for line in debug.get_compilation_stage(slope, stage).splitlines():
        if any(word in line for word in words):
            print("   ", line.strip()[:120])


x = np.array([0.1, 0.2, 0.3])
slope = qjit(grad(circuit), keep_intermediate=True)
assert np.allclose(slope(x), -np.sin(np.sin(x).sum()) * np.cos(x))

show("capture", "gates act on a register, and the gradient is a request", "quantum.", "gradient.")
show("bufferize", "tensors become buffers", "memref.alloc")
show("deallocate", "each is freed after its last use", "dealloc", "release")
show("differentiate", "a forward and a reverse sweep share a tape", "func.func", '"tape.')
show("llvm", "the simulator is a library, reached through the register", "@qjit_sim", "call void %")
print(f"\nAll of it, with the source beside it: {(slope.workspace / 'index.html').as_uri()}")

# Edit a stage as text. The later stages run again, so the gradient is that of the new program.
debug.replace_ir(slope, "capture", slope.mlir.replace("math.sin", "math.exp"))
print("\nWith exp in place of sin:", slope(x))
assert np.allclose(slope(x), -np.sin(np.exp(x).sum()) * np.exp(x))


class TurnAboutY(ModulePass):
    """An xDSL pass that makes each RX an RY."""

    name = "turn-about-y"

    def apply(self, context, module):
        for op in module.walk():
            if op.name == "quantum.gate" and op.attributes["gate"].data == "RX":
                op.attributes["gate"] = StringAttr("RY")


drawing = draw(qjit(circuit, pipelines=[("capture", [TurnAboutY()])]))(x)
print("With a pass of our own:", drawing)
assert "RY" in drawing
