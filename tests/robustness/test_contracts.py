"""What JAX, PennyLane, BLAS, MPI and Python promise, and qjit must keep to."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from circuits import qnode, scramble
from mpi.launching import launch
from qjit_runtime import cgroups

PRELUDE = "import jax, jax.numpy as jnp, numpy as np, pennylane as qml, qjit\n"


def run(code, *, prelude=PRELUDE, timeout=100, **environment):
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=timeout
    )


def succeeds(code, **options):
    done = run(code, **options)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr[-1500:]}"


def succeeds_on_two_ranks(code):
    prelude = PRELUDE + "from mpi4py import MPI\nfrom qjit import mpi\nworld = MPI.COMM_WORLD\n"
    job = launch(2, "-c", prelude + textwrap.dedent(code))
    assert job.returncode == 0, job.stderr[-1500:]


# ---- JAX

TWO_DEVICES = {
    "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
    "prelude": PRELUDE
    + "from jax.sharding import Mesh, NamedSharding, PartitionSpec as P\n"
    + "mesh = Mesh(np.array(jax.devices()), ('i',))\n"
    + "xs = jax.device_put(np.arange(4.0), NamedSharding(mesh, P('i')))\n",
}


@pytest.mark.slow
def test_data_parallel_gradient_under_shard_map():
    succeeds(
        """
        def slope(local):
            summed = lambda w, x: jax.lax.psum(local(w, x), "i")
            loss = jax.shard_map(summed, mesh=mesh, in_specs=(P(), P("i")), out_specs=P())
            return float(jax.jit(jax.grad(loss))(0.3, xs))

        local = lambda w, x: jnp.sin(w * x).sum()
        found, expected = slope(qjit.qjit(local)), slope(local)
        assert np.isclose(found, expected), (found, expected)
        """,
        **TWO_DEVICES,
    )


@pytest.mark.slow
def test_gradient_by_a_sharded_argument_under_shard_map():
    succeeds(
        """
        mapped = jax.shard_map(qjit.qjit(jnp.sin), mesh=mesh, in_specs=P("i"), out_specs=P("i"))
        assert np.allclose(jax.grad(lambda x: mapped(x).sum())(xs), np.cos(xs))
        """,
        **TWO_DEVICES,
    )


@pytest.mark.slow
def test_sharded_argument_under_jit():
    succeeds("assert jax.jit(qjit.qjit(jnp.cumsum))(xs).tolist() == [0, 1, 3, 6]", **TWO_DEVICES)


def test_a_program_for_a_gpu_calls_back_to_the_host():
    """Without a GPU, that is as far as JAX goes with any callback."""
    traced = jax.jit(qjit.qjit(lambda x: x + 1)).trace(1.0)
    with jax.default_device("cpu"), pytest.raises(ValueError, match="backend cpu is different"):
        traced.lower(lowering_platforms=("cuda",))


@pytest.mark.slow
def test_threads_started_under_jit_keep_subnormal_numbers():
    succeeds(
        """
        halve, x = qjit.qjit(lambda x: 0.5 * jnp.sin(x)), np.full(2**21, 1e-310)
        jax.jit(halve)(x).block_until_ready()  # starts the pool
        zeros = [int((np.asarray(halve(x)) == 0).sum()) for _ in range(20)]
        assert not any(zeros), zeros
        """,
        QJIT_NUM_THREADS="2",
    )


@pytest.mark.parametrize(
    "strictness",
    [
        jax.checking_leaks,
        lambda: jax.transfer_guard("disallow"),
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
    ],
)
def test_the_checks_of_jax_find_no_fault_with_our_own_code(strictness):
    @qml.qnode(qml.device("default.qubit", wires=2), shots=5)
    def circuit(x):
        qjit.for_loop(0, 2, 1)(lambda i: qml.RX(x, i))()
        qml.cond(qml.measure(0), qml.X)(1)
        return qml.sample(), qml.counts(), qml.var(qml.Z(0))

    with strictness():
        samples, _, variance = qjit.qjit(circuit)(np.pi)
    assert samples.tolist() == [[1, 0]] * 5 and variance == 0


def test_strict_promotion_applies_to_the_users_code():
    add = qjit.qjit(lambda x, y: x + y)
    assert add(np.ones((2, 2)), np.ones(2)).sum() == 8
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        add(np.ones((2, 2)), np.ones(2))


def test_a_change_of_random_settings_takes_effect():
    def draw(seed):
        return jax.random.bits(jax.random.key(seed), (2,), "uint32")

    ours, theirs = qjit.qjit(draw), jax.jit(draw)
    assert ours(0).tolist() == theirs(0).tolist()
    with jax.threefry_partitionable(False):
        assert ours(0).tolist() == theirs(0).tolist()


def test_debug_nans():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        qjit.qjit(jnp.log)(-1.0)


# ---- PennyLane


def on_both_devices(use):
    return [use(qml.device(name, wires=3)) for name in ("qjit.qubit", "default.qubit")]


def test_plain_device_leaves_out_discarded_shots():
    def circuit():
        qml.Hadamard(0)
        qml.cond(qml.measure(0, postselect=1), qml.X)(1)
        return qml.sample(wires=1)

    ours, theirs = on_both_devices(
        lambda device: qml.QNode(circuit, device, shots=50, postselect_mode="hw-like")()
    )
    assert set(ours.ravel().tolist()) == set(theirs.ravel().tolist()) == {1}


@pytest.mark.parametrize(
    "gate",
    [lambda x: qml.evolve(0.5 * qml.X(0) + 0.2 * qml.Z(0), x), lambda x: qml.exp(qml.X(0), 1j * x)],
    ids=["evolve", "exp"],
)
def test_plain_device_differentiates_exponentials(gate):
    def circuit(x):
        gate(x)
        return qml.expval(qml.Z(0))

    assert np.isclose(*on_both_devices(lambda d: qml.grad(qml.QNode(circuit, d), argnums=0)(0.3)))


def rotation(x):
    qml.RX(x, 0)
    return qml.expval(qml.Z(0))


def test_plain_device_differentiates_by_float32():
    x = jnp.float32(0.3)
    assert np.isclose(*on_both_devices(lambda d: jax.jit(jax.grad(qml.QNode(rotation, d)))(x)))


def test_plain_device_differentiates_a_tape_with_a_hamiltonian():
    energy = qml.expval(qml.Hamiltonian([0.5, 0.2], [qml.Z(0), qml.X(1)]))
    tape, device = qml.tape.QuantumScript([qml.RX(0.3, 0)], [energy]), qml.device("qjit.qubit")
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    tapes, _ = device.preprocess_transforms(config)([tape])
    assert np.isclose(np.ravel(device.compute_derivatives(tapes, config)), -0.5 * np.sin(0.3)).any()


@pytest.mark.parametrize("seed", ["global", jax.random.key(1), 7], ids=str)
def test_plain_device_takes_the_usual_seeds(seed):
    def draws():
        np.random.seed(0)
        coin = qml.QNode(lambda: (qml.H(0), qml.sample())[1], qml.device("qjit.qubit", seed=seed))
        return [qml.set_shots(coin, 64)().tolist() for _ in range(2)]

    assert draws() == draws() and draws()[0] != draws()[1]


@pytest.mark.filterwarnings("error:.*Tracker")
def test_plain_device_is_tracked_without_a_warning():
    device = qml.device("qjit.qubit", wires=1)
    with qml.Tracker(device) as tracker:
        qml.QNode(rotation, device)(0.3)
    assert tracker.totals["executions"] == 1


# ---- BLAS and LAPACK


def test_nan_times_zero_in_a_large_product():
    column, zero = np.full((4096, 1), np.nan), np.zeros((1, 1))
    assert np.isnan(qjit.qjit(jnp.matmul)(column[:8], zero)).all()
    assert np.isnan(qjit.qjit(jnp.matmul)(column, zero)).all()


@pytest.mark.slow
def test_large_solve_on_a_thread_with_the_documented_stack():
    succeeds(
        """
        import threading
        solve, a = qjit.qjit(lambda a: jnp.linalg.solve(a, a[0])), np.eye(600) + 0.001
        solve(a)
        threading.stack_size(256 * 1024)
        thread = threading.Thread(target=solve, args=[a])
        thread.start()
        thread.join()
        """,
        OPENBLAS_NUM_THREADS="2",
    )


# ---- Platforms and Python


@pytest.mark.slow
def test_a_system_without_fork_is_refused_in_words():
    done = run(
        "del os.register_at_fork, os.fork\nos.name, sys.platform = 'nt', 'win32'\nimport qjit",
        prelude="import os, sys, jax, pennylane, llvmlite.binding, platformdirs\n",
    )
    assert "ImportError" in done.stderr and "WSL" in done.stderr


def test_memory_limit_of_a_nested_cgroup(monkeypatch):
    from qjit_runtime import process

    files = {
        "/proc/self/cgroup": "0::/slurm/job_1\n",
        "/sys/fs/cgroup/slurm/job_1/memory.max": f"{2**30}\n",
    }

    def read_text(path, *_, **__):
        if str(path) not in files:
            raise FileNotFoundError(path)
        return files[str(path)]

    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.read_text", read_text)
        limit = process.memory_limit.__wrapped__()
    assert limit == 2**30


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_that_names_nothing_yet():
    def increment(x: OnlyForTypeCheckers):  # noqa: F821
        return x + 1

    assert jax.jit(increment)(1.0) == 2
    assert qjit.qjit(increment)(1.0) == 2


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the statement is from Python 3.12")
def test_autograph_with_a_type_statement(tmp_path):
    file = tmp_path / "model.py"
    file.write_text(
        "def f(x):\n    type Angle = float\n    if x > 0:\n        x += 1\n    return x\n"
    )
    names = {}
    exec(compile(file.read_text(), str(file), "exec"), names)
    assert qjit.qjit(names["f"], autograph=True)(1.0) == 2


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_free_threaded_python_works_or_is_refused():
    done = run("assert jax.jit(qjit.qjit(lambda x: 2 * x))(1.5) == 3")
    assert done.returncode == 0 or "GIL" in done.stderr, done.stderr[-300:]


# ---- Text


def test_ir_with_text_outside_ascii_can_be_read_back():
    @qjit.qjit
    def checked(x):
        qjit.debug_assert(x > 0, "θ must be positive")
        return x

    checked(1.0)
    qjit.debug.replace_ir(checked, "capture", qjit.debug.get_compilation_stage(checked, "capture"))
    assert checked(1.0) == 1


def test_openqasm_measures_observables_on_separate_wires():
    @qjit.qjit
    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit():
        return qml.expval(qml.Projector([1], 0)), qml.expval(qml.Z(1))

    assert "= measure q[1];" in qjit.to_openqasm(circuit)()


# ---- MPI


@pytest.mark.slow
def test_collectives_keep_their_order_under_jit():
    succeeds_on_two_ranks(
        """
        import time
        total = qjit.qjit(lambda x: mpi.allreduce(x))
        delayed = lambda x, steps: jax.lax.fori_loop(0, steps, lambda _, y: y + 0 * jnp.sin(y), x)
        late_total = jax.jit(lambda x, steps: total(delayed(x, steps)))
        ones = np.ones(20_000)
        late_total(ones, 0).block_until_ready()
        world.Barrier()

        first = late_total(ones, 5000 * world.rank)  # returns before it has run
        time.sleep(0.1)
        second = total(100 * ones)
        assert (first[0], second[0]) == (2, 200), (first[0], second[0])
        """
    )


@pytest.mark.slow
def test_a_freed_communicator_is_refused():
    succeeds_on_two_ranks(
        """
        alone, x = MPI.COMM_SELF.Dup(), np.ones(2**20)
        gather = qjit.qjit(lambda x: mpi.allgather(x, comm=alone))
        gather(x)
        alone.Free()
        larger = world.Dup()  # gets the same handle
        try:
            gather(x)
        except (ValueError, RuntimeError):
            pass
        else:
            raise AssertionError("it ran on another communicator")
        """
    )


@pytest.mark.slow
def test_booleans_are_summed_outside_qjit_as_inside():
    succeeds_on_two_ranks(
        "assert qjit.qjit(lambda x: mpi.allreduce(x))(True) == mpi.allreduce(True)"
    )


@pytest.mark.slow
def test_ranks_agree_on_a_maximum_with_nan():
    succeeds_on_two_ranks(
        """
        largest = qjit.qjit(lambda x: mpi.allreduce(x, MPI.MAX))([1.0, np.nan][world.rank])
        found = world.allgather(float(largest))
        assert np.isnan(found).all(), found
        """
    )


# ---- Other devices


@pytest.mark.parametrize("device", ["reference.qubit", "default.mixed", "default.qubit"])
def test_gradient_through_a_matrix_that_the_device_decomposes(device):
    generator = np.array([[0, 0.3, -1], [-0.3, 0, 0.6], [1, -0.6, 0]]) + 0.4j * np.ones((3, 3))

    @qml.qnode(qml.device(device, wires=3))
    def occupation(unitary):
        qml.X(0)
        qml.BasisRotation(range(3), unitary)
        return qml.expval(qml.Z(1))

    def cost(x):
        return occupation(jax.scipy.linalg.expm(x * generator))

    slope = (cost(0.7 + 1e-5) - cost(0.7 - 1e-5)) / 2e-5
    assert abs(slope) > 0.1 and np.isclose(qjit.qjit(qjit.grad(cost))(0.7), slope, atol=1e-5)


def test_holomorphic_derivative_of_a_state_by_a_complex_angle():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(x):
        qml.RX(x, 0)
        return qml.state()

    slope = jax.jacobian(qjit.qjit(circuit), holomorphic=True)(0.6 + 0j)
    assert np.allclose(slope, [-0.5 * np.sin(0.3), -0.5j * np.cos(0.3)])


@pytest.mark.slow
def test_a_failing_exit_of_one_rank_ends_the_job():
    program = "import sys\nmpi.barrier()\nif world.rank: sys.exit(3)\nmpi.allreduce(1.0)"
    with pytest.raises(AssertionError, match="rank 1 failed"):
        succeeds_on_two_ranks(program)
    succeeds_on_two_ranks("import sys\nmpi.barrier()\ntry: sys.exit(3)\nexcept SystemExit: pass")


@pytest.mark.slow
@pytest.mark.parametrize("shots", [None, 20000])
def test_plain_device_passes_pennylanes_device_tests(shots, tmp_path):
    folder = importlib.util.find_spec("pennylane.devices.tests").submodule_search_locations[0]
    options = ["--device=qjit.qubit", f"--shots={shots}", "--benchmark-disable", "-q"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", folder, *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_cpu_limits_of_nested_cgroups(monkeypatch):
    files = {
        "/proc/self/cgroup": "0::/slurm/job\n3:cpu,cpuacct:/old\n",
        "/sys/fs/cgroup/slurm/cpu.max": "150000 100000\n",
        "/sys/fs/cgroup/slurm/job/cpu.max": "max 100000\n",
        "/sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us": "400000\n",
        "/sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
    }
    monkeypatch.setattr(cgroups, "_words", lambda file: files.get(str(file), "").split())
    assert sorted(cgroups.cpu_limits()) == [2, 4]


def unitary(x, size):
    real, imaginary = np.random.default_rng(size).normal(size=(2, size, size))
    return jax.scipy.linalg.expm(x * (real - real.T + 1j * (imaginary + imaginary.T)))


UNUSUAL_PARAMETERS = {
    "matrix": lambda x: qml.QubitUnitary(unitary(x, 4), [1, 0]),
    "diagonal": lambda x: qml.DiagonalQubitUnitary(jnp.exp(1j * x * jnp.arange(2.0)), 0),
    "coefficient": lambda x: qml.evolve(x * qml.X(0) @ qml.Y(1) + 0.4 * qml.Z(0), 0.5),
    "stretch": lambda x: qml.exp(qml.X(0), x),
    "complex angle": lambda x: qml.CRX(0.3 + 1j * (x - 0.7), [1, 0]),
    "complex phase": lambda x: qml.ctrl(qml.GlobalPhase(x + 1j * (x - 0.7)), 0),
    "complex weights": lambda x: qml.BasicEntanglerLayers(1j * (x - 0.7) + np.ones((1, 2)), [0, 1]),
}


@pytest.mark.parametrize("name", UNUSUAL_PARAMETERS)
def test_no_part_of_a_derivative_is_dropped(name):
    def circuit(x):
        scramble(2)
        qml.RZ(x, 0)
        UNUSUAL_PARAMETERS[name](x)
        scramble(2, seed=1)
        return qml.expval(qml.Z(0) @ qml.Y(1) + qml.X(0))

    plain = qnode(circuit, 2)
    expected = (plain(0.7 + 1e-5) - plain(0.7 - 1e-5)) / 2e-5
    assert np.isclose(qjit.qjit(qjit.grad(plain))(0.7), expected, atol=1e-7)
    assert np.isclose(jax.grad(qnode(circuit, 2, "qjit.qubit"))(0.7), expected, atol=1e-7)


def exponential(x):
    return qml.exp(qml.X(0) @ qml.Y(1) + qml.Z(0), 1j * x)


EXPONENTIALS = {
    "sum": exponential,
    "evolve": lambda x: qml.evolve(0.5 * qml.X(0) + 0.2 * qml.Z(0), x),
    "controlled": lambda x: qml.ctrl(exponential(x), 2),
    "adjoint": lambda x: qml.adjoint(exponential(x)),
    "product": lambda x: qml.prod(exponential(x), qml.RY(x, 1)),
}


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_autograd_has_the_true_slope_of_an_exponential(name):
    """Against differences, since `default.qubit` shares the patch that this needs."""

    def circuit(x):
        scramble(3)
        EXPONENTIALS[name](x)
        return qml.expval(qml.Y(0) + qml.Z(1))

    plain, slope = qnode(circuit, 3), qml.grad(qnode(circuit, 3, "qjit.qubit"), argnums=0)
    assert np.isclose(slope(0.7), (plain(0.7 + 1e-5) - plain(0.7 - 1e-5)) / 2e-5, atol=1e-7)


def test_another_device_refuses_a_derivative_by_a_complex_angle():
    circuit = qnode(lambda x: rotation(0.3 + 1j * x), 1, "reference.qubit")
    with pytest.raises(qjit.DifferentiableCompileError, match="complex angle"):
        qjit.qjit(qjit.grad(circuit))(0.0)
