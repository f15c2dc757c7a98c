"""Keeping, reading, replacing and extending the stages, and `qjit-opt`."""

import io

import jax.numpy as jnp
import numpy as np
import pytest
from xdsl.dialects import arith
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import qjit
from qjit.debug import get_compilation_stage, replace_ir
from qjit.opt import main as qjit_opt
from qjit_passes.ir.text import parse_module
from qjit_passes.pipeline import STAGES

X = np.array([2.0, 5.0])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def slope(x):
    return qjit.grad(lambda x: jnp.sum(jnp.sin(x) * np.array([3.0, 4.0])))(x)


def square(x):
    return x * x + np.array([1.0, 2.0])


def test_kept_files_are_the_stages(tmp_path):
    kept, plain = qjit.qjit(slope, keep_intermediate=True), qjit.qjit(slope)
    assert kept.workspace is kept.mlir is kept.jaxpr is None
    assert np.allclose(kept(X), plain(X))
    assert kept.workspace == tmp_path / "slope" and plain.workspace is None
    files = sorted(path for path in kept.workspace.iterdir() if path.suffix in (".mlir", ".ll"))
    assert [path.stem for path in files] == [f"{i:02}_{stage}" for i, stage in enumerate(STAGES)]
    for path, stage in zip(files, STAGES, strict=True):
        assert path.read_text() == get_compilation_stage(kept, stage)
        assert path.read_text() == get_compilation_stage(plain, stage)
        if path.suffix == ".mlir":
            parse_module(path.read_text())
    assert (kept.mlir, kept.llvmir) == (files[0].read_text(), files[-2].read_text())
    assert kept.jaxpr.eqns


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "square").write_text("mine")
    compiled = qjit.qjit(square, keep_intermediate=True, use_nameloc=True)
    compiled(X), compiled(1.0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["square", "square_1", "square_2"]
    assert (tmp_path / "square").read_text() == "mine"
    assert "test_stages.py" in compiled.mlir


def test_asking_for_what_is_not_there():
    compiled = qjit.qjit(square)
    with pytest.raises(qjit.CompileError, match="call it first"):
        get_compilation_stage(compiled, "llvm")
    with pytest.raises(qjit.CompileError, match="the stages are capture, simplify"):
        get_compilation_stage(compiled, "O2Opt")
    with pytest.raises(TypeError, match="function that qjit made"):
        get_compilation_stage(square, "llvm")


@pytest.mark.parametrize("stage", ["capture", "bufferize", "dedupe-frees", "llvm", "llvm-opt"])
def test_replace_ir(stage):
    compiled = qjit.qjit(square, keep_intermediate=stage == "bufferize")
    assert compiled(X).tolist() == [5, 27]
    edited = get_compilation_stage(compiled, stage).replace("mulf", "addf").replace("fmul", "fadd")
    replace_ir(compiled, stage, edited)
    assert compiled(X).tolist() == [5, 12]
    assert get_compilation_stage(compiled, stage) == edited
    assert "fmul" not in get_compilation_stage(compiled, "llvm-opt")
    assert qjit.qjit(square)(X).tolist() == [5, 27]


ABORTS_LLVM = """
declare i64 @llvm.riscv.clmul.i64(i64, i64)
define void @qjit_main(ptr %ctx, ptr %arguments, ptr %results) {
  %x = load i64, ptr %arguments
  %y = call i64 @llvm.riscv.clmul.i64(i64 %x, i64 %x)
  store i64 %y, ptr %results
  ret void
}"""


def test_bad_replacements_leave_the_old_code():
    compiled = qjit.qjit(square)
    compiled(X)
    for stage, text, message in [
        ("capture", "not IR", "<new capture>:1"),
        ("capture", "builtin.module {}", "no public function"),
        ("capture", compiled.mlir.replace("f64", "f32"), "same types"),
        ("llvm", "not IR", "LLVM cannot parse"),
        ("llvm", ABORTS_LLVM, "died"),
        ("llvm", "", "cannot be loaded"),
    ]:
        with pytest.raises(qjit.CompileError, match=message):
            replace_ir(compiled, stage, text)
    assert compiled(X).tolist() == [5, 27]


class AddInstead(ModulePass):
    name = "add-instead"

    def apply(self, ctx, module):
        for op in list(module.walk()):
            if isinstance(op, arith.MulfOp):
                Rewriter.replace_op(op, arith.AddfOp(*op.operands))


@pytest.mark.parametrize("stage", ["capture", "simplify", "dedupe-frees"])
def test_a_users_pass_runs_at_the_end_of_its_stage(stage):
    assert qjit.qjit(square)(X).tolist() == [5, 27]
    compiled = qjit.qjit(square, pipelines=[(stage, [AddInstead()])])
    assert compiled(X).tolist() == [5, 12]
    assert "mulf" not in get_compilation_stage(compiled, stage)
    assert ("mulf" in compiled.mlir) == (stage != "capture")


def test_a_pass_that_breaks_the_ir_is_blamed_and_earlier_stages_are_kept(tmp_path):
    def drop_return(module):
        module.body.block.first_op.body.block.last_op.detach()

    with pytest.raises(qjit.CompileError, match="Your pass after 'bufferize' left invalid IR"):
        qjit.qjit(square, pipelines={"bufferize": drop_return}, keep_intermediate=True)(X)
    assert (tmp_path / "square" / "01_simplify.mlir").exists()


def test_qjit_opt_runs_stages_on_a_kept_file(capsys, monkeypatch, tmp_path):
    compiled = qjit.qjit(slope, keep_intermediate=True)
    compiled(X)
    assert qjit_opt(["slope/01_simplify.mlir", "-p", "bufferize,deallocate"]) == 0
    assert capsys.readouterr().out == get_compilation_stage(compiled, "deallocate")
    monkeypatch.setattr("sys.stdin", io.StringIO(compiled.mlir))
    assert qjit_opt(["-p", ",".join(STAGES[1:]), "-o", "out.ll"]) == 0
    assert "@qjit_main" in (tmp_path / "out.ll").read_text()


USE_BEFORE_DEFINITION = """func.func public @f() -> f64 {
  %a = arith.addf %b, %b : f64
  %b = arith.constant 1.0 : f64
  func.return %a : f64
}"""


@pytest.mark.parametrize(
    ("content", "passes", "message"),
    [
        (b"\nfunc.func @f( {", "simplify", "bad.mlir:2:"),
        (b"\xff\xfe", "simplify", "bad.mlir: byte 0"),
        (b"func.func @f() -> f64 {\n func.return\n}", "simplify", "bad.mlir"),
        (USE_BEFORE_DEFINITION.encode(), "llvm", "bad.mlir"),
        (b"", "llvm", "bad.mlir"),
        (b"(" * 100_000, "llvm", "bad.mlir"),
        (None, "llvm", "No such file"),
    ],
    ids=["syntax", "binary", "types", "dominance", "empty", "nested", "missing"],
)
def test_qjit_opt_explains_malformed_input(content, passes, message, tmp_path, capsys):
    if content is not None:
        (tmp_path / "bad.mlir").write_bytes(content)
    assert qjit_opt(["bad.mlir", "-p", passes]) == 1
    output = capsys.readouterr()
    assert message in output.err and "Traceback" not in output.err and not output.out


def test_qjit_opt_lists_the_stages(capsys):
    with pytest.raises(SystemExit, match="2"):
        qjit_opt(["x.mlir", "-p", "inline"])
    assert "simplify, bufferize" in capsys.readouterr().err
