"""What kernels can do beyond Python's operators: memory, vectors, bits, mathematics and atomics."""

import platform
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from qjit_runtime import llvm
from qjit_runtime.kernel import types, values
from qjit_runtime.kernel.types import ADDRESS, BOOL, BYTE, FLOAT, INT, INT32, VOID, Pointer, Vector
from qjit_runtime.kernel.unit import KernelError, current
from qjit_runtime.kernel.values import Value, as_value, convert, emit, overloaded, target_of

select = values.select
intrinsic = values.intrinsic


def unroll(*bounds: int) -> range:
    """A `range` whose loop is unrolled, so that the index is a constant in each copy."""
    return range(*bounds)


def specialise(function: Any, **constants: Any) -> Any:
    """The address of a kernel, with these values for its `Const` parameters."""
    return function.address(**constants)


# Memory


def cast(annotation: Any, thing: Any) -> Any:
    """Converts between pointer types, or between a pointer and an `int`."""
    return values.widen(convert(thing, types.resolve(annotation), explicit=True))


def sizeof(annotation: Any) -> int:
    return types.stored(annotation).size


def address_of(reference: Any, field: str) -> Any:
    return values.field_address(reference, field)


def stack(annotation: Any, count: int = 1) -> Any:
    """Uninitialised memory that lasts until the enclosing native function returns."""
    type, body = types.stored(annotation), current().body
    name = body.new_name()
    alignment = 64 if count * type.size >= 64 else 16
    body.stack_slots.lines.append(f"{name} = alloca [{count * type.size} x i8], align {alignment}")
    return Value(Pointer(type), name)


def table(items: Iterable[Any]) -> Any:
    """A pointer to a read-only array of constants: numbers, strings or kernels."""
    items = list(items)
    type = values.common_type(*items)
    type = INT if type == BOOL else type
    elements = ", ".join(str(convert(item, type)) for item in items)
    return Value(Pointer(type), current().constant(f"[{len(items)} x {type.ir}] [{elements}]"))


def copy(target: Any, source: Any, count: Any) -> None:
    """Copies `count` of the target's elements. The two may overlap."""
    elements = [types.element_of(target_of(pointer)) for pointer in (target, source)]
    if all(map(types.holds_floats, elements)) and elements[0] != elements[1]:
        raise KernelError("floats cannot be copied to another precision")
    size = convert(count * target_of(target).size, INT)
    intrinsic("llvm.memmove.p0.p0.i64", VOID, target, convert(source, ADDRESS), size, False)


def clear(target: Any, count: Any = 1, byte: Any = 0) -> None:
    """Sets every byte of `count` elements."""
    size = convert(count * target_of(target).size, INT)
    intrinsic("llvm.memset.p0.i64", VOID, target, convert(byte, BYTE), size, False)


def prefetch(pointer: Any) -> None:
    read, all_levels, data = (Value(INT32, text) for text in "031")
    intrinsic("llvm.prefetch.p0", VOID, pointer, read, all_levels, data)


# Vectors


def lanes() -> int:
    """The width of a `Vec` in the library being built."""
    return current().lanes


def is_single() -> bool:
    """Whether its vectors, and `Real`s, have single precision."""
    return current().is_single


def splat(number: Any, width: int | None = None) -> Any:
    element = values.common_type(number)
    assert isinstance(element, types.Number)
    return convert(number, types.vector_of(element, width or lanes()))


def vector(items: Iterable[Any]) -> Any:
    items = list(items)
    element = values.common_type(*items)
    assert isinstance(element, types.Number)
    result = Value(type := types.vector_of(element, len(items)), "poison")
    for lane, item in enumerate(items):
        inserted = f"insertelement {result}, {convert(item, type.element)}, i64 {lane}"
        result = emit(result.ir_type, inserted)
    return result


def load_vector(pointer: Any, width: int | None = None) -> Any:
    """Reads consecutive elements, at any alignment."""
    element = target_of(pointer)
    assert isinstance(element, types.Number)
    found = values.load(Value(Pointer(Vector(element, width or lanes())), as_value(pointer).ir))
    return convert(found, types.shaped_like(found.ir_type, FLOAT)) if element.is_float else found


def store_vector(pointer: Any, value: Any) -> None:
    element = target_of(pointer)
    if not isinstance(element, types.Number) or element.is_float != is_float(value):
        raise KernelError(f"{value.ir_type} cannot be stored as {element}")
    values.store(Value(Pointer(Vector(element, value.ir_type.width)), as_value(pointer).ir), value)


def shuffle(first: Any, indices: Iterable[int], second: Any = None) -> Any:
    """Picks lanes by constant indices, which count through `first` and then `second`."""
    picks = [f"i32 {int(index)}" for index in indices]
    other = f"{first.ir_type.ir} poison" if second is None else convert(second, first.ir_type)
    mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
    return emit(
        Vector(first.ir_type.element, len(picks)), f"shufflevector {first}, {other}, {mask}"
    )


