"""Bad input raises with the site of the gate, and the call frees what it held."""

import numpy as np
import pytest

from qjit_runtime import gates, memory
from qjit_runtime.backends.interface import SHAPES
from simulator.driver import SITE, Jet, run

CNOT = gates.encode("CNOT", wires=2, site=SITE)
NOWHERE = Jet([np.zeros(64)])

REFUSALS = {
    "wire 3 is out of range for a device with 3 wires": ("gates", 1, CNOT, [1, 3], None, 0),
    "wire -1 is out of range": ("probs", 1, [-1], 0, NOWHERE, SITE),
    "wire 66 is out of range": ("measure", 66, 0, -1, SITE),
    "wire 1 is used twice": ("gates", 1, CNOT, [1, 1], None, 0),
    "wire 2 is used twice": ("control", 2, [2, 2], [1, 1], SITE),
    "has norm 2": ("matrix", SHAPES["state"], 1, [1], Jet([np.ones(4)]), 0, SITE),
    "outcome 1 cannot be postselected": ("measure", 0, 0, 1, SITE),
    "at most 14 wires, not 15": ("density_matrix", 15, list(range(15)), NOWHERE, SITE),
}
IN_A_CONTROL_SCOPE = {
    "wire 0 is used twice": ("gates", 1, CNOT, [0, 1], None, 0),
    "cannot be in ctrl or adjoint": ("measure", 1, 0, -1, SITE),
}


@pytest.mark.parametrize("message", [*REFUSALS, *IN_A_CONTROL_SCOPE])
def test_bad_input(message):
    name, *arguments = (REFUSALS | IN_A_CONTROL_SCOPE)[message]

    def script(native):
        sim = native.register(3)
        if message in IN_A_CONTROL_SCOPE:
            native.control(sim, 1, [0], [1], SITE)
        native.fail_in(name, sim, *arguments)

    before = memory.memory_stats().live_bytes
    with pytest.raises(ValueError, match=f"user.py:7: Gate: .*{message}"):
        run(script)
    assert memory.memory_stats().live_bytes == before


@pytest.mark.parametrize(
    ("qubits", "recorded", "needed"),
    [(45, 0, "512 TiB"), (45, 1, "1 PiB"), (1001, 0, "about 10.303")],
)
def test_a_state_that_cannot_fit(qubits, recorded, needed):
    with pytest.raises(MemoryError, match=f"{qubits:,} qubits need {needed}"):
        run(lambda native: native.fail_in("new", qubits, 0, 0, recorded, SITE))


def test_a_register_has_no_state_until_a_readout_needs_one():
    def script(native):
        before = memory.memory_stats().live_bytes
        sim = native.register(20)
        native.gate(sim, "Hadamard", [3])
        logged = memory.memory_stats().live_bytes - before
        native.probs(sim, 1, [3], 0, Jet([np.zeros(2)]), SITE)
        read = memory.memory_stats().live_bytes - before
        native.free(sim)
        return logged, read

    logged, read = run(script)
    assert logged < 2**20 and read >= 16 * 2**20
