"""A compiled program, loaded and ready to be called on arrays."""

import ctypes
import functools
import math
import string
import struct
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qjit_runtime import core, llvm, memory, process, symbols
from qjit_runtime.core import calls, failure
from qjit_runtime.core.allocator import ALIGNMENT
from qjit_runtime.core.context import MESSAGE_NUMBERS
from qjit_runtime.errors import Site
from qjit_runtime.sizes import readable

_ENTRY, CONSTANTS = "qjit_main", "qjit_constants"
_ALIGNED_FROM_BYTES = 2**14  # below this, aligning an array costs more than copying it
_METH_FASTCALL = 0x80
_free = ctypes.CDLL(None).free


class Spec(NamedTuple):
    shape: tuple[Any, ...]
    """None for a size that is known only at run time. Such an array is passed as a *record*: its
    address, and then those sizes."""
    dtype: np.dtype

    @property
    def size(self) -> int:
        """In bytes, counting only the sizes that are known."""
        return math.prod(n for n in self.shape if n is not None) * np.dtype(self.dtype).itemsize

    def new_record(self) -> np.ndarray:
        return np.zeros(1 + self.shape.count(None), np.int64)

    def record_of(self, array: np.ndarray) -> np.ndarray:
        sizes = [size for size, known in zip(array.shape, self.shape, strict=True) if known is None]
        return np.array([array.__array_interface__["data"][0], *sizes], np.int64)

    def view(self, record: Iterable[int]) -> np.ndarray:
        """Its `base` is the object that stands for the memory."""
        address, *sizes = record
        raw: Any = (ctypes.c_char * (self.size * math.prod(sizes))).from_address(address)
        return np.ndarray([sizes.pop(0) if n is None else n for n in self.shape], self.dtype, raw)


class Callback(NamedTuple):
    function: Callable[..., Sequence[np.ndarray]]
    arguments: Sequence[Spec]
    results: Sequence[Spec]


Stream = np.ndarray
"""The seeds of successive calls: a counter, and the `fork_salt` of the process that made it."""


def new_stream(seed: int) -> Stream:
    return np.array([seed, process.settings().fork_salt], np.int64)


def aligned_empty(spec: Spec) -> np.ndarray:
    """An uninitialised array at an address that vector code and XLA can use as it is."""
    raw = np.empty(spec.size + ALIGNMENT, np.uint8)
    return np.ndarray(spec.shape, spec.dtype, raw.data, -raw.ctypes.data % ALIGNMENT)


def _allocator(spec: Spec) -> Callable[[], np.ndarray]:
    if None in spec.shape:
        return spec.new_record
    if spec.size < _ALIGNED_FROM_BYTES:
        return functools.partial(np.empty, *spec)
    return functools.partial(aligned_empty, spec)


