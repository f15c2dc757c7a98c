"""Run-time values. Their operators write instructions, so ordinary Python can compute with them.

Anything that is not a `Value` is known during translation; it meets one as a constant.
"""

import numbers
import struct
from collections.abc import Callable, Sequence
from typing import Any

from qjit_runtime.kernel import types
from qjit_runtime.kernel.types import (
    ADDRESS,
    BOOL,
    BYTE,
    FLOAT,
    INT,
    SINGLE,
    VOID,
    Number,
    Pointer,
    Record,
    Signature,
    Type,
    Vector,
    element_of,
)
from qjit_runtime.kernel.unit import KernelError, current

# Operator: its instruction on integers and on floats. `//` and `%` round towards zero, as in C.
_ARITHMETIC = {
    "add": ("add", "fadd contract"),
    "sub": ("sub", "fsub contract"),
    "mul": ("mul", "fmul contract"),
    "truediv": (None, "fdiv"),
    "floordiv": ("sdiv", None),
    "mod": ("srem", None),
    "lshift": ("shl", None),
    "rshift": ("ashr", None),
    "and": ("and", None),
    "or": ("or", None),
    "xor": ("xor", None),
}
# Operator: its predicate on integers, floats and pointers.
_COMPARISONS = {
    "eq": ("eq", "oeq", "eq"),
    "ne": ("ne", "une", "ne"),
    "lt": ("slt", "olt", "ult"),
    "le": ("sle", "ole", "ule"),
    "gt": ("sgt", "ogt", "ugt"),
    "ge": ("sge", "oge", "uge"),
}


class Addressable:
    """Something with a symbol, which stands for its address when used as a value."""

    def address(self) -> "Value":
        raise NotImplementedError


