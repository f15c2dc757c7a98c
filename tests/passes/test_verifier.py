"""IR from outside is checked against the declarations, and the compiler's own keeps to them."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from circuits import loop, qnode, scramble
from qjit_passes import ops
from qjit_passes.dialects.define import DECLARED
from qjit_passes.ir.effects import EFFECTS
from qjit_passes.ir.text import parse_module
from qjit_passes.pipeline import PASSES

REGISTER = "!quantum.register"
TYPES = {"%q": REGISTER, "%x": "f64", "%w": "i64", "%v": "i64", "%s": "f32", "%ws": "tensor<2xi64>"}
TYPES |= {"%m": "tensor<2x2xcomplex<f64>>"}


def function_with(name, operands, attributes="", result=""):
    arguments = ", ".join(f"{value}: {type}" for value, type in TYPES.items() if value != "%q")
    types = ", ".join(TYPES[operand] for operand in operands.split())
    op = f'"{name}"({operands.replace(" ", ", ")}) {{{attributes}}} : ({types}) -> ({result})'
    return f"""func.func @f({arguments}) {{
        %q = "quantum.alloc"() {{qubits = 2}} : () -> {REGISTER}
        {"%r = " * bool(result)}{op}
        func.return
    }}"""


def table(header, wires):
    headers = f"headers = dense<[[{header}, 0, 0, 0, 0, 0, 0]]> : tensor<1x8xi64>"
    return f"{headers}, wires = dense<{wires}> : tensor<{len(wires)}xi64>"


FAULTS = {
    'no gate called "Wobble"': ("quantum.gate", "%q %w", 'gate = "Wobble"'),
    "RX needs 1 parameters, not 0": ("quantum.gate", "%q %w", 'gate = "RX"'),
    "RX needs 1 parameters, not 2": ("quantum.gate", "%q %x %x %w", 'gate = "RX"'),
    "CNOT needs 2 wires, not 1": (
        "quantum.gate",
        "%q %w %v",
        'gate = "CNOT", controls = array<i64: 1>',
    ),
    "needs a word": ("quantum.gate", "%q %x %w %v", 'gate = "PauliRot", word = "XQ"'),
    "needs the attribute 'gate'": ("quantum.gate", "%q %w"),
    "true or false as its 'adjoint'": ("quantum.gate", "%q %w", 'gate = "S", adjoint = "yes"'),
    r"not \(!quantum.register, f32, i64\)": ("quantum.gate", "%q %s %w", 'gate = "RX"'),
    r"not \(!quantum.register, i64, f64\)": ("quantum.gate", "%q %w %x", 'gate = "RX"'),
    "names no gate": ("quantum.gates", "%q", table("99, 1", [0])),
    "wires that its headers count": ("quantum.gates", "%q", table("2, 1", [0, 1])),
    "array of 1 parameters": ("quantum.gates", "%q", table("9, 1", [0])),
    r"shape \(4, 4\)": ("quantum.matrix", "%q %m %ws", 'shape = "matrix", what = "U"'),
    r"shape \(4,\)": ("quantum.probs", "%q %ws %w", "", "tensor<2xf64>"),
    "no method called": ("quantum.alloc", "", 'qubits = 1, method = "guess"', REGISTER),
    "tape.free must be": ("tape.free", "%q"),
    "mpi.bcast must be": ("mpi.bcast", "%x %w", 'dtype = "float64"', "f64"),
    "names no function": ("gradient.vjp", "%x", "callee = @g, wrt = array<i64>, of = array<i64>"),
    "its callee's": ("gradient.vjp", "%x", "callee = @f, wrt = array<i64>, of = array<i64>"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_op_that_is_not_as_declared_is_refused(message):
    with pytest.raises(qjit.CompileError, match=message):
        parse_module(function_with(*FAULTS[message]))


def test_an_attribute_of_the_users_own_stays():
    assert "cost = 3" in str(
        parse_module(function_with("quantum.gate", "%q %w", 'gate = "S", cost = 3'))
    )


@pytest.mark.parametrize(
    "type",
    [
        "f16",
        "i7",
        "ui32",
        "vector<4xf64>",
        "tensor<*xf64>",
        "tensor<2xbf16>",
        "memref<2xf64, strided<[2]>>",
    ],
)
def test_a_type_that_the_compiler_cannot_handle_is_refused(type):
    with pytest.raises(qjit.CompileError, match="which is not supported"):
        parse_module(f"func.func @f(%x: {type}) {{ func.return }}")


def test_every_stage_of_a_hybrid_program_verifies():
    def circuit(x):
        scramble(9)
        loop(3, lambda i: qml.ctrl(qml.adjoint(lambda: qml.RX(x[0], i)), 4)())
        qml.DiagonalQubitUnitary(jnp.exp(1j * x), 1)
        qml.cond(qml.measure(2), qml.RY)(x[1], 0)
        return qml.expval(qml.Z(0)), qml.purity([0, 1]), qml.probs(3)

    compiled = qjit.qjit(qjit.hessian(lambda x: sum(map(jnp.sum, qnode(circuit, 9)(x))) ** 2))
    compiled(np.array([0.1, 0.2]))
    for stage in ("capture", *PASSES):
        assert "quantum.gate" in str(
            parse_module(qjit.debug.get_compilation_stage(compiled, stage))
        )


def test_every_name_is_of_a_known_op():
    dialects = [kind for kind in vars(ops).values() if isinstance(kind, type)]
    names = {name for kind in dialects for key, name in vars(kind).items() if key.isupper()}
    assert DECLARED.keys() <= names <= EFFECTS.keys()


def test_text_outside_ascii_and_a_byte_order_mark_are_read():
    compiled = qjit.qjit(lambda x: qjit.debug_assert(x > 0, 'θ is "négatif"'))
    compiled(1.0)
    qjit.debug.replace_ir(compiled, "capture", "\ufeff" + compiled.mlir.replace("\n", "\r\n"))
    with pytest.raises(RuntimeError, match='θ is "négatif"'):
        compiled(-1.0)