class _Operands:
    """Sees the arrays behind a native array of pointers."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self._pointers = ctypes.c_uint64 * len(specs)
        self._specs = specs

    def at(self, address: int) -> list[np.ndarray]:
        return [
            spec.view(
                (ctypes.c_int64 * (1 + spec.shape.count(None))).from_address(at)
                if None in spec.shape
                else [at]
            )  # type: ignore[arg-type]
            for spec, at in zip(self._specs, self._pointers.from_address(address), strict=True)
        ]


def _server(callbacks: Sequence[Callback]) -> Callable[[bytes], None]:
    """The function that answers a `core.calls.Request`."""
    table = [(c.function, _Operands(c.arguments), _Operands(c.results)) for c in callbacks]

    def serve(request: bytes) -> None:
        index, given, wanted = struct.unpack("3Q", request)
        function, arguments, results = table[index]
        # Copies, because the callback may keep or change what it is given.
        returned = function(*[view.copy() for view in arguments.at(given)])
        for view, value in zip(results.at(wanted), returned, strict=True):
            view[...] = value

    return serve


class _Message(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return readable(value) if format_spec == "size" else format(value, format_spec)


def _exception(sites: Sequence[Site], packed: bytes) -> Exception:
    """What a `core.context.Failure` stands for."""
    kind, site, message, floats = struct.unpack_from("4q", packed)
    layout = "".join("d" if floats >> i & 1 else "q" for i in range(MESSAGE_NUMBERS))
    numbers = struct.unpack(layout, packed[-8 * MESSAGE_NUMBERS :])
    parts = [_Message().format(ctypes.string_at(message).decode(), *numbers)]
    if 0 <= site < len(sites):
        what, file, line = sites[site]
        parts[:0] = [file and f"{file}:{line}", what]
    return failure.KINDS[kind](": ".join(filter(None, parts)))


def _describe(sites: Sequence[Site], outcome: bytes | BaseException) -> bytes:
    """A failure as text, which is all that XLA can pass on."""
    error = _exception(sites, outcome) if isinstance(outcome, bytes) else outcome
    return f"{type(error).__name__}: {error}".encode(errors="backslashreplace")


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


@functools.cache
def _builtin_maker() -> Callable[[tuple[Any, ...]], Callable[..., Any]]:
    """Makes `calls.qjit_call` a Python function, bound to a tuple."""
    process.settings()
    definition = _MethodDefinition(b"program", core.LIBRARY.addresses["qjit_call"], _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # it must outlive every function
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda binding: new(ctypes.addressof(definition), binding, None)


class Program:
    """Links an object file whose entry is `qjit_main(context, arguments, results)`.

    Arguments must have the shapes and dtypes that it was compiled for, in any layout. With a
    `seed`, every call draws the same random numbers; else each takes the next of the `stream`.
    """

    def __init__(
        self,
        code: bytes,
        imports: Sequence[str],
        constants: bytes,
        sites: Sequence[Site],
        results: Sequence[Spec],
        callbacks: Sequence[Callback] = (),
        seed: int | None = None,
        stream: Stream | None = None,
    ) -> None:
        blob = self.constants = aligned_empty(Spec((len(constants),), np.dtype(np.uint8)))
        blob[:] = np.frombuffer(constants, np.uint8)
        addresses = {name: symbols.resolve(name) for name in imports if name != CONSTANTS}
        library = llvm.link(code, addresses | {CONSTANTS: blob.ctypes.data}, [_ENTRY])
        self._bind(library[_ENTRY], (library, blob), sites, results, callbacks, seed, stream)

    @classmethod
    def at(
        cls,
        entry: int,
        results: Sequence[Spec],
        sites: Sequence[Site] = (),
        callbacks: Sequence[Callback] = (),
        seed: int | None = None,
    ) -> "Program":
        """The program whose entry is a kernel that is already loaded."""
        program = cls.__new__(cls)
        program._bind(entry, None, sites, results, callbacks, seed)
        return program

    def _bind(
        self,
        entry: int,
        owners: object,
        sites: Sequence[Site],
        results: Sequence[Spec],
        callbacks: Sequence[Callback],
        seed: int | None,
        stream: Stream | None = None,
    ) -> None:
        self.sites = sites
        if (needed := sum(spec.size for spec in results)) > process.memory_limit():
            most = readable(process.memory_limit())
            raise MemoryError(
                f"The results need {readable(needed)} of memory, and there are {most}"
            )
        self._allocators = [_allocator(spec) for spec in results]
        self._dynamic = {k: spec for k, spec in enumerate(results) if None in spec.shape}
        fields = entry, len(results), memory.is_checked(), seed is not None, (seed or 0) % 2**64
        serve, describe = _server(callbacks), functools.partial(_describe, sites)
        plan = struct.pack("6Q", *fields, 0 if stream is None else stream.ctypes.data)
        self.binding = (plan, serve, describe, owners, stream)
        """All that native code needs for a call. The program's code lives as long as this does."""
        self._run = _builtin_maker()(self.binding)

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        results = [allocate() for allocate in self._allocators]
        try:
            outcome = self._run(*arguments, *results)
            if outcome == calls.UNREADABLE:
                outcome = self._run(*map(_readable, arguments), *results)
        finally:
            for k, spec in self._dynamic.items():
                results[k] = _taken_over(spec, results[k].tolist())
        if outcome != calls.DONE:
            raise _exception(self.sites, outcome)
        return results


def _taken_over(spec: Spec, record: list[int]) -> np.ndarray:
    """A result that the program has handed over, unless it has failed first."""
    if not record[0]:
        return np.empty(0)
    array = spec.view(record)
    weakref.finalize(array.base, _free, ctypes.c_void_p(record[0])).atexit = False
    return array


def _readable(argument: Any) -> np.ndarray:
    """The bytes of an argument, contiguous and aligned."""
    array = np.asarray(argument, np.int64 if type(argument) is int else None)
    return np.require(array, requirements=["C", "A"]).reshape(-1).view(np.uint8)