def permute(source: Any, indices: Any) -> Any:
    """Picks lanes by a run-time vector of indices."""
    # LLVM has no instruction for this, and in a loop it does not recognise the lane-by-lane form.
    type, features = source.ir_type, llvm.host_features()
    if type == Vector(FLOAT, 8) and "avx512f" in features:
        return intrinsic("llvm.x86.avx512.permvar.df.512", type, source, indices)
    if type == Vector(FLOAT, 4) and "avx2" in features:
        halves, pairs = Vector(INT32, 8), indices * 0x2_0000_0002 + (1 << 32)
        operands = (emit(halves, f"bitcast {part} to {halves.ir}") for part in (source, pairs))
        picked = intrinsic("llvm.x86.avx2.permd", halves, *operands)
        return emit(type, f"bitcast {picked} to {type.ir}")
    if type == Vector(types.SINGLE, 16) and "avx512f" in features:
        return intrinsic(
            "llvm.x86.avx512.permvar.sf.512", type, source, convert(indices, Vector(INT32, 16))
        )
    if type == Vector(types.SINGLE, 8) and "avx2" in features:
        return intrinsic("llvm.x86.avx2.permps", type, source, convert(indices, Vector(INT32, 8)))
    if type.width == 2:
        return select(indices == 0, shuffle(source, [0, 0]), shuffle(source, [1, 1]))
    return vector(source[index] for index in indices)


def sum_lanes(value: Any) -> Any:
    """Adds by halves, so the order is fixed."""
    while (half := value.ir_type.width // 2) > 0:
        value = shuffle(value, range(half)) + shuffle(value, range(half, 2 * half))
    return value[0]


# Bits and mathematics, on scalars and vectors alike


def _on_floats(name: str) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        type = types.shaped_like(values.common_type(*arguments), FLOAT)
        return overloaded(name, *(convert(argument, type) for argument in arguments))

    return function


fma, sqrt, floor, copysign = map(_on_floats, ("fma", "sqrt", "floor", "copysign"))
sin, cos, exp, log = map(_on_floats, ("sin", "cos", "exp", "log"))


def popcount(bits: Any) -> Any:
    return overloaded("ctpop", bits)


def _count_zeros(name: str, bits: Any) -> Any:
    type = as_value(bits).ir_type
    return intrinsic(f"llvm.{name}.{values.suffix(type)}", type, bits, False)


def trailing_zeros(bits: Any) -> Any:
    return _count_zeros("cttz", bits)


def leading_zeros(bits: Any) -> Any:
    return _count_zeros("ctlz", bits)


def shift_right(bits: Any, count: Any) -> Any:
    """Shifts zeros in, where `>>` copies the sign."""
    type = values.common_type(bits, count)
    return emit(type, f"lshr {convert(bits, type)}, {convert(count, type).ir}")


def rotate_left(bits: Any, count: Any) -> Any:
    return overloaded("fshl", bits, bits, count)


def is_float(number: Any) -> bool:
    return types.holds_floats(as_value(number).ir_type)


def reinterpret(number: Any) -> Any:
    """The bits of a float as an int, or of an int as a float."""
    value = as_value(number)
    type = types.shaped_like(value.ir_type, INT if is_float(value) else FLOAT)
    return emit(type, f"bitcast {value} to {type.ir}")


# Atomics, sequentially consistent unless told otherwise


def _access(pointer: Any, operands: Sequence[Any], ordering: str) -> str:
    type = target_of(pointer)
    listed = ", ".join(map(str, [as_value(pointer), *(convert(o, type) for o in operands)]))
    return f"{listed} {ordering}, align {type.size}"


def atomic_load(pointer: Any, ordering: str = "seq_cst") -> Any:
    type = target_of(pointer)
    return values.widen(emit(type, f"load atomic {type.ir}, {_access(pointer, [], ordering)}"))


def atomic_store(pointer: Any, value: Any, ordering: str = "seq_cst") -> None:
    stored = convert(value, target_of(pointer))
    current().body.add(f"store atomic {stored}, {_access(pointer, [], ordering)}")


def _update(operation: str, pointer: Any, value: Any) -> Any:
    access = _access(pointer, [value], "seq_cst")
    return values.widen(emit(target_of(pointer), f"atomicrmw {operation} {access}"))


def atomic_add(pointer: Any, amount: Any) -> Any:
    """Gives the old value."""
    return _update("add", pointer, amount)


def atomic_exchange(pointer: Any, value: Any) -> Any:
    """Gives the old value."""
    return _update("xchg", pointer, value)


def compare_and_swap(pointer: Any, expected: Any, value: Any) -> Any:
    """Stores `value` if `expected` is there, and tells whether it was."""
    pair = emit(VOID, f"cmpxchg {_access(pointer, [expected, value], 'seq_cst seq_cst')}")
    return emit(BOOL, f"extractvalue {{{target_of(pointer).ir}, i1}} {pair.ir}, 1")


def pause() -> None:
    """Tells the CPU that this thread is spinning."""
    if "sse2" in llvm.host_features():
        intrinsic("llvm.x86.sse2.pause", VOID)
    elif platform.machine() in ("aarch64", "arm64"):
        intrinsic("llvm.aarch64.hint", VOID, Value(INT32, "1"))
