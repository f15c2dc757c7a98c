"""Structured loops and branches, as basic blocks and phi nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from qjit_passes.targets.llvm.code import UNLIKELY, Code
from qjit_passes.targets.llvm.terms import Term, Value, literal, parts, regroup, vector_type

Values = Sequence[Value]


def _solid(values: Values, models: Values | None = None) -> list[Term]:
    """Terms that a phi can take: no ramps, and as many lanes as their models."""
    pairs = zip(parts(*values), parts(*(values if models is None else models)), strict=True)
    return [term.widen(model.lanes) for term, model in pairs]


def _phi(name: str, *sources: tuple[Term, str]) -> str:
    type = vector_type(sources[0][0].type, sources[0][0].lanes)
    return f"{name} = phi {type} " + ", ".join(f"[{t.text}, %{label}]" for t, label in sources)


def repeat(code: Code, inits: Values, body: Callable[..., tuple[Term, Values]]) -> Values:
    """Runs `go_on, carried = body(*carried)` once, and again while `go_on`."""
    head, done = code.fresh("loop"), code.fresh("done")
    firsts, before = _solid(inits), code.label
    code.line(f"br label %{head}")
    code.start(head)
    phis = [Term(code, first.type, code.fresh(), first.lanes) for first in firsts]
    start = len(code.lines)
    code.lines += [""] * len(phis)  # a phi names values that the body has yet to define
    go_on, yielded = body(*regroup(phis, inits))
    nexts = _solid(yielded, inits)
    for row, (phi, first, following) in enumerate(zip(phis, firsts, nexts, strict=True), start):
        code.lines[row] = "  " + _phi(phi.text, (first, before), (following, code.label))
    code.line(f"br {go_on}, label %{head}, label %{done}")
    code.start(done)
    return regroup(nexts, inits)


def counted(
    code: Code,
    count: Any,
    inits: Values,
    body: Callable[..., Values],
    step: Any = 1,
    start: Any = 0,
) -> Values:
    """Runs `carried = body(i, *carried)` for i in `range(start, count, step)`."""
    first, stop, stride = (literal(code, "i64", x) for x in (start, count, step))
    is_known = {int}.issuperset(map(type, (start, count, step)))
    if is_known and count <= start + step:
        return body(first, *inits) if count > start else inits

    def once(index: Term, *carried: Value) -> tuple[Term, Values]:
        yielded = body(index, *carried)
        following = index.binary("add nuw nsw", stride)
        return following < stop, [following, *yielded]

    def loop() -> Values:
        return repeat(code, [first, *inits], once)[1:]

    return loop() if is_known else branch(first < stop, loop, lambda: inits)


def branch(condition: Term, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
    code = condition.code
    labels, join = [code.fresh("then"), code.fresh("else")], code.fresh("join")
    code.line(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
    ends = []
    for label, arm in zip(labels, (then, otherwise), strict=True):
        code.start(label)
        values = arm()
        ends.append([(term, code.label) for term in _solid(values)])
        code.line(f"br label %{join}")
    code.start(join)
    merged = []
    for sources in zip(*ends, strict=True):
        merged.append(Term(code, sources[0][0].type, code.fresh(), sources[0][0].lanes))
        code.line(_phi(merged[-1].text, *sources))
    return regroup(merged, values)


@contextmanager
def rarely(condition: Term) -> Iterator[None]:
    """What is emitted inside runs only if the condition holds, and is laid out of the way."""
    code = condition.code
    rare, join = code.fresh("rare"), code.fresh("join")
    code.line(f"br {condition}, label %{rare}, label %{join}, {UNLIKELY}")
    code.start(rare)
    yield
    code.line(f"br label %{join}")
    code.start(join)