class Value:
    """An SSA value. Any attribute besides these two is a field or method of its struct."""

    __slots__ = ("ir", "ir_type")
    __array_ufunc__ = None  # so NumPy's scalars leave arithmetic to us
    ir: str
    ir_type: Type

    def __init__(self, ir_type: Type, ir: str) -> None:
        object.__setattr__(self, "ir_type", ir_type)
        object.__setattr__(self, "ir", ir)

    def __str__(self) -> str:
        return f"{self.ir_type.ir} {self.ir}"

    def __bool__(self) -> bool:
        raise KernelError("a plain function cannot branch at run time; mark it @inline")

    def __index__(self) -> int:
        raise KernelError("this number must be known during translation")

    def __iter__(self) -> Any:
        if not isinstance(self.ir_type, Vector):
            raise KernelError("only a vector can be unpacked")
        return (self[lane] for lane in range(self.ir_type.width))

    def __neg__(self) -> "Value":
        if types.holds_floats(self.ir_type):
            return emit(self.ir_type, f"fneg {self}")
        return arithmetic("sub", 0, self)

    def __invert__(self) -> "Value":
        return arithmetic("xor", self, True if element_of(self.ir_type) == BOOL else -1)

    def __abs__(self) -> "Value":
        if types.holds_floats(self.ir_type):
            return overloaded("fabs", self)
        return select(compare("lt", self, 0), -self, self)

    def __getitem__(self, index: Any) -> "Value":
        if isinstance(self.ir_type, Vector):
            return widen(
                emit(self.ir_type.element, f"extractelement {self}, {convert(index, INT)}")
            )
        return load(offset(self, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        store(offset(self, index), value)

    def __getattr__(self, name: str) -> Any:
        record = getattr(self.ir_type, "target", None)
        if not isinstance(record, Record):
            raise AttributeError(f"a value of type {self.ir_type} has no field '{name}'")
        if name not in record.fields:
            member = getattr(record.declaration, name)
            return member.__get__(self) if hasattr(member, "__get__") else member
        address = field_address(self, name)
        return address if record.fields[name].is_embedded else load(address)

    def __setattr__(self, name: str, value: Any) -> None:
        store(field_address(self, name), value)

    def __call__(self, *arguments: Any) -> Any:
        if not isinstance(self.ir_type, Signature):
            raise KernelError(f"a value of type {self.ir_type} cannot be called")
        return call(self, arguments)


def emit(type: Type, instruction: str) -> Value:
    body = current().body
    name = body.new_name()
    body.add(f"{name} = {instruction}")
    return Value(type, name)


def _literal(number: Any, type: Number) -> str:
    if type.is_float:
        rounded = struct.unpack("f", struct.pack("f", number))[0] if type == SINGLE else number
        return "0x" + struct.pack(">d", float(rounded)).hex()
    if type == BOOL:
        return "true" if number else "false"
    if not isinstance(number, numbers.Integral):
        raise KernelError(f"{number!r} is not an integer")
    return str((int(number) + 2**63) % 2**64 - 2**63)


def as_value(thing: Any) -> Value:
    """A run-time value of the type that `thing` has by nature."""
    if isinstance(thing, Value):
        return thing
    if isinstance(thing, Addressable):
        return thing.address()
    if thing is None:
        return Value(ADDRESS, "null")
    if isinstance(thing, str):
        data = thing.encode() + b"\0"
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        return Value(ADDRESS, current().constant(f'[{len(data)} x i8] c"{escaped}"'))
    for python_type, type in ((bool, BOOL), (numbers.Integral, INT), (numbers.Real, FLOAT)):
        if isinstance(thing, python_type):
            return Value(type, _literal(thing, type))
    raise KernelError(f"{thing!r} has no run-time form")


def _with_element(type: Type, element: Number) -> Type:
    return Vector(element, type.width) if isinstance(type, Vector) else element


def _convert_number(value: Value, target: Number) -> Value:
    source = element_of(value.ir_type)
    assert isinstance(source, Number)
    if source.is_float and target.is_float:
        instruction = "fpext" if source.size < target.size else "fptrunc"
    elif source.is_float:
        instruction = "fptosi"
    elif target.is_float:
        instruction = "sitofp" if source.signed else "uitofp"
    elif source == BOOL or source.size < target.size:
        instruction = "sext" if source.signed else "zext"
    else:
        instruction = "trunc"
    type = _with_element(value.ir_type, target)
    return emit(type, f"{instruction} {value} to {type.ir}")


def is_address(type: Type) -> bool:
    return isinstance(type, Pointer | Signature)


def convert(thing: Any, type: Type, explicit: bool = False) -> Value:
    """Converts to `type`. What loses a fraction or changes a pointer's type must be explicit."""
    if isinstance(thing, numbers.Real):
        if type in (INT, FLOAT, SINGLE) and not explicit:
            assert isinstance(type, Number)
            return Value(type, _literal(thing, type))
        if isinstance(type, Vector) and not explicit:
            return Value(type, f"splat ({convert(thing, type.element)})")
    value = as_value(thing)
    source = value.ir_type
    if source == type:
        return value
    if is_address(source) and is_address(type) and (explicit or ADDRESS in (source, type)):
        return Value(type, value.ir)
    if explicit and is_address(source) and type == INT:
        return emit(INT, f"ptrtoint {value} to i64")
    if explicit and source == INT and is_address(type):
        return emit(type, f"inttoptr {value} to ptr")
    if isinstance(source, Number) and isinstance(type, Vector):
        element = convert(value, type.element, explicit)
        first = emit(type, f"insertelement {type.ir} poison, {element}, i64 0")
        zeros = f"<{type.width} x i32> zeroinitializer"
        return emit(type, f"shufflevector {first}, {type.ir} poison, {zeros}")
    old, new = element_of(source), element_of(type)
    if isinstance(old, Number) and isinstance(new, Number):
        loses = new == BOOL or (old.is_float and not new.is_float)
        if _with_element(source, new) == type and (explicit or not loses):
            return truth(value) if new == BOOL else _convert_number(value, new)
    raise KernelError(f"expected {type}, not {source}")


def widen(value: Value) -> Value:
    return convert(value, types.widened(value.ir_type))


def common_type(*things: Any) -> Type:
    """The type in which operands meet: bool < int < float, and scalar < vector."""
    found = [as_value(thing).ir_type for thing in things]
    if any(map(is_address, found)):
        return next((type for type in found if is_address(type) and type != ADDRESS), ADDRESS)
    elements = [element_of(type) for type in found]
    element = FLOAT if any(map(types.holds_floats, found)) else INT if INT in elements else BOOL
    widest = next((type for type in found if isinstance(type, Vector)), element)
    return types.shaped_like(widest, element)


def truth(thing: Any) -> Any:
    """A Python bool if it is known now, else a run-time one."""
    if not isinstance(thing, Value):
        return bool(thing)
    if element_of(thing.ir_type) == BOOL:
        return thing
    return compare("ne", thing, None if is_address(thing.ir_type) else 0)


def arithmetic(operator: str, left: Any, right: Any) -> Value:
    type = common_type(left, right)
    if is_address(type):
        return _pointer_arithmetic(operator, left, right)
    if operator == "truediv":
        type = types.shaped_like(type, FLOAT)
    elif element_of(type) == BOOL and operator not in ("and", "or", "xor"):
        type = types.shaped_like(type, INT)
    instruction = _ARITHMETIC[operator][types.holds_floats(type)]
    if instruction is None:
        raise KernelError(f"'{operator}' needs integers")
    return emit(type, f"{instruction} {convert(left, type)}, {convert(right, type).ir}")


def _pointer_arithmetic(operator: str, left: Any, right: Any) -> Value:
    if operator == "add":
        return offset(left, right)
    if operator != "sub":
        raise KernelError(f"'{operator}' is not defined on pointers")
    if not is_address(as_value(right).ir_type):
        return offset(left, -right)
    start, end = (convert(pointer, INT, explicit=True) for pointer in (right, left))
    return emit(INT, f"sdiv exact {arithmetic('sub', end, start)}, {target_of(left).size}")


def compare(operator: str, left: Any, right: Any) -> Value:
    type = common_type(left, right)
    if element_of(type) == BOOL and operator not in ("eq", "ne"):
        type = types.shaped_like(type, INT)
    on_integers, on_floats, on_pointers = _COMPARISONS[operator]
    if types.holds_floats(type):
        test = f"fcmp {on_floats}"
    else:
        test = f"icmp {on_pointers if is_address(type) else on_integers}"
    operands = f"{convert(left, type)}, {convert(right, type).ir}"
    return emit(types.shaped_like(type, BOOL), f"{test} {operands}")


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Chooses without a branch; lane by lane if the condition is a vector."""
    condition = truth(condition)
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    type = common_type(condition, if_true, if_false)
    return emit(type, f"select {condition}, {convert(if_true, type)}, {convert(if_false, type)}")


def target_of(pointer: Any) -> Type:
    type = as_value(pointer).ir_type
    if not isinstance(type, Pointer):
        raise KernelError(f"expected a pointer, not {type}")
    return type.target or BYTE


def offset(pointer: Any, count: Any) -> Value:
    pointer, stride = as_value(pointer), f"[{target_of(pointer).size} x i8]"
    return emit(pointer.ir_type, f"getelementptr {stride}, {pointer}, {convert(count, INT)}")


def field_address(reference: Any, name: str) -> Value:
    record = target_of(reference)
    if not isinstance(record, Record) or name not in record.fields:
        raise KernelError(f"{record} has no field '{name}'")
    field = record.fields[name]
    return emit(Pointer(field.type), f"getelementptr i8, {as_value(reference)}, i64 {field.offset}")


def load(pointer: Value) -> Value:
    type = target_of(pointer)
    if isinstance(type, Record):
        return pointer
    if type == BOOL:
        return truth(load(Value(Pointer(BYTE), pointer.ir)))
    return widen(emit(type, f"load {type.ir}, {pointer}, align {types.alignment(type)}"))


def store(pointer: Value, thing: Any) -> None:
    type = target_of(pointer)
    if isinstance(type, Record):
        source = convert(thing, pointer.ir_type)
        intrinsic("llvm.memmove.p0.p0.i64", VOID, pointer, source, type.size, False)
        return
    value = convert(convert(thing, BOOL), BYTE) if type == BOOL else convert(thing, type)
    current().body.add(f"store {value}, {pointer}, align {types.alignment(type)}")


def call(function: Value, arguments: Sequence[Any]) -> Any:
    signature = function.ir_type
    assert isinstance(signature, Signature)
    if len(arguments) != len(signature.parameters):
        raise KernelError(f"{function.ir} takes {len(signature.parameters)} arguments")
    passed = ", ".join(map(str, map(convert, arguments, signature.parameters)))
    instruction = f"call {signature.result.ir} {function.ir}({passed})"
    if signature.result == VOID:
        return current().body.add(instruction)
    return widen(emit(signature.result, instruction))


def intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    """Calls any of LLVM's intrinsics by its full name. The arguments' types give its signature."""
    values = [as_value(argument) for argument in arguments]
    signature = Signature(tuple(value.ir_type for value in values), types.resolve(result))
    parameters = ", ".join(type.ir for type in signature.parameters)
    symbol = current().declare(name, f"declare {signature.result.ir} @{name}({parameters})")
    return call(Value(signature, symbol), values)


def suffix(type: Type) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    if isinstance(type, Vector):
        return f"v{type.width}{suffix(type.element)}"
    return f"f{8 * type.size}" if types.holds_floats(type) else type.ir


def overloaded(name: str, *arguments: Any) -> Any:
    """Calls an intrinsic whose arguments and result all have one type."""
    type = common_type(*arguments)
    return intrinsic(f"llvm.{name}.{suffix(type)}", type, *(convert(a, type) for a in arguments))


def _operator(apply: Callable[..., Value], name: str, reflected: bool = False) -> Any:
    def method(self: Value, other: Any) -> Any:
        if not (other is None or isinstance(other, Value | Addressable | numbers.Real)):
            return NotImplemented  # a helper's own class, such as a complex number, may know how
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


for _name in _ARITHMETIC:
    setattr(Value, f"__{_name}__", _operator(arithmetic, _name))
    setattr(Value, f"__r{_name}__", _operator(arithmetic, _name, reflected=True))
for _name in _COMPARISONS:
    setattr(Value, f"__{_name}__", _operator(compare, _name))
