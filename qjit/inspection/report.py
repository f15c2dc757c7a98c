"""The `index.html` of a `keep_intermediate` folder: one file, which needs no server or network.

The page is `page/`, with the stages as JSON inside it. Its script puts that data into the document
only as text, never as markup.
"""

import ast
import json
import linecache
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import TYPE_CHECKING, Any

from qjit_passes.ir.attributes import Line

if TYPE_CHECKING:
    from qjit.compilation.stages import Stage

_WIDEST_ROW = 600  # characters; a constant array can take megabytes
_CONTEXT = 2  # lines around one that is in no function

_PURPOSES = {
    "capture": "Your program, traced: tensors, loops, gates and requests for derivatives.",
    "simplify": "Constants are folded, dead code is dropped and elementwise chains are fused.",
    "bufferize": "Tensors become buffers, updated in place where the old value is dead.",
    "deallocate": "Each buffer is freed after its last use.",
    "rewrite-casts": "Addresses that passed through integers become pointer operations.",
    "differentiate": "Requests for derivatives become forward and reverse sweeps, with a tape.",
    "dedupe-frees": "Each allocation is freed once, by the program or by the tape.",
    "llvm": "LLVM IR, emitted in one walk. Cold functions are marked optnone.",
    "llvm-opt": "LLVM IR, optimised. The time includes making machine code of it.",
}


def _shortened(row: str) -> str:
    """Keeps the end too, where the types are."""
    half = _WIDEST_ROW // 2
    return row if len(row) <= _WIDEST_ROW else f"{row[:half]} … {row[-half:]}"


def _function_spans(lines: Sequence[str]) -> list[range]:
    try:
        tree = ast.parse("".join(lines))
    except (SyntaxError, ValueError):  # a notebook's cell, or a file that has changed since
        return []
    return [
        range(
            min([node.lineno, *(d.lineno for d in node.decorator_list)]), (node.end_lineno or 0) + 1
        )
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    ]


def _excerpt(file: str, used: set[int]) -> list[tuple[int, str]]:
    """The functions that hold the used lines. The rest of a file stays out of the page."""
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    shown = {n for span in _function_spans(lines) if not used.isdisjoint(span) for n in span}
    for number in used - shown:
        shown.update(range(max(number - _CONTEXT, 1), min(number + _CONTEXT, len(lines)) + 1))
    return [
        (number, _shortened(lines[number - 1].rstrip()) if 0 < number <= len(lines) else "")
        for number in sorted(shown | used)
    ]


def _sources(lines: Iterable[Line]) -> dict[str, list[tuple[int, str]]]:
    used = defaultdict(set)
    for file, number in lines:
        used[file].add(number)
    return {file: _excerpt(file, numbers) for file, numbers in used.items()}


def _stage(stage: "Stage", file: str, numbers: dict[Line, int]) -> dict[str, Any]:
    origins, lifetimes = stage.listing or ({}, [])
    return {
        "name": stage.name,
        "purpose": _PURPOSES[stage.name],
        "file": file,
        "seconds": stage.seconds,
        "size": stage.size,
        "rows": [*map(_shortened, (stage.text or "").removesuffix("\n").split("\n"))],
        "origins": {row: numbers.setdefault(line, len(numbers)) for row, line in origins.items()},
        "buffers": [lifetime._asdict() for lifetime in lifetimes],
    }


def render(
    title: str, stages: Sequence["Stage"], files: Sequence[str], error: BaseException | None = None
) -> str:
    """The page for some stages and the names of their files. `error` is what stopped the next."""
    numbers: dict[Line, int] = {}
    described = [_stage(stage, file, numbers) for stage, file in zip(stages, files, strict=True)]
    data = {
        "title": title,
        "error": error and f"{type(error).__name__}: {error}",
        "stages": described,
        "lines": list(numbers),
        "sources": [{"file": file, "lines": lines} for file, lines in _sources(numbers).items()],
    }
    folder = resources.files(__package__) / "page"

    def read(*names: str) -> str:
        return "\n".join((folder / name).read_text("utf-8") for name in names)

    return Template(read("index.html")).substitute(
        style=read("style.css"),
        script=read("diff.js", "syntax.js", "page.js"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),  # no `</script>`
    )
