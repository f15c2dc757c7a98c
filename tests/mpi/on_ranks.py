"""What each rank runs. Starting a rank takes seconds, so one job does every check.

`python on_ranks.py FOLDER [--fail]` leaves each rank's results there, for `test_ranks` to compare
with a single process. A check whose answer has a closed form asserts it here.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from mpi4py import MPI

import qjit
from agreement import assert_same
from mpi import circuit_cases as circuits
from mpi import collective_cases as cases
from qjit import mpi
from qjit_runtime.backends.statevector import LIBRARY
from qjit_runtime.mpi import traffic

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
TRIANGLE = SIZE * (SIZE + 1) / 2
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def derivatives(f, x, tangent, cotangent):
    """The value, both first derivatives, and the second by forward and reverse over reverse."""

    def gradient(x):
        return qjit.grad(lambda x: f(x) @ cotangent)(x)

    value, change = qjit.jvp(f, [x], [tangent])
    first, forward = qjit.jvp(gradient, [x], [tangent])
    return value, change, first, forward, qjit.grad(lambda x: gradient(x) @ tangent)(x)


@check
def every_collective():
    compiled = qjit.qjit(partial(derivatives, partial(cases.every_collective, mpi)))
    whole, longest = compiled(*cases.data(RANK)), traffic().longest_message
    traffic().longest_message = 2  # as if the arrays had more than 2**31 elements
    assert_same(compiled(*cases.data(RANK)), whole)
    traffic().longest_message = longest
    return whole


@check
def reductions():
    traces = []

    @qjit.qjit
    def compiled(x, op):
        traces.append(op)
        return derivatives(lambda x: cases.reductions(mpi, x, op), x, x + 1, jnp.cos(x))

    results = [compiled(cases.awkward(RANK), op) for op in (MPI.SUM, MPI.PROD, MPI.MAX, MPI.MIN)]
    assert len(traces) == 1
    with pytest.raises(RuntimeError, match=r"Only MPI\.SUM and PROD"):
        compiled(cases.awkward(RANK), MPI.BOR)
    return results


@check
def own_reduction():
    return qjit.qjit(partial(derivatives, partial(cases.own_reduction, mpi)))(*cases.data(RANK))


@check
def values():
    @qjit.qjit
    def compiled(x, op):
        neighbours = (
            RANK + 1 if RANK + 1 < SIZE else MPI.PROC_NULL,
            RANK - 1 if RANK else MPI.PROC_NULL,
        )
        return [
            [mpi.allreduce(x.astype(code)) for code in ("i1", "u2", "i4", "u8", "f4", "c8")],
            [mpi.allreduce(x, op), mpi.allreduce(x, MPI.MIN), mpi.allreduce(x > 1)],
            mpi.allreduce(1 << mpi.rank(), MPI.BOR),
            mpi.allreduce(jnp.uint8(255 if RANK == 0 else 1), MPI.MAX),
            mpi.allreduce(x > 1, MPI.LOR),
            jax.random.key_data(mpi.bcast(jax.random.key(mpi.rank() + 7))),
            mpi.sendrecv(x, *neighbours),
            mpi.allgather(jnp.zeros((0, 2))),
            jax.vmap(mpi.allreduce)(x * jnp.arange(2)),
        ]

    expected = [
        [TRIANGLE] * 6,
        [SIZE, 1, SIZE - 1],
        2**SIZE - 1,
        255,
        SIZE > 1,
        np.array([0, 7]),
        RANK,
        np.zeros((SIZE, 0, 2)),
        np.array([0, TRIANGLE]),
    ]
    assert_same(compiled(jnp.float64(RANK + 1), MPI.MAX), expected)
    assert (mpi.rank(), mpi.size(), mpi.allreduce(RANK + 1.0)) == (RANK, SIZE, TRIANGLE)


@check
def constant_on_some_ranks():
    """The ranks' programs differ: only the last one's x is sent, and only the first one's loss."""

    @qjit.subroutine
    def twice(y):
        return qjit.for_loop(0, 2, 1)(lambda _, y: mpi.allreduce(y))(y)

    def loss(x):
        total = twice(x**3 if RANK == SIZE - 1 else 0.0)
        largest = mpi.allreduce(x if RANK == SIZE - 1 else -1.0, MPI.MAX)
        return total + largest if RANK == 0 else 1.0

    @qjit.qjit
    def compiled(x):
        return qjit.grad(loss)(x), qjit.jvp(loss, [x], [1.0])[1], qjit.hessian(loss)(x)

    slope, is_last = 12 * SIZE + 1, RANK == SIZE - 1
    assert_same(compiled(2.0), (slope * is_last, slope * (RANK == 0), 12 * SIZE * is_last))


@check
def jacobians_follow_the_convention():
    """Columns would be the cheaper way here, and would give another quantity."""

    def f(x):
        return qjit.grad(lambda y: mpi.bcast(y * y))(x) * jnp.arange(1.0, 6)

    expected = 2 * SIZE * np.arange(1.0, 6) * (RANK == 0)
    assert_same(qjit.qjit(qjit.jacobian(f))(1.0), expected)


