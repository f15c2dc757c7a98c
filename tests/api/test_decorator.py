"""Signatures, static arguments, methods, nesting and the options of the decorator."""

import dataclasses
import gc
import io
import pickle
import warnings
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit


def counting(function, **options):
    """A compiled function, and a list that grows each time it is traced."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    return qjit.qjit(traced, **options), traces


def test_pytrees_keywords_and_defaults():
    @qjit.qjit
    def affine(layer, x, scale=2.0, *, self=0.0):
        """The docstring."""
        return {"y": (scale * layer["w"] @ x + self, None), "same": [x]}

    layer, x = {"w": np.eye(2)}, np.array([1.0, 3.0])
    result = affine(layer, x)
    assert isinstance(result["y"][0], jax.Array) and result["y"][1] is None
    assert result["y"][0].tolist() == [2, 6] and result["same"][0].tolist() == [1, 3]
    assert affine(x=x, layer=layer, scale=3, self=x)["y"][0].tolist() == [4, 12]
    assert (affine.__name__, affine.__doc__) == ("affine", "The docstring.")


def test_each_signature_is_traced_once():
    double, traces = counting(lambda x: 2 * x)
    for argument, count in [
        (1.0, 1),
        (jnp.asarray(2.0), 1),  # as weak as a Python float
        (np.ones(2), 2),
        (jnp.ones(2), 2),
        (np.ones(2, ">f8"), 2),
        (np.ones(3), 3),
        (1, 4),
        (np.float64(1.0), 5),
        (np.array(3.0), 5),
        (5.0, 5),
    ]:
        assert np.array_equal(double(argument), 2 * argument)
        assert len(traces) == count


def test_weak_types_are_those_of_jax():
    def scaled(x, y):
        return x * y, x + 1

    for x in (0.5, np.float64(0.5), 2, 1j):
        actual, expected = (jit(scaled)(x, np.float32(2)) for jit in (qjit.qjit, jax.jit))
        assert [jax.typeof(a) for a in actual] == [jax.typeof(e) for e in expected]
        assert actual == expected


def test_results_are_64_bit_whatever_jax_is_set_to():
    with jax.enable_x64(False):
        assert float(qjit.qjit(lambda x: x / 3)(np.array(1.0))) == 1 / 3


def test_large_results_work_in_jax():
    x = np.arange(100_000.0)
    assert jnp.array_equal(qjit.qjit(lambda x: x + 1)(x).at[0].set(0)[1:], x[1:] + 1)


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnames": "n"}, {"static_argnums": [-1]}]
)
def test_a_static_argument_comes_by_position_name_or_default(options):
    repeat = qjit.qjit(lambda x, n=2: jnp.stack([x] * n), **options)
    assert [len(r) for r in (repeat(0.5), repeat(0.5, 3), repeat(0.5, n=4))] == [2, 3, 4]
    with pytest.raises(TypeError, match=r"static argument 1 must be hashable, but is a ndarray"):
        repeat(0.5, np.array([3]))


def test_static_values_that_python_holds_equal_are_told_apart():
    show = qjit.qjit(lambda value: len(repr(value)), static_argnums=0)
    for value in (1, 1.0, True, (0,), (0.0,), (-0.0,)):
        assert show(value) == len(repr(value))


def test_a_static_object_that_changes_is_compiled_again():
    @dataclasses.dataclass(unsafe_hash=True)
    class Settings:
        factor: int

    scale, settings = qjit.qjit(lambda x, s: x * s.factor, static_argnums=1), Settings(2)
    assert scale(1.0, settings) == 2
    settings.factor = 3
    assert scale(1.0, settings) == 3


class Model:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return self.factor * x

    @qjit.qjit(static_argnums=2)
    def power(self, x, n):
        return self.factor * x**n


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: float

    @qjit.qjit
    def apply(self, x):
        return self.weight * x


def test_methods_and_callable_objects():
    two, three = Model(2), Model(3)
    assert [two.power(2.0, 3), three.power(2.0, 3), two.power(2.0, 1)] == [16, 24, 4]
    assert [qjit.qjit(f)(2.0) for f in (two, three.__call__, partial(pow, exp=3))] == [4, 6, 8]
    assert qjit.qjit(lambda x: three.power(x, 2))(2.0) == 12
    layer = Layer(2.0)
    assert layer.apply(3.0) == 6
    layer.weight = 4.0
    assert layer.apply(3.0) == 12


def test_a_compiled_method_does_not_keep_its_instance_alive():
    model = Model(2)
    model.power(1.0, 1)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_one_compiled_function_calls_another():
    inner = qjit.qjit(lambda v, n: v.at[0].set(n), static_argnames="n")
    outer = qjit.qjit(lambda x: inner(x, 5) + inner(np.ones(2), n=7))
    assert outer(np.zeros(2)).tolist() == [12, 1]
    assert inner.mlir is None


def test_annotations_compile_ahead_of_time():
    traces = []

    @qjit.qjit
    def weighted(x: float, n: "int", v: jax.ShapeDtypeStruct((2,), float), s: jnp.float32):
        traces.append(x)
        return x * n * v + s

    assert len(traces) == 1 and "tensor<2xf64>" in weighted.mlir
    assert weighted(0.5, 4, np.ones(2), np.float32(1)).tolist() == [3, 3]
    assert len(traces) == 1
    assert "3.0" in qjit.qjit(lambda: 3.0).mlir


def test_a_loose_annotation_does_no_harm():
    @qjit.qjit
    def first(x: float):
        return x[0]

    assert first(np.array([4.0, 5.0])) == 4


@qjit.qjit
def halve(x):
    return x / 2


def test_pickling():
    assert pickle.loads(pickle.dumps(halve)) is halve
    assert pickle.loads(pickle.dumps(qjit.qjit(Model(3))))(2.0) == 6


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"pass_plugins": ["a.so"]}, qjit.CompileError, "pass_plugins is not supported"),
        ({"capture": "all"}, ValueError, "capture must be one of"),
        ({"autograph_include": ["a"]}, qjit.CompileError, "needs autograph=True"),
        ({"pipelines": [("Quantum", ["cse"])]}, qjit.CompileError, "the stages are capture"),
        ({"pipelines": [("simplify", ["cse"])]}, qjit.CompileError, "takes xDSL passes"),
        ({"seed": -1}, ValueError, "unsigned 32-bit"),
        ({"target": "gpu"}, ValueError, "target must be one of"),
        ({"keep_intermediate": "all"}, ValueError, "keep_intermediate must be one of"),
        ({"static_argnums": 1}, ValueError, "there are 1 positional"),
        ({"static_argnums": "x"}, TypeError, "takes one or more integers"),
        ({"static_argnames": "y"}, ValueError, "'y', which is no parameter"),
    ],
)
def test_bad_options_are_refused_by_name(options, kind, message):
    with pytest.raises(kind, match=rf"test_decorator.py:\d+: .*{message}"):
        qjit.qjit(lambda x: x, **options)


def test_abstracted_axes_compiles_each_shape():
    total = qjit.qjit(jnp.sum, abstracted_axes={0: "n"})
    assert [total(np.ones(n)) for n in (2, 5)] == [2, 5]


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        (
            lambda i: (0, {"w": np.ones(i)}),
            r"'b\['w'\]' at position 1 changed from float64\[6\] to",
        ),
        (lambda i: (i, 0.5), "'a' at position 0 changed its value"),
    ],
)
def test_a_function_that_keeps_recompiling_warns_once(arguments, change):
    constant = qjit.qjit(lambda a, b: 1.0, static_argnums=0)
    with pytest.warns(UserWarning, match=f"keeps recompiling.*{change}") as caught:
        for i in range(8):
            constant(*arguments(i))
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        constant(*arguments(9))


def test_verbose_and_instrumentation_report_each_stage(tmp_path, capsys):
    log, file = io.StringIO(), tmp_path / "session.yml"
    qjit.qjit(jnp.sin)(1.0)  # being in the cache must not hide its stages
    with qjit.debug.instrumentation("one", file), qjit.debug.instrumentation("two"):
        qjit.qjit(jnp.sin, verbose=True, logfile=log)(1.0)
    qjit.qjit(jnp.cos)(1.0)
    for report in (log.getvalue(), capsys.readouterr().err, file.read_text()):
        assert report.count("walltime") == report.count("programsize") == 9
        assert "bufferize" in report and "programsize: 0" not in report


def test_a_compiled_qnode_can_be_compiled_again():
    @qjit.qjit
    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(angle):
        qml.RX(angle, 0)
        return qml.expval(qml.Z(0))

    assert np.isclose(qjit.qjit(circuit, static_argnums=0)(0.5), np.cos(0.5))
