"""Measurements with shots.

As in PennyLane, measurements whose bases agree on every wire share their shots. A group with a
`sample` draws outcomes one by one, and so does one with `counts` of more outcomes than shots. Any
other draws only how often each outcome came, which the parameter-shift rule can differentiate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from qjit_frontend.quantum.measurements import readout
from qjit_frontend.quantum.measurements.averages import Moments, outcome_of, weighted
from qjit_frontend.quantum.measurements.plain_results import AS_IN_PYTHON, KeptShots
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.measurements.shadows import SHADOWS
from qjit_frontend.quantum.operators.coincidence import with_comparable_wires
from qjit_frontend.quantum.operators.observables import Word
from qjit_frontend.quantum.primitives import Width, check, sampled_p
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.dimensions import as_value
from qjit_passes.circuit.gates import to_z_basis
from qjit_passes.ir.attributes import Line
from qjit_runtime.backends.interface import NOT_FINITE

PER_SHOT = ("sample", "counts")
DISCARDED = np.iinfo(np.int32).min
"""Stands in a sample for a shot that postselection has discarded."""

_WIDEST_SHARED_DISTRIBUTION = 14
_LIKELY_SHOTS = 1024


def _static(default: Any) -> Any:
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Draws:
    """The shots of one request on one branch, and how to read a value from each."""

    outcomes: Any
    """Of the whole group; None where every shot has the value `table`."""
    table: Any = None
    form: str = _static("constant")
    shifts: tuple[int, ...] = _static(())
    """Where the request's wires are in an outcome."""
    levels: tuple[float, ...] | None = _static(None)
    """The values that can occur, if they are known."""
    is_wide: bool = _static(False)
    """Whether an outcome is a row of words."""
    width: Width | None = field(default=None, metadata={"static": True})
    """For all the wires of such a register, in place of `shifts`."""

    @property
    def size(self) -> Any:
        """How many values the form "index" has."""
        return self.width.outcomes if self.width else 2 ** len(self.shifts)

    def read(self, outcome: Any) -> Any:
        """The value for one outcome, or for each of an array."""
        if self.form == "constant":
            return jnp.broadcast_to(self.table, jnp.shape(outcome) + jnp.shape(self.table))
        if self.width:
            shifts = jnp.arange(self.width.qubits)
            bits = (outcome[..., None] >> shifts) & 1
            return bits if self.form == "bits" else (bits << shifts[::-1]).sum(axis=-1)
        if self.is_wide and self.form == "parity":
            return self.table * (
                1 - 2 * (readout.bits_of(outcome, self.shifts, True).sum(axis=-1) & 1)
            )
        if self.form == "parity":
            ones = lax.population_count(outcome & sum(1 << shift for shift in self.shifts))
            return self.table * (1 - 2 * (ones & 1))
        if self.form == "bits":
            return readout.bits_of(outcome, self.shifts, self.is_wide)
        if self.is_wide:
            index = outcome_of(readout.bits_of(outcome, self.shifts, True))
        else:
            index = outcome & 0
            for shift in self.shifts:
                index = 2 * index + ((outcome >> shift) & 1)
        return index if self.form == "index" else jnp.asarray(self.table)[index]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tally:
    """The moment of `counts`, which takes no memory for each shot."""

    shares: Any
    levels: tuple[float, ...] | None = _static(None)
    """The outcomes, unless they are the numbers of bit strings."""
    dtype: Any = field(default=np.int64, metadata={"static": True})

    def counts(self, amounts: Any, line: Line | None) -> tuple[Any, Any]:
        check(jnp.isfinite(amounts.sum()), f"counts: {NOT_FINITE}", line)
        sampled_p.bind(amounts)
        levels = jnp.arange(amounts.shape[0]) if self.levels is None else np.array(self.levels)
        return jnp.asarray(levels, self.dtype), jnp.round(amounts).astype(int)


def _places(levels: Sequence[float], values: Any) -> Any:
    known = np.array(levels)
    return jnp.sum(values[..., None] > (known[1:] + known[:-1]) / 2, axis=-1)


def _can_tally(request: Request, draws: Draws) -> bool:
    return request.kind == "counts" and (draws.form == "index" or draws.levels is not None)


