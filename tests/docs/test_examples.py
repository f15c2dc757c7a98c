"""Every example runs. Each asserts its own result against an independent one."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, capsys):
    if "torch" in example.stem:
        pytest.importorskip("torch")
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out and "assert " in example.read_text("utf-8")
