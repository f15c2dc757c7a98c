"""Functions of one rank's data that take `mpi` as an argument: `qjit.mpi`, or a model of it."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import lax


def data(rank):
    """An argument, a tangent and a cotangent."""
    return np.random.default_rng(rank).uniform(0.5, 1.5, (3, 3))


def awkward(rank):
    """By column: no zero, one zero, two zeros, all tied, tied at the top, tied at the bottom."""
    return np.array([1.5 + rank, 2.0 * rank, rank // 2 * 3.0, 2.0, min(rank, 1) + 1, max(rank, 2)])


def every_collective(mpi, x):
    """Each gives the next something that is not linear in x. Some roots are run-time values."""
    rank, size = mpi.rank(), mpi.size()
    tree = mpi.allreduce({"vector": x * x, "scalar": jnp.sin(x[0])})
    y = jnp.sin(tree["vector"]) * x + tree["scalar"]
    y = y + jnp.sin(mpi.reduce(y * x, root=size - 1))
    y = y * mpi.bcast(jnp.cos(y), root=(rank + size - 1 - rank) // 2)
    rows = mpi.allgather(y) * x
    y = y + mpi.scatter(jnp.sin(rows), root=size // 2)
    z = mpi.allreduce(lax.complex(y, x)) ** 2
    mpi.barrier()

    def shift(i, y):
        return jnp.sin(y) + mpi.sendrecv(y * x, (rank + i) % size, (rank - i) % size)

    return lax.fori_loop(0, 3, shift, y + 0.01 * z.imag)


def reductions(mpi, x, op):
    return mpi.allreduce(x, op) * (mpi.rank() + 1) + mpi.reduce(x, op, mpi.size() - 1) ** 2


def own_reduction(mpi, x):
    """Not commutative, and it closes over a value that is differentiated."""
    op = mpi.Op(lambda a, b: a * jnp.cos(b * x[0]) + b)
    return mpi.allreduce(x, op) + mpi.reduce(x, op, 0) * x


def batch_data():
    generator = np.random.default_rng(0)
    return generator.uniform(-1, 1, 2), generator.uniform(-1, 1, (2, 5))


def batches(vmap, compiler, weights, columns):
    """Five elements and three, which divide unevenly. `compiler` is qjit or JAX."""

    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(weights, x):
        qml.AngleEmbedding(x * weights, range(2))
        qml.CRY(weights[0], [0, 1])
        return qml.expval(qml.Z(1))

    def quantum_loss(weights, columns):
        return jnp.mean(vmap(circuit, in_axes=(None, 1))(weights, columns) ** 2)

    def classical(weights):
        def one(row, scale):
            return {"wave": jnp.sin(row["x"] * weights) * scale, "sign": row["x"] > 0}

        found = vmap(one, out_axes={"wave": 1, "sign": 0})(
            {"x": columns[0, :3]}, scale=columns[1, :3]
        )
        return jnp.sum(jnp.cumsum(found["wave"], 1) ** 2 * found["sign"])

    return (
        compiler.value_and_grad(quantum_loss, argnums=(0, 1))(weights, columns),
        compiler.hessian(classical)(weights),
    )


def jax_derivatives(f, x, tangent, cotangent):
    """What `derivatives` gives, for a function of all ranks' data."""

    def gradient(x):
        return jax.vjp(f, x)[1](cotangent)[0]

    second = jax.jvp(gradient, [x], [tangent])[1]
    return *jax.jvp(f, [x], [tangent]), gradient(x), second, second


class Model:
    """MPI's meaning in plain JAX, for a function under `Model.over_ranks`."""

    def __init__(self, size):
        self._size = size

    @staticmethod
    def over_ranks(f):
        return jax.vmap(f, axis_name="rank")

    @staticmethod
    def Op(function):
        def fold(rows, axis):
            total = rows[0]
            for row in rows[1:]:
                total = function(total, row)
            return total

        return fold

    def size(self):
        return self._size

    def rank(self):
        return lax.axis_index("rank")

    def barrier(self):
        pass

    def allgather(self, x):
        return lax.all_gather(x, "rank")

    def allreduce(self, x, op=jnp.sum):
        return jax.tree.map(lambda leaf: op(self.allgather(leaf), axis=0), x)

    def reduce(self, x, op=jnp.sum, root=0):
        return jnp.where(self.rank() == root, self.allreduce(x, op), 0)

    def bcast(self, x, root):
        return self.allgather(x)[root]

    def scatter(self, x, root):
        return self.bcast(x, root)[self.rank()]

    def sendrecv(self, x, dest, source):
        return self.bcast(x, source)