def _tally(draws: Draws, values: Any, chances: Any) -> Tally:
    if draws.levels is None:
        return Tally(jnp.zeros(draws.size).at[values].add(chances))
    shares = jnp.zeros(len(draws.levels)).at[_places(draws.levels, values)].add(chances)
    return Tally(shares, draws.levels, values.dtype)


@dataclass(eq=False)
class _Group:
    letters: Word
    members: list[int]
    is_open: bool
    is_per_shot: bool
    has_all_wires: bool


def _letters(request: Request) -> Word | None:
    """The Pauli basis in which a request is measured, if there is one."""
    if request.observable is None:
        return dict.fromkeys(request.wires, "Z")
    if not request.observable.is_word:
        return None
    (word,) = request.observable.paulis.words
    return (
        {wire: word.get(wire, "Z") for wire in request.wires} if request.kind == "probs" else word
    )


def _groups(requests: Sequence[Request]) -> list[_Group]:
    """One of all the wires of a run-time `Width` starts its group, which then has only Z."""
    groups: list[_Group] = []
    kinds = (*PER_SHOT, "probs", "expval", "var")
    chosen = [i for i, r in enumerate(requests) if r.kind in kinds and r.value is None]
    for i in sorted(
        chosen, key=lambda i: (not requests[i].is_of_all_wires, requests[i].kind not in PER_SHOT)
    ):
        letters, is_per_shot = _letters(requests[i]), requests[i].kind in PER_SHOT
        is_open = letters is not None and not tracers_in(requests[i].wires)
        for group in groups if is_open else ():
            assert letters is not None
            joined = letters | group.letters
            fits = group.is_per_shot or len(joined) <= _WIDEST_SHARED_DISTRIBUTION
            fits = fits and (not group.has_all_wires or set(joined.values()) <= {"Z"})
            if group.is_open and fits and letters.items() <= joined.items():
                group.letters |= letters
                group.members.append(i)
                group.is_per_shot |= is_per_shot
                break
        else:
            basis = dict.fromkeys(requests[i].wires, "Z") if letters is None else dict(letters)
            groups.append(_Group(basis, [i], is_open, is_per_shot, requests[i].is_of_all_wires))
    return [group for group in groups if group.is_per_shot or len(group.members) > 1]


def _levels(values: Any) -> tuple[float, ...] | None:
    return None if isinstance(values, Tracer) else tuple(np.unique(np.round(values, 12)))


def _reader(request: Request, wires: list[Any], eigenvalues: Any, width: Width | None) -> Draws:
    if width and request.is_of_all_wires:
        return Draws(None, None, "bits" if request.kind == "sample" else "index", width=width)
    shift_of = {wire: len(wires) - 1 - k for k, wire in enumerate(wires)}
    shifts = tuple(
        shift_of[wire] for wire in _letters(request) or request.wires if wire in shift_of
    )
    if request.kind == "probs":
        return Draws(None, None, "index", shifts)
    if request.observable is not None and request.observable.is_word:
        (word,), scale = request.observable.paulis.words, request.observable.paulis.coefficients
        levels = _levels(scale * np.array([-1.0, 1.0]))
        return Draws(None, scale[0], "parity", tuple(shift_of[wire] for wire in word), levels)
    table = request.options.get("eigvals") if eigenvalues is None else eigenvalues
    if table is not None:
        return Draws(None, table, "table", shifts, _levels(table))
    return Draws(None, None, "bits" if request.kind == "sample" else "index", shifts)


def _has_more_outcomes(count: int, shots: Any) -> bool:
    return count > (_LIKELY_SHOTS if isinstance(shots, Tracer) else shots)


