# mypy: disable-error-code="empty-body"
"""The part of CPython's C API that kernels call."""

from qjit_runtime.kernel import Ptr, Struct, embedded, extern, i32

C_CONTIGUOUS = 0x38


class PyObject(Struct):
    references: int
    type: int


class PyBuffer(Struct):
    data: Ptr
    owner: PyObject
    length: int
    item_size: int
    rest: Ptr[int] = embedded(6)


@extern
def PyObject_GetBuffer(exporter: PyObject, view: PyBuffer, flags: i32) -> i32: ...


@extern
def PyBuffer_Release(view: PyBuffer) -> None: ...


@extern
def PyFloat_AsDouble(number: PyObject) -> float: ...


@extern
def PyLong_AsLongLong(number: PyObject) -> int: ...


@extern
def PyLong_FromLongLong(number: int) -> PyObject: ...


@extern
def PyBytes_AsString(data: PyObject) -> Ptr: ...


@extern
def PyBytes_FromStringAndSize(data: Ptr, size: int) -> PyObject: ...


@extern
def PyTuple_GetItem(items: PyObject, index: int) -> PyObject: ...


@extern
def PyObject_CallOneArg(function: PyObject, argument: PyObject) -> PyObject: ...


@extern
def Py_DecRef(reference: PyObject) -> None: ...


@extern
def PyErr_Occurred() -> PyObject: ...


@extern
def PyErr_Clear() -> None: ...


@extern
def PyErr_NoMemory() -> PyObject: ...


@extern
def PyErr_CheckSignals() -> i32: ...


@extern
def PyEval_SaveThread() -> Ptr: ...


@extern
def PyEval_RestoreThread(state: Ptr) -> None: ...


@extern
def PyThread_get_thread_ident() -> int: ...


@extern
def PyErr_Fetch(kind: Ptr, value: Ptr, traceback: Ptr) -> None: ...


@extern
def PyErr_NormalizeException(kind: Ptr, value: Ptr, traceback: Ptr) -> None: ...


@extern
def PyGILState_Ensure() -> i32: ...


@extern
def PyGILState_Release(state: i32) -> None: ...
