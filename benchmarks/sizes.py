"""What an abstracted batch axis costs: two workloads with it, over the same with static shapes."""

import statistics
from functools import partial
from types import SimpleNamespace

import jax
import timing
import workloads

import qjit

AXES = {
    "classical_mlp_grad": ({}, {0: "batch"}),
    "train_classifier": ({}, {0: "batch"}, {0: "batch"}),
}
ROUNDS = 5


def call_of(name, axes):
    compiler = SimpleNamespace(**vars(qjit) | {"qjit": partial(qjit.qjit, abstracted_axes=axes)})
    function, args = getattr(workloads, name)(compiler)
    function(*args)
    assert ("?x" in function.mlir) == bool(axes)
    return lambda: jax.block_until_ready(function(*args))


for name, axes in AXES.items():
    static, dynamic = call_of(name, None), call_of(name, axes)
    ratios = [timing.median_call(dynamic) / timing.median_call(static) for _ in range(ROUNDS)]
    print(f"{name:22}{statistics.median(ratios):6.2f}x its static time")
