"""Finds the address of each function that a program imports, before anything runs."""

import ctypes
import functools
import importlib
import re
from collections.abc import Callable

from qjit_runtime.backends.interface import BACKENDS
from qjit_runtime.errors import CompileError

Provider = Callable[[str], int | None]

_PROCESS = ctypes.CDLL(None)


def _library(module: str, prefix: str = "", exported_as: str | None = None) -> Provider:
    """The exports of a module's `LIBRARY`, which is imported and built only if it is needed."""

    def address(name: str) -> int | None:
        return importlib.import_module(module).LIBRARY.addresses.get(
            name.replace(prefix, exported_as or prefix, 1)
        )

    return address


def capsule_address(capsule: object) -> int:
    """The function in one of the capsules by which Cython modules export theirs."""
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))


def _special_function(name: str) -> int | None:
    capsules = importlib.import_module("scipy.special.cython_special").__pyx_capi__
    # Cython exports a function of several types under numbered names.
    pattern = rf"(__pyx_fuse_\d+)?{name.removeprefix('scipy_special_')}"
    for key, capsule in capsules.items():
        if re.fullmatch(pattern, key) and '"double (double' in repr(capsule):
            return capsule_address(capsule)
    return None


def _in_process(name: str) -> int | None:
    return ctypes.cast(getattr(_PROCESS, name, 0), ctypes.c_void_p).value


PROVIDERS: dict[str, Provider] = {
    **{backend.prefix: _library(*backend) for backend in BACKENDS.values()},
    "qjit_mpi_": _library("qjit_runtime.mpi"),
    "qjit_split_": _library("qjit_runtime.backends.distributed"),
    "qjit_blas_": lambda name: importlib.import_module("qjit_runtime.blas").provider().bind(name),
    "qjit_parallel_": _library("qjit_runtime.threads"),
    "qjit_fourier": _library("qjit_runtime.fourier"),
    "qjit_print_": _library("qjit_runtime.printing"),
    "qjit_map": _library("qjit_runtime.maps"),
    "qjit_": _library("qjit_runtime.core"),
    "scipy_special_": _special_function,
    "": _in_process,
}
"""By the start of a name. The longest match decides."""


@functools.cache
def resolve(name: str) -> int:
    prefix = max((prefix for prefix in PROVIDERS if name.startswith(prefix)), key=len)
    address = PROVIDERS[prefix](name)
    if not address:
        raise CompileError(f"The compiled program needs the symbol '{name}', which is missing")
    return address
