"""Writes the C source of an executable's `main`, which holds the arguments and the constants."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

import numpy as np

from qjit_runtime import blas
from qjit_runtime.core.allocator import ALIGNMENT
from qjit_runtime.core.context import Process
from qjit_runtime.core.failure import KINDS
from qjit_runtime.errors import Site
from qjit_runtime.program import CONSTANTS, Spec
from qjit_runtime.standalone.linking import Parts
from qjit_runtime.threads import MOST_THREADS

_SET_AT_THE_START = {"qjit_thread_count": "thread_count()", "qjit_mps_warn": "warn_of_truncation"}
"""The variables whose values in this process would not do."""
_BYTES_IN_A_LINE = 24


def _literal(data: bytes) -> str:
    def spelt(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and byte not in b'"?\\' else f"\\{byte:03o}"

    return f'"{"".join(map(spelt, data))}"'


def _array(name: str, data: bytes) -> str:
    starts = range(0, len(data) or 1, _BYTES_IN_A_LINE)
    lines = [_literal(data[start : start + _BYTES_IN_A_LINE]) for start in starts]
    return "\n    ".join([f"_Alignas({ALIGNMENT}) char {name}[] =", *lines]) + ";"


def _preparations(parts: Parts) -> Iterator[str]:
    for name, words in parts.variables.items():
        for k, word in enumerate(words):
            value = _SET_AT_THE_START.get(name) or parts.names.get(word) or f"{word}u"
            yield f"{name}[{k}] = (int64_t){value};"


def _declarations(parts: Parts) -> Iterator[str]:
    named = {parts.names.get(word) for words in parts.variables.values() for word in words}
    yield from (f"extern int64_t {name}[];" for name in parts.variables)
    yield from (f"extern void {x}(void);" for x in sorted(filter(None, named - {blas.THREADS})))
    yield f"void *{blas.THREADS}[2], *{blas.WIDE};"
    yield from (f"void {name}(void) {{ abort(); }}" for name in parts.python_functions)


def _place(name: str, value: np.ndarray, spec: Spec) -> str:
    sizes = spec.record_of(value)[1:].tolist()
    return f"(int64_t[]){{(int64_t){name}, {str(sizes)[1:-1]}}}" if sizes else name


def main_source(
    parts: Parts,
    constants: bytes,
    sites: Sequence[Site],
    arguments: Sequence[tuple[np.ndarray, Spec]],
    results: Sequence[Spec],
    seed: int | None,
) -> str:
    data = [_array(f"argument{k}", value.tobytes()) for k, (value, _) in enumerate(arguments)]
    places = [
        ": ".join(filter(None, [file and f"{file}:{line}", what])) for what, file, line in sites
    ]
    sizes = [spec.new_record().nbytes if None in spec.shape else spec.size for spec in results]
    rooms = [f"aligned_alloc({ALIGNMENT}, {(n // ALIGNMENT + 1) * ALIGNMENT})" for n in sizes]
    given = [_place(f"argument{k}", *pair) for k, pair in enumerate(arguments)]
    return Template(Path(__file__).with_name("main.c.in").read_text("utf-8")).substitute(
        kinds=", ".join(f'"{kind.__name__}"' for kind in KINDS),
        sites=", ".join(_literal(x.encode(errors="backslashreplace")) for x in ["", *places]),
        declarations="\n".join([*_declarations(parts), _array(CONSTANTS, constants), *data]),
        most_threads=MOST_THREADS,
        memory_limit=[*Process.__annotations__].index("memory_limit"),
        preparations="\n    ".join(_preparations(parts)),
        arguments=", ".join([*given, "NULL"]),
        results=", ".join([*rooms, "NULL"]),
        seed="time(NULL) << 22 ^ getpid()" if seed is None else seed,
    )
