"""The handler through which XLA calls a program. The structs are those of `xla/ffi/api/c_api.h`.

XLA checks the version that a handler states, and serves older ones for at least a year.
"""

from collections.abc import Callable

from qjit_runtime.core import calls, cpython, libc
from qjit_runtime.core.context import arithmetic, process
from qjit_runtime.core.cpython import PyObject
from qjit_runtime.kernel import NULL, Ptr, Struct, embedded, export, i32, inline
from qjit_runtime.kernel import intrinsics as k

_MAJOR, _MINOR = 0, 3
_METADATA_QUERY = 1
_UNKNOWN_ERROR = 2
_TOKEN = 17  # the dtype of an operand or result that only orders calls


class Version(Struct):
    struct_size: int
    extension: Ptr
    major: i32
    minor: i32


class Metadata(Struct):
    struct_size: int
    version: Version = embedded()
    traits: i32
    state_type: int


class Extension(Struct):
    struct_size: int
    type: i32
    next: Ptr
    metadata: Metadata  # if that is its type


class NewError(Struct):
    struct_size: int
    extension: Ptr
    message: Ptr
    code: i32


class Api(Struct):
    struct_size: int
    extension: Ptr
    version: Version = embedded()
    internal: Ptr
    create_error: Callable[[NewError], Ptr]


class Buffer(Struct):
    struct_size: int
    extension: Ptr
    dtype: i32
    data: Ptr


class Buffers(Struct):
    struct_size: int
    extension: Ptr
    size: int
    types: Ptr
    items: Ptr[Ptr[Buffer]]


class Scalar(Struct):
    dtype: i32
    value: Ptr[int]


class Attributes(Struct):
    struct_size: int
    extension: Ptr
    size: int
    types: Ptr
    names: Ptr
    items: Ptr[Ptr[Scalar]]


class CallFrame(Struct):
    struct_size: int
    extension: Extension
    api: Api
    context: Ptr
    stage: i32
    arguments: Buffers = embedded()
    results: Buffers = embedded()
    attributes: Attributes = embedded()


@inline
def _error(frame: CallFrame, message: Ptr | str) -> Ptr:
    error = k.stack(NewError)
    error.struct_size, error.extension = k.sizeof(NewError), NULL
    error.message, error.code = message, _UNKNOWN_ERROR
    return frame.api.create_error(error)


@inline
def _raised() -> PyObject:
    """Takes the exception that is set."""
    parts = k.stack(Ptr[PyObject], 3)
    cpython.PyErr_Fetch(parts, parts + 1, parts + 2)
    cpython.PyErr_NormalizeException(parts, parts + 1, parts + 2)
    cpython.Py_DecRef(parts[0])
    cpython.Py_DecRef(parts[2])
    return parts[1]


@inline
def _run(frame: CallFrame, addresses: Ptr[Ptr], count: int) -> Ptr:
    binding = k.cast(PyObject, frame.attributes.items[0][0].value[0])
    outcome = calls.outcome_of(binding, addresses, count)
    error: Ptr = NULL
    if not outcome or outcome.type != process[0].int_type:
        outcome = outcome if outcome else _raised()
        message = cpython.PyObject_CallOneArg(cpython.PyTuple_GetItem(binding, 2), outcome)
        error = _error(frame, cpython.PyBytes_AsString(message) if message else "qjit failed")
        cpython.PyErr_Clear()
        cpython.Py_DecRef(message)
    cpython.Py_DecRef(outcome)
    return error


@export
def qjit_xla_handler(frame: CallFrame) -> Ptr:
    """The call's one attribute is the address of a `Program.binding`. Gives an error, or NULL."""
    if frame.extension and frame.extension.type == _METADATA_QUERY:
        metadata = frame.extension.metadata
        metadata.version.struct_size, metadata.version.extension = k.sizeof(Version), NULL
        metadata.version.major, metadata.version.minor = _MAJOR, _MINOR
        metadata.traits = metadata.state_type = 0
        return NULL
    count, most = 0, frame.arguments.size + frame.results.size
    addresses: Ptr[Ptr] = libc.malloc((most + 1) * k.sizeof(Ptr))
    if not addresses:
        return _error(frame, "MemoryError")
    for buffers in [frame.arguments, frame.results]:
        for index in range(buffers.size):
            buffer = buffers.items[index][0]
            if buffer.dtype != _TOKEN:
                addresses[count] = buffer.data
                count += 1
    state = cpython.PyGILState_Ensure()
    theirs = k.stack(int, libc.FENV_WORDS)
    libc.fegetenv(theirs)
    libc.fesetenv(arithmetic)
    error = _run(frame, addresses, count)
    libc.fesetenv(theirs)
    cpython.PyGILState_Release(state)
    libc.free(addresses)
    return error
