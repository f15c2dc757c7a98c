"""Writes QIR in the adaptive profile: LLVM IR that calls the standard's quantum instructions."""

import struct
from collections.abc import Sequence
from itertools import count

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.circuit.decomposition.search import name_of
from qjit_passes.circuit.gates import read_gate
from qjit_passes.ir.attributes import CONSTANT_OPS, attribute, constant_value, error_at
from qjit_passes.ir.control import blocks_of, slots
from qjit_passes.ir.module import Functions, terminator
from qjit_passes.ir.types import F32, F64, I1, INDEX, dtype_of, is_inexact, kind_of
from qjit_passes.ops import Arith, Quantum, Scf
from qjit_passes.simplify.arithmetic import predicate_of
from qjit_passes.targets.hardware import in_gates, outcome_behind
from qjit_runtime.errors import CompileError

# A rotation costs more than T, so that one by an eighth of a turn becomes that.
_GATES = {
    **{f"Pauli{x}": (f"{x.lower()}__body", 1.0) for x in "XYZ"},
    **{x: (f"{x.lower()}__body", 1.0) for x in "ST"},
    **{f"Adjoint({x})": (f"{x.lower()}__adj", 1.0) for x in "ST"},
    **{f"R{x}": (f"r{x.lower()}__body", 8.0) for x in "XYZ"},
    **{f"Ising{x}{x}": (f"r{x.lower() * 2}__body", 11.0) for x in "XYZ"},
    "Hadamard": ("h__body", 1.0),
    "CNOT": ("cx__body", 2.0),
    "CZ": ("cz__body", 2.0),
    "SWAP": ("swap__body", 6.0),
    "Toffoli": ("ccx__body", 20.0),
}
_TYPES: dict[object, str] = {F64: "double", F32: "float", INDEX: "i64"}
_BINARY = {f"{name}i": name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")}
_BINARY |= {f"{name}f": f"f{name}" for name in ("add", "sub", "mul", "div")}
_BINARY |= {f"{name}{sign}i": sign + name for name in ("div", "rem") for sign in "su"}
_BINARY |= {"shrsi": "ashr", "shrui": "lshr"}
_CASTS = {"extsi": "sext", "extui": "zext", "trunci": "trunc", "extf": "fpext", "truncf": "fptrunc"}
_CASTS |= {name: name for name in ("sitofp", "uitofp", "fptosi", "fptoui")}
_EXTREMES = {"minsi": "icmp slt", "maxsi": "icmp sgt", "minui": "icmp ult", "maxui": "icmp ugt"}
_EXTREMES |= {"minimumf": "fcmp olt", "maximumf": "fcmp ogt"}


def _type(value: SSAValue) -> str:
    if kind_of(value) == "complex":
        message = "QIR has no complex numbers"
        raise (
            error_at(value.owner, message)
            if isinstance(value.owner, Operation)
            else CompileError(message)
        )
    return _TYPES.get(value.type, str(value.type))


def _pointer(number: int) -> str:
    return f"ptr inttoptr (i64 {number} to ptr)" if number else "ptr null"


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[SSAValue, str] = {}
        self.declared: dict[str, str] = {}
        self.results: dict[Operation, int] = {}
        self.types: set[str] = set()
        self.loops: set[str] = set()
        self.label, self._numbers = "entry", count()

    def fresh(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def name(self, value: SSAValue) -> str:
        known = constant_value(value)
        if known is None:
            return self.names[value]
        if is_inexact(value):
            return "0x" + struct.pack(">d", known).hex().upper()
        return str(bool(known)).lower() if value.type == I1 else str(known)

    def typed(self, value: SSAValue) -> str:
        return f"{_type(value)} {self.name(value)}"

    def add(self, text: str) -> str:
        self.lines.append(f"  {(name := self.fresh())} = {text}")
        return name

    def start(self, label: str) -> None:
        self.lines += ["", f"{label}:"]
        self.label = label

    def call(self, name: str, *arguments: str, result: str = "void") -> str:
        symbol, types = f"@__quantum__{name}", ", ".join(x.split()[0] for x in arguments)
        is_irreversible = name in ("qis__mz__body", "qis__reset__body")
        self.declared[symbol] = f"declare {result} {symbol}({types}){' #1' * is_irreversible}"
        text = f"call {result} {symbol}({', '.join(arguments)})"
        if result != "void":
            return self.add(text)
        self.lines.append(f"  {text}")
        return ""

    def qubit(self, wire: SSAValue) -> str:
        known = constant_value(wire)
        return (
            f"ptr {self.add(f'inttoptr {self.typed(wire)} to ptr')}"
            if known is None
            else _pointer(known)
        )

    def block(self, block: Block) -> Sequence[SSAValue]:
        for op in list(block.ops)[:-1]:
            if op.name in (Scf.FOR, Scf.WHILE):
                self.loop(op)
            elif op.name == Scf.IF:
                self.branch(op)
            elif op.name == Quantum.GATE:
                operands = [
                    self.typed(x) if is_inexact(x) else self.qubit(x) for x in op.operands[1:]
                ]
                self.call(f"qis__{_GATES[name_of(read_gate(op))][0]}", *operands)
            elif op.name == Quantum.MEASURE:
                self.measure(op)
            elif op.name not in (*CONSTANT_OPS, Quantum.ALLOC, Quantum.END):
                self.names[op.results[0]] = self.scalar(op)
        return terminator(block).operands

    def measure(self, op: Operation) -> None:
        qubit, result = (
            self.qubit(op.operands[1]),
            _pointer(self.results.setdefault(op, len(self.results))),
        )
        self.call("qis__mz__body", qubit, result)
        if attribute(op, "reset"):
            self.call("qis__reset__body", qubit)
        if op.results[0].first_use is not None:
            self.names[op.results[0]] = self.add(
                f"zext i1 {self.call('rt__read_result', result, result='i1')} to i64"
            )
            self.types.add("i64")

    def scalar(self, op: Operation) -> str:
        kind, result = op.name.removeprefix("arith."), _type(op.results[0])
        self.types.update(map(_type, (*op.operands, *op.results)))
        first, last = self.typed(op.operands[0]), self.name(op.operands[-1])
        if op.name == Arith.INDEX_CAST:
            widths = [dtype_of(x).itemsize for x in (*op.operands, *op.results)]
            if widths[0] == widths[1]:
                return last
            kind = "extsi" if widths[0] < widths[1] else "trunci"
        if kind in _BINARY:
            return self.add(f"{_BINARY[kind]} {first}, {last}")
        if kind in _CASTS:
            return self.add(f"{_CASTS[kind]} {first} to {result}")
        if kind in _EXTREMES:
            test = self.add(f"{_EXTREMES[kind]} {first}, {last}")
            return self.add(f"select i1 {test}, {first}, {result} {last}")
        if op.name in (Arith.CMPI, Arith.CMPF):
            return self.add(f"{op.name[-1]}cmp {predicate_of(op)} {first}, {last}")
        if op.name == Arith.NEGF:
            return self.add(f"fsub {result} 0.0, {last}")
        if op.name == Arith.SELECT:
            return self.add(f"select {', '.join(map(self.typed, op.operands))}")
        raise error_at(op, f"QIR cannot compute {op.name.partition('.')[2]} while the circuit runs")

    def branch(self, op: Operation) -> None:
        labels, end = [self.fresh("then"), self.fresh("else")], self.fresh("join")
        self.lines.append(
            f"  br {self.typed(op.operands[0])}, label %{labels[0]}, label %{labels[1]}"
        )
        sides = []
        for label, block in zip(labels, blocks_of(op), strict=True):
            self.start(label)
            sides.append([f"[{self.name(x)}, %{self.label}]" for x in self.block(block)])
            self.lines.append(f"  br label %{end}")
        self.start(end)
        for result, *sources in zip(op.results, *sides, strict=True):
            self.names[result] = self.add(f"phi {_type(result)} {', '.join(sources)}")

    def loop(self, op: Operation) -> None:
        (block,), before = blocks_of(op), self.label
        head, body, end = self.fresh("head"), self.fresh("body"), self.fresh("exit")
        self.loops.add(op.name)
        self.lines.append(f"  br label %{head}")
        self.start(head)
        place = len(self.lines)
        self.names |= {argument: self.fresh() for argument in block.args}
        self.names |= {slot.result: self.names[slot.argument] for slot in slots(op)}
        going, starts = self.names[block.args[0]], [slot.init for slot in slots(op)]
        if op.name == Scf.FOR:
            going = self.add(f"icmp slt i64 {going}, {self.name(op.operands[1])}")
            self.types.add("i64")
        self.lines.append(f"  br i1 {going}, label %{body}, label %{end}")
        self.start(body)
        following = [*map(self.name, self.block(block))]
        if op.name == Scf.FOR:
            starts.insert(0, op.operands[0])
            following.insert(
                0, self.add(f"add {self.typed(block.args[0])}, {self.name(op.operands[2])}")
            )
        self.lines.append(f"  br label %{head}")
        self.lines[place:place] = [
            f"  {self.names[x]} = phi {_type(x)} "
            f"[{self.name(first)}, %{before}], [{later}, %{self.label}]"
            for x, first, later in zip(block.args, starts, following, strict=True)
        ]
        self.start(end)

    def record(self, value: SSAValue, label: str) -> None:
        if (measure := outcome_behind(value)) is not None:
            self.call("rt__result_record_output", _pointer(self.results[measure]), label)
        elif value.type == I1:
            self.call("rt__bool_record_output", f"i1 zeroext {self.name(value)}", label)
        else:
            kind, wide, cast = (
                ("double", "double", "fpext") if is_inexact(value) else ("int", "i64", "sext")
            )
            number = (
                self.name(value)
                if _type(value) == wide
                else self.add(f"{cast} {self.typed(value)} to {wide}")
            )
            self.call(f"rt__{kind}_record_output", f"{wide} {number}", label)
            self.types.add(wide)


def write_qir(functions: Functions, alloc: Operation, inputs: Sequence[str]) -> str:
    """`inputs` name the function's arguments. Global phases are left out, as QIR has none."""
    block = in_gates(
        functions, alloc, {name: cost for name, (_, cost) in _GATES.items()}
    ).body.block
    writer = _Writer()
    writer.names = {x: f"%in.{name}" for x, name in zip(block.args, inputs, strict=True)}
    writer.call("rt__initialize", "ptr null")
    outputs = writer.block(block)
    labels = ["results", *(f"r{k}" for k in range(len(outputs)))]
    writer.call("rt__tuple_record_output", f"i64 {len(outputs)}", "ptr @results")
    for value, label in zip(outputs, labels[1:], strict=True):
        writer.record(value, f"ptr @{label}")

    attributes = {
        "output_labeling_schema": "labeled",
        "qir_profiles": "adaptive_profile",
        "required_num_qubits": attribute(alloc, "qubits"),
        "required_num_results": len(writer.results),
    }
    flags = [
        'i32 1, !"qir_major_version", i32 2',
        'i32 7, !"qir_minor_version", i32 0',
        'i32 1, !"dynamic_qubit_management", i1 false',
        'i32 1, !"dynamic_result_management", i1 false',
    ]
    integers = {x for x in writer.types if x[0] == "i"}
    for kind, types in (("int", integers - {"i1"}), ("float", writer.types - integers)):
        listed = ", ".join(f'!"{x}"' for x in sorted(types))
        flags += [f'i32 5, !"{kind}_computations", !{{{listed}}}'] * bool(types)
    if loops := (Scf.FOR in writer.loops) + 2 * (Scf.WHILE in writer.loops):
        flags.append(f'i32 7, !"backwards_branching", i2 {loops}')
    parts = [
        [f'@{x} = internal constant [{len(x) + 1} x i8] c"{x}\\00"' for x in labels],
        [
            f"define i64 @main({', '.join(map(writer.typed, block.args))}) #0 {{",
            "entry:",
            *writer.lines,
            "  ret i64 0",
            "}",
        ],
        [*writer.declared.values()],
        [
            'attributes #0 = { "entry_point" '
            + " ".join(f'"{k}"="{x}"' for k, x in attributes.items())
            + " }",
            'attributes #1 = { "irreversible" }',
        ],
        [
            f"!llvm.module.flags = !{{{', '.join(f'!{k}' for k in range(len(flags)))}}}",
            *(f"!{k} = !{{{flag}}}" for k, flag in enumerate(flags)),
        ],
    ]
    return "\n\n".join("\n".join(part) for part in parts) + "\n"
