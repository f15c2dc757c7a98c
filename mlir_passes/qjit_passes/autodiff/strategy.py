"""Chooses how a `gradient.jacobian` is found, by its shape and by what its function holds."""

from collections.abc import Sequence
from enum import Enum, auto

from xdsl.ir import Attribute, Operation

from qjit_passes.autodiff.refusals import refusal
from qjit_passes.dialects.gradient import REQUESTS
from qjit_passes.dialects.mpi import couples_ranks
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.control import LOOPS, trip_count
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ir.types import is_dynamic, is_handle, kind_of, size_of
from qjit_passes.ops import Quantum

# A column costs a run of the circuit on a doubled state, and a row little more than one sweep.
_ROWS_PER_CIRCUIT_COLUMN = 4
# Code is copied for each column that runs abreast, which pays only if the tape would be long.
_MOST_ABREAST = 8
_MOST_COPIED_OPS = 1500
_LONG_LOOP = 100


class Strategy(Enum):
    ROWS = auto()
    """One taped run, and a reverse sweep for each row."""
    COLUMNS = auto()
    """One taped run, and a sweep of tangents for each column."""
    ABREAST = auto()
    """One run that carries the tangents of all columns, and needs no tape."""
    RUNS = auto()
    """A whole run in forward mode for each column."""


def _directions(types: Sequence[Attribute], positions: Sequence[int]) -> int:
    return sum(size_of(types[i]) * (1 + (kind_of(types[i]) == "complex")) for i in positions)


def _is_long(loop: Operation) -> bool:
    trips = trip_count(loop)
    return trips is None or trips >= _LONG_LOOP


def _is_plain(op: Operation) -> bool:
    """Whether forward mode can be applied again without touching the tangents that it made."""
    is_shared = any(map(is_handle, op.results)) or op.name.startswith("mpi.")
    return not is_shared and op.name not in REQUESTS


def choose_strategy(functions: Functions, op: Operation) -> Strategy:
    callee, is_forced = functions.callee(op), attribute(op, "mode") == "forward"
    rows = _directions(callee.function_type.outputs.data, attribute(op, "of"))
    columns = _directions(callee.function_type.inputs.data, attribute(op, "wrt"))
    if not rows or not columns:
        return Strategy.ROWS
    reached = functions.reachable([callee])
    ops = [inner for function in reached for inner in walk(function.body.block)]
    if any(map(couples_ranks, ops)):  # a column would move every rank's argument at once
        if is_forced:
            message = "A second derivative cannot pass through both MPI and a custom derivative"
            raise refusal(next(filter(couples_ranks, ops)), f"{message}; use jvp of grad")
        return Strategy.ROWS

    # Where a circuit is run for each outcome of its measurements, a branch of probability 0 is
    # taken only in the directions in which it has a derivative. No one path serves all columns.
    has_branches = any(inner.name == Quantum.SPLIT for inner in ops)
    lacking = {key for f in reached for key in ("no_jvp", "no_vjp") if key in f.attributes}
    if is_forced or len(lacking) == 1:
        by_columns = is_forced or "no_vjp" in lacking
    elif any(inner.name in REQUESTS for inner in ops):  # a row of these repeats the function
        by_columns = columns <= rows
    else:
        has_circuit = any(is_handle(result) for inner in ops for result in inner.results)
        weight = _ROWS_PER_CIRCUIT_COLUMN if has_circuit else 1
        by_columns = rows > columns * weight and not has_branches
    if not by_columns:
        return Strategy.ROWS
    if columns == 1 or has_branches:
        return Strategy.RUNS
    is_small = columns <= _MOST_ABREAST and columns * len(ops) <= _MOST_COPIED_OPS
    is_plain = all(map(_is_plain, ops)) and not any("wrt" in f.attributes for f in reached)
    is_long = any(inner.name in LOOPS and _is_long(inner) for inner in ops)
    is_small = is_small and not any(map(is_dynamic, op.result_types))
    return Strategy.ABREAST if is_small and is_plain and is_long else Strategy.COLUMNS
