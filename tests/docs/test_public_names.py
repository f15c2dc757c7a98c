"""Every public name is in the API reference, and has a docstring whose example runs."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import qjit

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs" / "api.md").read_text("utf-8")
ROWS = REFERENCE.partition("## Commands")[0]


def public(module, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


NAMES = dict(public(qjit))


def test_the_reference_has_a_row_for_each_name_and_for_no_other():
    rows = re.findall(r"^\| `([\w.]+)[(`]", ROWS, re.MULTILINE)
    assert sorted(rows) == sorted(NAMES)


def test_the_reference_gives_the_real_parameters():
    for name, shown in re.findall(r"^\| `([\w.]+)\((.*?)\)`", ROWS, re.MULTILINE):
        parameters = list(inspect.signature(NAMES[name]).parameters)
        listed = re.findall(r"(?:^|, )\**(\w+)", shown)
        assert listed == (parameters[: len(listed)] if shown.endswith("...") else parameters), name


def test_the_reference_has_every_environment_variable():
    packages = [ROOT / folder for folder in ("qjit", "frontend", "mlir_passes", "runtime")]
    code = "".join(file.read_text("utf-8") for p in packages for file in p.rglob("*.py"))
    assert set(re.findall(r"QJIT_[A-Z_]+", code)) == set(re.findall(r"QJIT_[A-Z_]+", REFERENCE))


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_has_an_example_that_runs(name):
    test = doctest.DocTestParser().get_doctest(NAMES[name].__doc__ or "", {}, name, name, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    failed, attempted = runner.run(test)
    assert attempted and not failed
