"""The statements and expressions of OpenQASM 3."""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.circuit.decomposition.search import name_of
from qjit_passes.circuit.gates import read_gate
from qjit_passes.ir.attributes import attribute, constant_value, error_at
from qjit_passes.ir.control import blocks_of, slots
from qjit_passes.ir.module import Functions, maker, terminator
from qjit_passes.ir.types import I1, dtype_of, is_inexact, kind_of
from qjit_passes.ops import Arith, Quantum, Scf
from qjit_passes.simplify.arithmetic import predicate_of
from qjit_passes.targets.hardware import in_gates, outcome_behind
from qjit_passes.targets.openqasm.bits import Bit, Bits
from qjit_runtime.errors import CompileError
from qjit_runtime.gates import GATES

STANDARD_GATES = {name: gate.openqasm for name, gate in GATES.items() if gate.openqasm}
STANDARD_GATES |= {"Adjoint(S)": "sdg", "Adjoint(T)": "tdg"}

_GATES = STANDARD_GATES | {"IsingXX": "rxx", "IsingZZ": "rzz", "GlobalPhase": "gphase"}
del _GATES["CH"]  # which Aer does not run
_DEFINITIONS = {
    "rxx": "gate rxx(theta) a, b { cx a, b; rx(theta) a; cx a, b; }",
    "rzz": "gate rzz(theta) a, b { cx a, b; rz(theta) b; cx a, b; }",
}
# A rotation costs more than T, so that one by an eighth of a turn becomes that.
_COSTS = (
    dict.fromkeys(_GATES, 1.0)
    | {
        name: 2.0 * ((gate.wires or 0) - 1) ** 3 + 7.0 * gate.parameters + 1
        for name, gate in GATES.items()
        if name in _GATES
    }
    | {"GlobalPhase": 0.0}
)