def _measure_group(
    group: _Group, requests: Sequence[Request], moments: Moments, most: Any
) -> list[Any]:
    members, wires = [requests[i] for i in group.members], list(group.letters)
    first, shots = members[0], moments.shots
    if width := moments.settings.width if group.has_all_wires else None:
        wires = [*moments.settings.labels[::-1]]  # the lowest bits of an outcome
    rotation, eigenvalues = to_z_basis(group.letters), None
    if _letters(first) is None:
        rotation, eigenvalues = readout.eigenbasis(
            with_comparable_wires(first.operator, first.line)
        )
    readers = [_reader(request, wires, eigenvalues, width) for request in members]
    for request, reader in zip(members, readers, strict=True):
        if reader.form == "index":
            readout.size_of_result(len(reader.shifts), request.kind, request.line)
    pairs = zip(members, readers, strict=True)
    is_per_shot = group.is_per_shot and (
        (width or _has_more_outcomes(2 ** len(wires), most))
        or not all(r.kind not in PER_SHOT or _can_tally(r, x) for r, x in pairs)
    )
    with readout.rotated(rotation, first.line):
        if is_per_shot:
            outcomes = readout.sample(width or wires, shots, most, first.line)
            return [
                replace(reader, outcomes=outcomes, is_wide=outcomes.ndim > 1) for reader in readers
            ]
        chances = (
            readout.all_probs(width, shots, first.line, is_reversed=True)
            if width
            else readout.probs(wires, shots, first.line)
        )

    found: list[Any] = []
    for request, reader in zip(members, readers, strict=True):
        values = reader.read(jnp.arange(chances.shape[0]))
        if request.kind in ("probs", "counts"):
            tally = _tally(reader, values, chances)
            found.append(tally if request.kind == "counts" else tally.shares)
        else:
            found.append(weighted(request.kind, values, chances))
    return found


def take_shots(requests: Sequence[Request], moments: Moments, most: Any) -> list[Any]:
    """For each request its `Draws`, or else its moment. No branch has more than `most` shots."""
    found: dict[int, Any] = {}
    for group in _groups(requests):
        measured = _measure_group(group, requests, moments, most)
        found.update(zip(group.members, measured, strict=True))
    for i, request in enumerate(requests):
        if request.kind in SHADOWS:
            found[i] = SHADOWS[request.kind](request, most)
        elif request.kind in PER_SHOT and request.value is not None:
            draws = of_outcomes(request)
            is_short = _can_tally(request, draws) and not _has_more_outcomes(
                len(draws.levels or ()), most
            )
            found[i] = _tally(draws, draws.table, moments.norm) if is_short else draws
    rest = [i for i in range(len(requests)) if i not in found]
    found.update(zip(rest, moments.take([requests[i] for i in rest]), strict=True))
    return [found[i] for i in range(len(requests))]


def of_outcomes(request: Request) -> Draws:
    value = request.value
    if request.kind == "counts" and (value.ndim or value.dtype == bool):
        bits = jnp.atleast_1d(value)
        return Draws(None, outcome_of(bits), levels=tuple(range(2 ** len(bits))))
    return Draws(
        None,
        value.astype(int) if value.dtype == bool else value,
        levels=request.options.get("levels"),
    )


def _counts(draws: Draws, values: Any, is_kept: Any) -> tuple[Any, Any]:
    if draws.form == "index":
        levels, places = jnp.arange(draws.size), values
    elif draws.levels is not None:
        levels = jnp.asarray(np.array(draws.levels), values.dtype)
        places = _places(draws.levels, values)
    else:  # as many places as shots; those left over have the count 0
        unused = jnp.nan if values.dtype.kind == "f" else DISCARDED
        levels, places = jnp.unique(
            values, return_inverse=True, size=len(values), fill_value=unused
        )
    return levels, jnp.zeros(levels.shape, int).at[places].add(is_kept.astype(int))


def finish_shots(request: Request, draws: Draws, values: Any, kept: Any = None) -> Any:
    """A request's result from its value on each shot. Only the first `kept` count, or else all."""
    is_thinned = kept is not None
    kept = kept if is_thinned else as_value(values.shape[0])
    is_kept = jnp.arange(values.shape[0]) < kept
    if request.kind in ("sample", "value"):
        dtype = request.options.get("dtype")
        if is_thinned and not AS_IN_PYTHON.get() and values.dtype != bool:
            values = jnp.where(is_kept.reshape(-1, *[1] * (values.ndim - 1)), values, DISCARDED)
        elif request.options.get("is_comparison"):
            dtype = dtype or bool
        values = values.astype(dtype or values.dtype)
        return KeptShots(values, kept) if is_thinned and AS_IN_PYTHON.get() else values
    if request.kind in ("counts", "probs"):
        levels, counts = _counts(draws, values, is_kept)
        return (levels, counts) if request.kind == "counts" else counts / kept
    mean = jnp.sum(values, where=is_kept) / kept
    return mean if request.kind == "expval" else jnp.sum((values - mean) ** 2, where=is_kept) / kept
