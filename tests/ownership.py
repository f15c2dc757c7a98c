"""A static check that every allocation is freed exactly once, on every path of every function.

It runs a function on abstract states, which say what each live name points to, how many owners that
memory has, and the value of each flag. It forks at every other condition, and loops to a fixed
point.
"""

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.control import LOOPS, block_of, blocks_of, first_slot, used_by
from qjit_passes.ir.effects import aliased_by, allocated_by, freed_by, read_by, written_by
from qjit_passes.ir.module import Functions
from qjit_passes.ir.types import I1, is_mutable

LOGIC = {"arith.andi": bool.__and__, "arith.ori": bool.__or__, "arith.xori": bool.__xor__}
ADDRESS = "memref.extract_aligned_pointer_as_index"


class OwnershipError(AssertionError):
    pass


class Memory:
    def __init__(self, owners=0, taped=False):
        self.owners, self.taped = owners, taped  # memory that is borrowed counts as taped


def _copy(state):
    fresh = {m: Memory(m.owners, m.taped) for m in state.values() if isinstance(m, Memory)}
    return {name: fresh.get(known, known) for name, known in state.items()}


def _key(state):
    numbers = {}
    return tuple(
        (name, (numbers.setdefault(m, len(numbers)), m.owners, m.taped))
        if isinstance(m, Memory)
        else (name, m)
        for name, m in sorted(state.items(), key=lambda item: id(item[0]))
    )


def _forget(state, names):
    lost = [state.pop(name, None) for name in names]
    for memory in lost:
        if isinstance(memory, Memory) and memory.owners and memory not in state.values():
            raise OwnershipError("leak")


def _release(memory):
    if not memory.owners:
        raise OwnershipError("double or foreign free")
    memory.owners -= 1


def _step(op, state):
    known = [state.get(operand) for operand in op.operands]
    for value in (*read_by(op), *written_by(op)):
        if not state[value].owners and not state[value].taped:
            raise OwnershipError("use after free")
    for value in freed_by(op):
        _release(state[value])
    if op.name in ("tape.keep", "tape.share"):
        known[1].taped = True
        if op.name == "tape.keep":
            _release(known[1])
    state.update({r: Memory(taped=True) for r in op.results if is_mutable(r)})
    state.update({r: Memory(owners=1) for r in allocated_by(op)})
    state.update({result: state[source] for source, result in aliased_by(op)})
    if op.name == ADDRESS:
        state[op.results[0]] = known[0]
    elif op.name == "arith.constant" and op.results[0].type == I1:
        state[op.results[0]] = bool(constant_value(op.results[0]))
    elif op.name in LOGIC and None not in known:
        state[op.results[0]] = LOGIC[op.name](*known)
    elif op.name in ("memory.same", "arith.cmpi") and all(isinstance(m, Memory) for m in known):
        state[op.results[0]] = (known[0] is known[1]) != bool(attribute(op, "predicate"))


def _bind(state, names, values):
    """Gives values new names at once, as a yield does."""
    moved = [state.get(value) for value in values]
    state = {**state, **{("old", name): state.pop(name) for name in names if name in state}}
    state.update({name: m for name, m in zip(names, moved, strict=True) if m is not None})
    _forget(state, [name for name in state if isinstance(name, tuple)])
    return state


def _enter(block, states, names):
    """Runs a block, and calls what it yields `names`."""
    yielded = block.last_op.operands
    after = [_bind(state, names, yielded) for state in _run(block, states)]
    for state in after:
        _forget(state, [v for v in state if block_of(v) is block and v not in names])
    return after


def _loop(op, states):
    (body,) = blocks_of(op)
    arguments = body.args[len(body.args) - len(op.results) :]
    pending = [_bind(state, arguments, op.operands[first_slot(op) :]) for state in states]
    seen = {}
    while pending := [s for s in pending if seen.setdefault(_key(s), s) is s]:
        pending = _enter(body, [*map(_copy, pending)], arguments)
    after = [_bind(state, op.results, arguments) for state in seen.values()]
    for state in after:
        _forget(state, arguments)
    return after


def _branch(op, states):
    after = []
    for outcome, block in zip((True, False), blocks_of(op), strict=True):
        taken = [_copy(state) for state in states if state.get(op.operands[0], outcome) == outcome]
        after += _enter(block, taken, op.results)
    return after


def _run(block, states):
    ops = list(block.ops)
    last_use = {value: op for op in ops for value in (*op.results, *used_by(op))}
    for op in ops[:-1]:
        if op.name in LOOPS or op.name == "scf.if":
            states = (_branch if op.name == "scf.if" else _loop)(op, states)
        else:
            for state in states:
                _step(op, state)
        dead = [
            v for v in (*op.results, *used_by(op)) if last_use[v] is op and block_of(v) is block
        ]
        for state in states:
            _forget(state, dead)
        states = list({_key(state): state for state in states}.values())
    return states


def check_ownership(module):
    """Raises `OwnershipError` if any path leaks, frees twice or uses freed memory."""
    for function in Functions(module):
        entry = function.body.block
        start = {argument: Memory(taped=True) for argument in entry.args if is_mutable(argument)}
        for state in _run(entry, [start]):
            for result in filter(is_mutable, entry.last_op.operands):
                _release(state[result])
            _forget(state, list(state))