_FORMS = {
    **{
        f"arith.{name}": f"({{}} {sign} {{}})"
        for names, sign in (
            ("addi addf", "+"),
            ("subi subf", "-"),
            ("muli mulf", "*"),
            ("divsi divf", "/"),
            ("remsi", "%"),
            ("andi", "&"),
            ("ori", "|"),
            ("xori", "^"),
            ("shli", "<<"),
            ("shrsi", ">>"),
        )
        for name in names.split()
    },
    **{
        f"math.{name}": f"{name}({{}})"
        for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "floor")
    },
    **{f"math.a{name}": f"arc{name}({{}})" for name in ("sin", "cos", "tan")},
    "math.ceil": "ceiling({})",
    "math.powf": "({} ** {})",
    Arith.NEGF: "(-{})",
}
_LOGIC = {Arith.ANDI: "({} && {})", Arith.ORI: "({} || {})", Arith.XORI: "({} != {})"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_EXTREMES = {Arith.MINSI: "<", Arith.MINIMUMF: "<", Arith.MAXSI: ">", Arith.MAXIMUMF: ">"}
_CASTS = (
    Arith.INDEX_CAST,
    Arith.EXTSI,
    Arith.TRUNCI,
    Arith.EXTF,
    Arith.TRUNCF,
    Arith.FPTOSI,
    Arith.SITOFP,
)
_LONGEST_FORMULA = 60


_RESERVED = re.compile(
    r"""\d.*|[qcmUu]|[ivu]\d+|result\d+|id|cu|cphase|phase|CX|pi|tau|euler|true|false|im|if|else
    |for|in|while|break|continue|end|return|switch|case|default|def|defcal|defcalgrammar|cal|gate
    |box|let|ch
    |extern|include|input|output|const|readonly|mutable|qreg|creg|qubit|bool|bit|u?int|float|angle
    |complex|array|void|duration|durationof|stretch|inv|pow|ctrl|negctrl|delay|reset|measure|barrier
    |pragma|(arc)?(sin|cos|tan)|exp|log|sqrt|floor|ceiling|mod|popcount|rot[lr]|sizeof|real|imag""",
    re.VERBOSE,
)


def is_free_name(name: str) -> bool:
    """Whether an input may have it."""
    return not (_RESERVED.fullmatch(name) or name in _GATES.values())


def _type(value: SSAValue) -> str:
    if kind_of(value) == "complex":
        raise CompileError("An exported program cannot have complex inputs, results or variables")
    return "bool" if value.type == I1 else f"{kind_of(value)}[{8 * dtype_of(value).itemsize}]"


class _Writer:
    def __init__(self, block: Block, precision: int | None) -> None:
        self.bits, self.precision = Bits(block), precision
        self.lines: list[str] = []
        self.places: dict[Bit, str] = {}
        self.spare_bits = self.depth = 0
        self.gates: set[str] = set()
        self.texts: ChainMap[SSAValue, str] = ChainMap()
        self.assumed: Mapping[Bit, int] = {}
        self._numbers = count()

    def add(self, line: str) -> None:
        self.lines.append("  " * self.depth + line)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        """Variables that are declared inside are not seen outside."""
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.add(f"{head} {{")
        self.texts, self.depth = self.texts.new_child(), self.depth + 1
        yield
        self.texts, self.depth = self.texts.parents, self.depth - 1
        self.add("}")

    def either(
        self, test: str, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> None:
        start = len(self.lines)
        with self.braces(f"if ({test})"):
            then()
        middle = len(self.lines)
        with self.braces("else"):
            otherwise()
        if len(self.lines) == middle + 1:
            self.lines[middle - 1 :] = self.lines[middle:] * (middle > start + 2)
            del self.lines[start : start + (middle == start + 2)]
        elif middle == start + 2:
            self.lines[start:middle] = ["  " * self.depth + f"if (!{test}) {{"]

    def place(self, bit: Bit) -> str:
        if (bit := self.bits.bit_of(bit)) not in self.places:
            self.places[bit], self.spare_bits = f"m[{self.spare_bits}]", self.spare_bits + 1
        return self.places[bit]

    def by_cases(self, values: Sequence[SSAValue], write: Callable[[], object]) -> None:
        """Writes something once for each case of the few bits that some of the values depend on."""
        found = (self.bits.under(value, self.assumed)[1] for value in values)
        if (bit := next(filter(None, found), None)) is None:
            write()
            return

        def case(outcome: int) -> None:
            outer, self.assumed = self.assumed, {**self.assumed, bit: outcome}
            self.by_cases(values, write)
            self.assumed = outer

        self.either(self.place(bit), partial(case, 1), partial(case, 0))

    def literal(self, number: Any, value: SSAValue) -> str:
        if not is_inexact(value):
            return str(bool(number)).lower() if value.type == I1 else str(int(number))
        if _type(value) and not math.isfinite(number):
            raise CompileError(f"OpenQASM cannot express the number {number}")
        return repr(float(number if self.precision is None else f"{number:.{self.precision}g}"))

    def variable(self, value: SSAValue, text: str | None = None) -> str:
        name = f"v{next(self._numbers)}"
        self.add(f"{_type(value)} {name}{f' = {text}' if text else ''};")
        return name

    def text(self, value: SSAValue) -> str:
        """An expression, after any statements that it needs."""
        known, bit = self.bits.under(value, self.assumed)
        if known is not None:
            return self.literal(known, value)
        if value not in self.texts:
            bits, rows = self.bits.table(value) or ((), {})
            is_source = value in self.bits.implied or maker(value, Quantum.MEASURE)
            if bit and len(bits) == 1 and (value.type == I1 or is_source):
                return self._of_one_bit(value, self.place(bit), rows[0,], rows[1,])
            assert isinstance(value, OpResult)
            text = self._formula(value.op)
            self.texts[value] = self.variable(value, text) if len(text) > _LONGEST_FORMULA else text
        return self.texts[value]

    def _of_one_bit(self, value: SSAValue, place: str, zero: Any, one: Any) -> str:
        if value.type == I1:
            return place if one else f"!{place}"
        number = f"int[64]({place})"
        if (zero, one) == (0, 1):
            return number
        return f"({self.literal(zero, value)} + {self.literal(one - zero, value)} * {number})"

    def _formula(self, op: Operation) -> str:
        (result,), operands = op.results, [*map(self.text, op.operands)]
        is_logic = op.operands[-1].type == I1
        if op.name in (Arith.CMPI, Arith.CMPF) and predicate_of(op)[-2:] in _RELATIONS:
            is_signed = op.name == Arith.CMPF or predicate_of(op)[0] != "u"
            sides = operands if is_signed else [f"u{_type(op.operands[0])}({x})" for x in operands]
            return f"({sides[0]} {_RELATIONS[predicate_of(op)[-2:]]} {sides[1]})"
        if op.name == Arith.SELECT or op.name in _EXTREMES:
            test = (
                operands[0] if op.name == Arith.SELECT else f" {_EXTREMES[op.name]} ".join(operands)
            )
            name = self.variable(result, operands[-1])
            self.add(f"if ({test}) {{ {name} = {operands[-2]}; }}")
            return name
        if op.name == Arith.SITOFP and operands[0].isidentifier():
            return f"(1.0 * {operands[0]})"  # Qiskit's importer has no casts
        if op.name in _CASTS or (is_logic and op.name in (Arith.EXTUI, Arith.UITOFP)):
            return (
                operands[0]
                if _type(result) == _type(op.operands[0])
                else f"{_type(result)}({operands[0]})"
            )
        if form := (_LOGIC if is_logic else _FORMS).get(op.name):
            return form.format(*operands)
        raise error_at(
            op, f"OpenQASM cannot compute {op.name.partition('.')[2]} while the circuit runs"
        )

    def block(self, block: Block, results: Sequence[SSAValue] = ()) -> None:
        """Its statements, and then what it yields goes to the variables of `results`."""
        for op in block.ops:
            if op.name == Quantum.GATE:
                # A global phase cannot be observed, so it is not worth a test or a computation.
                is_phase = attribute(op, "gate") == "GlobalPhase"
                if not is_phase or not (self.depth or constant_value(op.operands[1]) is None):
                    self.by_cases(op.operands[1:], partial(self.gate, op))
            elif op.name == Quantum.MEASURE:
                self.by_cases(op.operands[1:], partial(self.measure, op))
            elif op.name == Scf.IF:
                self.branch(op)
            elif op.name in (Scf.FOR, Scf.WHILE):
                self.loop(op)
        pairs = zip(results, terminator(block).operands, strict=False)
        updates = [(x, self.texts[x], self.text(y)) for x, y in pairs if x not in self.bits.implied]
        if len(updates) > 1 and block.args:  # one may be computed from the old value of another
            updates = [(x, name, self.variable(x, text)) for x, name, text in updates]
        for _, name, text in updates:
            self.add(f"{name} = {text};")

    def gate(self, op: Operation) -> None:
        name = _GATES[name_of(read_gate(op))]
        angles = [self.text(x) for x in op.operands[1:] if is_inexact(x)]
        wires = [f"q[{self.text(x)}]" for x in op.operands[1:] if not is_inexact(x)]
        if name == "gphase":
            angles = [self.literal(-constant_value(op.operands[1]), op.operands[1])]
        call = f"{name}({', '.join(angles)})" if angles else name
        self.add(f"{call} {', '.join(wires)}".rstrip() + ";")
        self.gates.add(name)

    def measure(self, op: Operation) -> None:
        qubit = f"q[{self.text(op.operands[1])}]"
        self.add(f"{self.place(op)} = measure {qubit};")
        if attribute(op, "reset"):
            self.add(f"reset {qubit};")

    def branch(self, op: Operation) -> None:
        for result in op.results:
            if result not in self.bits.implied:
                self.texts[result] = self.variable(result)
        sides = [partial(self.block, block, op.results) for block in blocks_of(op)]

        def choose() -> None:
            known, _ = self.bits.under(op.operands[0], self.assumed)
            if known is None:
                self.either(self.text(op.operands[0]), *sides)
            else:
                sides[not known]()

        self.by_cases(op.operands, choose)

    def loop(self, op: Operation) -> None:
        (body,) = blocks_of(op)
        for slot in slots(op):
            if slot.result not in self.bits.implied:
                self.texts[slot.result] = self.texts[slot.argument] = self.variable(
                    slot.result, self.text(slot.init)
                )
        if op.name == Scf.FOR:
            start, stop, step = map(self.text, op.operands[:3])
            last = int(stop) - 1 if stop.lstrip("-").isdigit() else f"{stop} - 1"
            index = self.texts[body.args[0]] = f"i{next(self._numbers)}"
            head = f"for int {index} in [{start}:{f'{step}:' * (step != '1')}{last}]"
        else:
            head = f"while ({self.text(body.args[0])})"
        with self.braces(head):
            self.block(body, op.results)


def write_openqasm(
    functions: Functions, alloc: Operation, inputs: Sequence[str], precision: int | None = None
) -> str:
    """`inputs` name the function's arguments. Its boolean results go to the bits `c`, in order."""
    block = in_gates(functions, alloc, _COSTS).body.block
    writer, outputs = _Writer(block, precision), terminator(block).operands
    writer.texts.update(zip(block.args, inputs, strict=True))
    flags = [x for x in outputs if x.type == I1 or outcome_behind(x)]
    numbers = {f"result{k}": x for k, x in enumerate(outputs) if x not in flags}
    copied = {}
    for k, value in enumerate(flags):
        bits, rows = writer.bits.table(value) or ((), {})
        if rows == {(0,): 0, (1,): 1} and writer.bits.bit_of(bits[0]) not in writer.places:
            writer.places[writer.bits.bit_of(bits[0])] = f"c[{k}]"
        else:
            copied[f"c[{k}]"] = value
    writer.block(block)
    for name, value in copied.items():
        writer.add(f"{name} = bit({writer.text(value)});")
    for name, value in numbers.items():
        writer.add(f"{name} = {writer.text(value)};")

    sizes = {
        "qubit[{}] q;": attribute(alloc, "qubits"),
        "output " * bool(numbers) + "bit[{}] c;": len(flags),
        "bit[{}] m;": writer.spare_bits,
    }
    return "\n".join(
        [
            "OPENQASM 3.0;",
            'include "stdgates.inc";',
            *(text for name, text in _DEFINITIONS.items() if name in writer.gates),
            *(f"input {_type(x)} {name};" for x, name in zip(block.args, inputs, strict=True)),
            *(f"output {_type(x)} {name};" for name, x in numbers.items()),
            *(form.format(size) for form, size in sizes.items() if size),
            *writer.lines,
            "",
        ]
    )
