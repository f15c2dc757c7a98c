"""The page that `keep_intermediate` writes, as a browser shows it. Needs Chromium on the PATH."""

import contextlib
import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import qjit
from qjit_passes.pipeline import STAGES

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")

MARKUP = "</script><img src=x onerror='document.title=1'><!-- $data &amp;"
PROGRAM = f'''\
import jax.numpy as jnp
import qjit

PASSWORD = "outside every function"


def loss(w):
    qjit.debug_assert(w[0, 0] < 9, "{MARKUP}")

    @qjit.for_loop(0, 5, 1)
    def step(i, h):
        return jnp.tanh(w @ h)

    return jnp.sum(step(jnp.ones(48)))


def train(w):
    return qjit.grad(loss)(w)
'''


@pytest.fixture(scope="module")
def browser():
    offline = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline)


@pytest.fixture
def visit(browser):
    """Opens a folder's page. It must neither fail nor load anything else."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: "/index.html" in r.url or faults.append(r.url))
    yield lambda folder, view="": (page.goto(f"{(folder / 'index.html').as_uri()}#{view}"), page)[1]
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("report")):
        with open(Path.cwd() / "<b>model.py", "w") as file:
            file.write(PROGRAM)
        train = qjit.qjit(runpy.run_path(file.name)["train"], keep_intermediate=True)
        train(np.eye(48))
    return train.workspace


def rows_of(folder, stage):
    return next(folder.glob(f"*_{stage}.*")).read_text().removesuffix("\n").split("\n")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_each_stage_shows_its_time_size_and_file(visit, folder):
    page = visit(folder)
    assert texts(page, ".stage .name") == list(STAGES)
    assert all(re.fullmatch(r"[\d.]+ m?s", time) for time in texts(page, ".stage .time"))
    assert all(re.fullmatch(r"[1-9][\d,]* (op|line)s", n) for n in texts(page, ".stage .size"))
    for stage in STAGES:
        shown, rows = texts(page, "#code .row"), rows_of(folder, stage)
        assert [row[:300] for row in shown] == [row[:300] for row in rows]  # long ones are cut
        assert (folder / page.get_attribute("#file", "href")).is_file()
        page.keyboard.press("]")
    page.go_back()
    expect(page.locator("#stage-name")).to_have_text("llvm")


def test_changes_ignore_the_renumbering_of_values(visit, folder):
    page = visit(folder, "deallocate")
    page.click("#show-diff")
    frees = [row for row in rows_of(folder, "deallocate") if "memref.dealloc" in row]
    assert frees and texts(page, ".added") == frees and not texts(page, ".removed")
    page.click(".stage:has-text('dedupe-frees')")
    assert any("memref.dealloc" in row for row in texts(page, ".removed"))


def test_a_long_difference_is_still_exact(visit, folder):
    before = [f"op {k % 7} {k // 50}" if k % 50 else f"function {k}" for k in range(20_000)]
    after = [row for k, row in enumerate(before) if k % 1000 != 7] + ["new"]
    script = "text => JSON.stringify(difference(...JSON.parse(text)))"
    edits = json.loads(visit(folder).evaluate(script, json.dumps([before, after])))
    assert [after[e["row"]] for e in edits if e["change"] != "removed"] == after
    assert [before[e["row"]] for e in edits if e["change"] == "removed"] == before[7::1000]
    assert [after[e["row"]] for e in edits if e["change"] == "added"] == ["new"]


def test_source_lines_and_ir_select_each_other(visit, folder):
    page = visit(folder)
    page.click("#source button:has-text('jnp.tanh')")
    chosen = "\n".join(texts(page, "#code .selected"))
    assert "math.tanh" in chosen and "runtime.assert" not in chosen
    page.click(".stage:has-text('differentiate')")  # the selection follows into the reverse sweep
    assert "arith.subf" in "\n".join(texts(page, "#code .selected"))
    page.locator("#code .row", has_text="runtime.assert").click(position={"x": 5, "y": 5})
    expect(page.locator("#source .selected")).to_contain_text("debug_assert")
    expect(page.locator("#summary")).to_contain_text("model.py:8")


def test_a_value_shows_its_uses(visit, folder):
    page = visit(folder, "deallocate")
    free = page.locator("#code .row", has_text="memref.dealloc").first
    free.locator(".value").click()
    name = free.locator(".value").text_content()
    uses = texts(page, "#code .selected")
    assert uses[0].split()[:3] == [name, "=", "memref.alloc()"] and uses[-1] == free.text_content()


def test_a_taped_buffer_leads_to_its_allocation_its_taping_and_its_free(visit, folder):
    page = visit(folder, "dedupe-frees")
    for events in texts(page, ".events"):
        assert "freed" in events or "returned" in events
    page.check("#only-taped")
    card = page.locator(".buffer", has_text="model.py:12").last
    expect(card).to_contain_text("384 B")
    ops = {"allocated": "memref.alloc", "kept by": "tape.keep", "freed with": "tape.free"}
    for event, op in ops.items():
        card.locator(".event", has_text=event).click()
        expect(page.locator("#code .cursor")).to_contain_text(op)
        expect(page.locator("#code .cursor")).to_be_in_viewport()


def test_the_users_text_stays_text(visit, folder):
    page = visit(folder)
    assert MARKUP in page.text_content("#source") and MARKUP in page.text_content("#code")
    assert texts(page, "#source h3") == ["<b>model.py"]
    assert page.locator("img, #source b").count() == 0 and page.title() == "train · qjit"
    assert "PASSWORD" not in (folder / "index.html").read_text()


def test_a_failed_compilation_leaves_the_stages_before_it(visit, tmp_path, monkeypatch):
    def refuse(module):
        raise qjit.CompileError("<i>no</i>")

    monkeypatch.chdir(tmp_path)
    with pytest.raises(qjit.CompileError):
        qjit.qjit(lambda x: 2 * x, keep_intermediate=True, pipelines={"bufferize": refuse})(1.0)
    page = visit(tmp_path / "lambda")
    assert texts(page, ".stage .name") == ["capture", "simplify"]
    expect(page.locator("#error")).to_have_text("CompileError: <i>no</i>")


def test_replaced_ir_gets_a_page_of_its_own(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    square = qjit.qjit(lambda x: x * x, keep_intermediate=True)
    square(3.0)
    qjit.debug.replace_ir(square, "llvm", square.llvmir.replace("fmul", "fadd"))
    assert "fadd" in visit(square.workspace, "llvm-opt").text_content("#code")
