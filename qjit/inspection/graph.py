"""Draws the structure of a program's circuits from their IR, with loops and branches as frames."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Block, Operation

from qjit.inspection.resources import outlines_at
from qjit.inspection.tallies import kind_of, name_of, op_of
from qjit_frontend.tracing.source import refusal
from qjit_passes.circuit.gates import Gate, with_controls_shown
from qjit_passes.circuit.steps import Circuit
from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.control import trip_count
from qjit_passes.ir.module import is_call, walk
from qjit_passes.ops import Quantum, Scf

_MOST_BOXES = 2000
_LETTER, _GAP, _INDENT = 0.115, 0.2, 0.3  # in units of the distance between wires
_INCHES = 0.62
_COLOURS = {"gate": "#dbe9f6", "measure": "#fde3c8", "frame": "#55606b"}


class _Layout:
    """Places boxes from left to right. Row -1 is for the wires that are computed at run time."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.boxes: list[tuple[float, float, Sequence[Any], list[str], str]] = []
        self.frames: list[tuple[float, float, int, str]] = []
        self.free: dict[int, float] = {}
        """For each row, where its last box ends."""
        self.floor = 0.0

    def wall(self) -> float:
        self.floor = max([self.floor, *self.free.values()]) + _GAP
        return self.floor

    def box(self, wires: Sequence[Any] | None, texts: list[str], colour: str) -> None:
        if len(self.boxes) == _MOST_BOXES:
            raise refusal(
                f"The circuit has over {_MOST_BOXES:,} gates to draw; use specs", ValueError
            )
        is_fixed = bool(wires) and all(type(wire) is int for wire in wires or ())
        rows = [wire if type(wire) is int else -1 for wire in wires or [None]]
        crossed = range(min(rows), max(rows) + 1)
        left = (
            max(self.floor, *(self.free.get(row, 0) for row in crossed)) + _GAP
            if is_fixed
            else self.wall()
        )
        by_row: dict[int, list[str]] = {}
        for row, text in zip(rows, texts, strict=False):
            by_row.setdefault(row, []).append(text)
        texts = [" ".join(each) for each in by_row.values()]
        width = _LETTER * max(map(len, texts)) + _GAP
        self.boxes.append((left, width, [*by_row], texts, colour))
        self.free.update(dict.fromkeys(crossed, left + width))
        if not is_fixed:
            self.floor = left + width

    def frame(self, left: float, depth: int, title: str) -> None:
        self.floor = max(self.wall(), left + _LETTER * len(title) + _GAP)
        self.frames.append((left, self.floor - left, depth, title))

    def block(self, block: Block, depth: int) -> None:
        scopes: list[tuple[float, str]] = []
        for step in self.circuit.read(block):
            op = op_of(step)
            if kind := kind_of(self.circuit, step):
                self.box(
                    step.wires,
                    _texts(step, name_of(kind).name),
                    "gate" if type(step) is Gate else "measure",
                )
            elif op.name == Quantum.PREPARE:
                self.box(
                    [constant_value(op.operands[1])], [f"|{attribute(op, 'state')}>"], "measure"
                )
            elif op.name in (Quantum.CONTROL, Quantum.ADJOINT):
                wires = constant_value(op.operands[1]) if op.name == Quantum.CONTROL else None
                scopes.append(
                    (
                        self.wall(),
                        op.name.removeprefix("quantum.")
                        + ("" if wires is None else f" by {wires}"),
                    )
                )
            elif op.name in (Quantum.END_CONTROL, Quantum.END_ADJOINT):
                left, title = scopes.pop()
                self.frame(left, depth + len(scopes), title)
            for inner, title in zip(self.circuit.inner_blocks(op), _titles(op), strict=False):
                if next(self.circuit.ops_in(inner), None):
                    left = self.wall()
                    self.block(inner, depth + len(scopes) + 1)
                    self.frame(left, depth + len(scopes), title)


def _texts(step: Any, name: str) -> list[str]:
    """What to write on each of a step's wires."""
    if type(step) is not Gate and not hasattr(step, "word"):
        return [name] * len(step.wires or [None])
    if name.startswith("PP"):
        *letters, last = step.word
        return [*letters, f"{last} {name.rpartition('-')[0]}"]
    if type(step) is not Gate:
        return ["measure" + " and reset" * step.resets]
    shown = with_controls_shown(step)
    angles = ", ".join(f"{x:.2f}" if type(x) is float else "?" for x in step.parameters)
    text = shown.name.removeprefix("Pauli") + "†" * step.adjoint + (f"({angles})" if angles else "")
    targets = [f"{x} {text}" for x in step.word] or [text] * max(
        len(step.wires) - len(shown.controls), 1
    )
    return ["●" if value else "○" for value in shown.controls] + targets


