"""Takes a ripple-carry adder from Python to a count of T gates, and to QIR."""

import pennylane as qml

import qjit
from qjit import passes

BITS = 4
CARRY_OUT = 2 * BITS + 1


def majority(carry, b, a):
    qml.CNOT([a, b])
    qml.CNOT([a, carry])
    qml.Toffoli([carry, b, a])


def unmajority_and_add(carry, b, a):
    qml.Toffoli([carry, b, a])
    qml.CNOT([a, carry])
    qml.CNOT([carry, b])


@qml.qnode(qml.device("lightning.qubit", wires=CARRY_OUT + 1))
def add(a, b):
    """Cuccaro's adder. Bit k of b is on wire 2k + 1, and that of a on wire 2k + 2."""
    for k in range(BITS):
        qml.cond(b >> k & 1, qml.X)(2 * k + 1)
        qml.cond(a >> k & 1, qml.X)(2 * k + 2)
    for k in range(BITS):
        majority(2 * k, 2 * k + 1, 2 * k + 2)
    qml.CNOT([2 * BITS, CARRY_OUT])
    for k in reversed(range(BITS)):
        unmajority_and_add(2 * k, 2 * k + 1, 2 * k + 2)
    return sum(qjit.measure(2 * k + 1) * 2**k for k in range(BITS + 1))


compiled = qjit.qjit(passes.reduce_t_depth(passes.to_ppr(add)))
assert compiled(11, 6) == 17
print(f"11 + 6 = {compiled(11, 6)}")

for name, resources in qjit.specs(compiled, level=[1, 2])(11, 6).resources.items():
    t_count = sum(n for gate, n in resources.gate_types.items() if gate.startswith("PPR-pi/8"))
    print(f"T gates after {name}: {t_count}")

qir = qjit.to_qir(compiled)(11, 6)
t_calls = qir.count("call void @__quantum__qis__t__")
assert t_calls == t_count == 8 * BITS
print(f"The QIR has {len(qir.splitlines())} lines, and {t_calls} of them apply T or its inverse.")