@check
def handles():
    """As arguments, in a pytree, closed over and global."""
    halves = WORLD.Split(RANK % 2, -RANK)
    others = WORLD.Split(RANK // 2)
    traces = []

    def loss(x, settings, datatype):
        traces.append(datatype)
        comm, op = settings["comm"], settings["op"]
        total, _ = mpi.allreduce([x * (comm.rank + 1), datatype], op, comm)
        return total * qjit.cond(op == MPI.SUM)(lambda: 2.0).otherwise(lambda: 1.0)()

    def closed(x):
        return mpi.allreduce(x, MPI.SUM, halves) + mpi.allreduce([x, MPI.DOUBLE], comm=WORLD)[0]

    compiled = qjit.qjit(lambda x, *rest: (qjit.grad(loss)(x, *rest), qjit.grad(closed)(x)))
    for comm in (halves, others):
        found = compiled(1.0, {"comm": comm, "op": MPI.SUM}, MPI.DOUBLE)
        assert_same(found, (2 * comm.size * (comm.rank + 1), halves.size + SIZE))
    assert len(traces) == len({halves.size, others.size}) and traces[0] is MPI.DOUBLE
    halves.Free()
    with pytest.raises(
        RuntimeError, match=r"(?is)on_ranks\.py:\d+: mpi\.allreduce: .*communicator"
    ):
        compiled(1.0, {"comm": others, "op": MPI.SUM}, MPI.DOUBLE)
    with pytest.raises(ValueError, match="has been freed"):
        compiled(1.0, {"comm": halves, "op": MPI.SUM}, MPI.DOUBLE)


@check
def plain_user_reduction():
    def add(given, total, datatype):
        np.frombuffer(total)[:] += np.frombuffer(given)

    op = MPI.Op.Create(add, commute=True)
    constant = qjit.grad(lambda x: x * mpi.allreduce(jax.lax.stop_gradient(x), op))
    assert qjit.qjit(constant)(RANK + 1.0) == TRIANGLE
    for differentiate in (
        qjit.grad,
        lambda f: lambda x, op: qjit.jvp(lambda y: f(y, op), [x], [x]),
    ):
        with pytest.raises(qjit.DifferentiableCompileError, match=r"py:\d+: .*qjit\.mpi\.Op"):
            qjit.qjit(differentiate(mpi.allreduce))(1.0, op)


@check
def errors():
    @qjit.qjit
    def compiled(x, op, root):
        return mpi.reduce(x, op, root)

    with pytest.raises(ValueError, match=rf"py:\d+: mpi\.reduce: invalid rank {SIZE}"):
        compiled(1.0, MPI.SUM, SIZE)
    with pytest.raises(RuntimeError, match=r"(?is)py:\d+: mpi\.reduce: .*op"):
        compiled(1.0, MPI.BAND, 0)
    assert compiled(1.0, MPI.SUM, 0) == SIZE * (RANK == 0)
    refused = {
        "a row for each": lambda: mpi.scatter(jnp.ones(SIZE + 1)),
        "Only arrays": lambda: mpi.bcast("text"),
        "one integer": lambda: mpi.bcast(1.0, root=0.5),
        "op must be": lambda: mpi.allreduce(1.0, jnp.add),
        "comm must be": lambda: mpi.barrier(0),
        "keep the shape": lambda: mpi.allreduce(jnp.ones(2), mpi.Op(jnp.dot)),
        "method='auto'": lambda: qjit.grad(mpi.allreduce, method="fd")(1.0),
        "one length": lambda: mpi.vmap(jnp.add)(jnp.ones(2), jnp.ones(3)),
    }
    for message, program in refused.items():
        with pytest.raises(Exception, match=rf"on_ranks\.py:\d+: .*{message}"):
            qjit.qjit(program)()


@check
def batches():
    return qjit.qjit(partial(cases.batches, mpi.vmap, qjit))(*cases.batch_data())


@check
def transformations_of_jax():
    def loss(x):
        return jax.checkpoint(lambda y: jnp.sin(mpi.allreduce(y)))(x) + mpi.bcast(x) ** 2

    x = RANK + 1.0
    expected = SIZE * (np.cos(TRIANGLE) + 2 * (RANK == 0))
    inside = qjit.qjit(lambda x: (qjit.grad(loss)(x), jax.grad(loss)(x)))
    assert_same([*inside(x), jax.jit(jax.grad(qjit.qjit(loss)))(x)], [expected] * 3)


@check
def batches_draw_their_own_shots():
    @qml.qnode(qml.device("qjit.qubit", wires=1), shots=64)
    def coins(_):
        qml.Hadamard(0)
        return qml.sample()

    tosses = qjit.qjit(mpi.vmap(coins), seed=1)(jnp.zeros(5))
    assert len(np.unique(tosses, axis=0)) == 5
    assert_same(WORLD.bcast(np.asarray(tosses)), tosses)


def split_device(wires=circuits.WIRES, comm=WORLD):
    return qml.device("qjit.qubit", wires=wires, comm=comm)


@check
def split_circuits():
    @qjit.qjit
    def compiled(x, comm):
        return [case(qjit, split_device(comm=comm), x) for case in circuits.CIRCUITS]

    return compiled(circuits.ANGLES, WORLD)


@check
def split_shots():
    """All ranks get the same draws, and follow the same trajectory."""

    def entangle(angle):
        qml.RY(angle, 0)
        for wire in range(1, circuits.WIRES):
            qml.CNOT([wire - 1, wire])

    @qml.qnode(split_device(), shots=4000)
    def sampled(angle):
        entangle(angle)
        qml.Hadamard(5)
        return qml.sample(), qml.expval(qml.Z(9))

    @qml.qnode(split_device())
    def collapsed(angle):
        entangle(angle)
        return qjit.measure(0), qml.probs([1, 9])

    found = jax.tree.map(np.asarray, qjit.qjit(lambda x: (sampled(x), collapsed(x)))(2.0))
    assert_same(WORLD.bcast(found), found, atol=0, rtol=0)
    (samples, estimate), (outcome, chances) = found
    assert (np.delete(samples, 5, axis=1) == samples[:, :1]).all()
    for half in np.split(samples, 2):  # so the shots are not sorted by rank
        assert_same(half[:, [0, 5]].mean(0), np.array([np.sin(1.0) ** 2, 0.5]), atol=0.07)
    assert abs(estimate - np.cos(2.0)) < 0.09
    assert_same(chances, np.eye(4)[3 * int(outcome)])


@check
def split_traffic():
    """A hundred gates on each outer qubit cost one exchange, and in pieces that fit a buffer."""
    wires, pieces = 19, traffic().messages_sent

    @qjit.qjit
    @qml.qnode(split_device(wires))
    def circuit(angle):
        qjit.for_loop(2, wires, 1)(lambda wire: qml.Hadamard(wire))()

        @qjit.for_loop(0, 100, 1)
        def turn(_):
            qml.IsingXX(angle, [0, 1])
            qml.IsingXX(angle, [1, 2])

        turn()
        qml.MultiRZ(angle, range(wires))
        return qml.expval(qml.Z(0)), qml.expval(qml.X(wires - 1))

    before, share = traffic().bytes_sent, 16 * 2**wires // SIZE
    assert_same(circuit(0.01)[0], np.cos(1.0))
    sent = traffic().bytes_sent - before
    assert sent <= share * (SIZE - 1) / SIZE and (WORLD.allreduce(sent) > 0) == (SIZE > 1)
    assert sent <= 2**19 * (traffic().messages_sent - pieces)


@check
def split_states_are_dropped_in_step():
    """Only rank 0 holds so much memory that a recorded register gives up its state."""

    @qml.qnode(split_device())
    def circuit(angle):
        for wire in range(circuits.WIRES):
            qml.RY(angle, wire)
        return qml.expval(qml.prod(*map(qml.Z, range(circuits.WIRES))))

    @qjit.qjit
    def compiled(angle, i):
        held = jnp.cumsum(jnp.full(2**22 + 2**18 if RANK == 0 else 2, angle))
        mpi.barrier()
        return qjit.grad(circuit)(angle), held[i]

    assert_same(compiled(0.3, 1), (-10 * np.cos(0.3) ** 9 * np.sin(0.3), 0.6))


@check
def split_refusals():
    with pytest.raises(ValueError, match="needs a number of wires"):
        split_device(None)
    if SIZE < 4:
        return
    with pytest.raises(ValueError, match="too few amplitudes"):
        split_device(1)
    three = WORLD.Split(RANK // 3)
    if three.size == 3:
        with pytest.raises(ValueError, match=r"on_ranks\.py:\d+: .*power of two of ranks, not 3"):
            split_device(comm=three)

    @qml.qnode(split_device())
    def circuit(angle, matrix):
        qml.RX(angle, 0)
        qml.QubitUnitary(matrix, range(6))
        return qml.expval(qml.Z(0))

    compiled = qjit.qjit(circuit)
    with pytest.raises(ValueError, match="ranks 0 and 3 share a state but run different circuits"):
        compiled(float(RANK == 3), np.eye(64))
    if LIBRARY.lanes == 8:  # three qubits stay in a vector's lanes, and five are left
        with pytest.raises(ValueError, match="may span at most 5"):
            compiled(0.0, np.eye(64))


def fail_on_one_rank():
    """The others are left waiting for it."""

    @qjit.qjit
    def compiled(x):
        qjit.debug_assert(x > 0, "x must be positive")
        return mpi.allreduce(x)

    WORLD.Barrier()
    compiled(float(RANK < SIZE - 1))


if __name__ == "__main__":
    folder, *options = sys.argv[1:]
    results = {name: jax.tree.map(np.asarray, CHECKS[name]()) for name in CHECKS}
    (Path(folder) / f"{RANK}.pickle").write_bytes(pickle.dumps(results))
    if "--fail" in options:
        fail_on_one_rank()