def _titles(op: Operation) -> list[str]:
    if op.name == Scf.FOR:
        return ["for" if (turns := trip_count(op)) is None else f"for, {turns:,} turns"]
    if is_call(op):
        return [f"call {attribute(op, 'callee')}"]
    return {Scf.WHILE: ["while"], Scf.IF: ["if", "else"]}.get(op.name, [])


def _paint(layout: _Layout, labels: Sequence[Any], ending: str) -> tuple[Any, Any]:
    import matplotlib.pyplot as plt
    from matplotlib.patches import Rectangle

    right = layout.wall()
    rows = sorted(
        {row for box in layout.boxes for row in box[2]} | set(range(min(len(labels), 16)))
    )
    heights = {row: -float(k) for k, row in enumerate(rows)}
    levels = max((frame[2] + 1 for frame in layout.frames), default=0)
    top, bottom = 0.6 + _INDENT * levels, 0.4 - len(rows) - 0.1 * levels
    span = right + _LETTER * max(map(len, ending.splitlines() or [""])) + 2
    figure, axes = plt.subplots(figsize=(_INCHES * span, _INCHES * (top - bottom)))
    figure.subplots_adjust(0, 0, 1, 1)
    axes.set(xlim=(-1.4, span - 1.4), ylim=(bottom, top))
    axes.axis("off")
    style: dict[str, Any] = {"fontsize": 8, "family": "monospace", "va": "center"}
    for row, y in heights.items():
        axes.plot(
            [0, right],
            [y, y],
            color="black",
            linewidth=0.8,
            linestyle="--" if row < 0 else "-",
            zorder=1,
        )
        label = (
            "computed"
            if row < 0
            else labels[row]
            if row < len(labels)
            else f"work{row - len(labels)}"
        )
        axes.text(-0.1, y, str(label), ha="right", **style)
    for left, width, depth, title in layout.frames:
        low, high = bottom + 0.1 * (depth + 1), top - 0.1 - _INDENT * depth
        axes.add_patch(
            Rectangle(
                (left, low), width, high - low, fill=False, color=_COLOURS["frame"], linewidth=0.8
            )
        )
        axes.text(left + 0.08, high - 0.16, title, color=_COLOURS["frame"], **style)
    for left, width, own, texts, colour in layout.boxes:
        ys, middle = [heights[row] for row in own], left + width / 2
        axes.plot([middle] * 2, [min(ys), max(ys)], color="black", linewidth=0.8, zorder=2)
        for y, text in zip(ys, texts, strict=True):
            if text not in "●○":
                axes.add_patch(
                    Rectangle(
                        (left, y - 0.25),
                        width,
                        0.5,
                        fc=_COLOURS[colour],
                        ec="black",
                        lw=0.6,
                        zorder=3,
                    )
                )
            axes.text(middle, y, text, ha="center", zorder=4, **style)
    axes.text(right + 0.15, (1 - len(rows)) / 2, ending, **style)
    return figure, axes


def draw_graph(fn: Callable[..., Any], *, level: int | str | None = None) -> Callable[..., Any]:
    """A function that draws the structure of a circuit, as Matplotlib's figure and axes.

    Nothing is run: each loop, branch and subroutine is a frame around its gates. `level` is one of
    those of `specs`, by default the last. Of several circuits it draws the first.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def repeat(n):
    ...     qjit.for_loop(0, n, 1)(lambda i: qml.CNOT([0, 1]))()
    ...     return qml.probs()
    >>> figure, axes = qjit.draw_graph(repeat)(1000)
    >>> figure.savefig("repeat.png")
    """

    def drawing(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        outlines = outlines_at(fn, "user" if level is None else level, args, kwargs)
        if len(outlines) != 1:
            raise refusal(f"draw_graph takes one level, not {level!r}", ValueError)
        ((outline, evaluator, *_),) = outlines.values()
        alloc = next(
            op for op in walk(evaluator.functions.module.body.block) if op.name == Quantum.ALLOC
        )
        layout = _Layout(circuit := Circuit(alloc, evaluator.functions))
        layout.block(circuit.top, 0)
        ending = outline.endings[attribute(circuit.end, "circuit")]  # type: ignore[arg-type]
        return _paint(layout, ending.labels, "\n".join(ending.measurements))

    return drawing
