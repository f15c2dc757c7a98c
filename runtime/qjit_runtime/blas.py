"""Binds BLAS and LAPACK routines from the library that QJIT_BLAS chooses.

Compiled code calls the Fortran interface, the only one that all libraries share, and passes each
integer as the address of 64 bits, of which a 32-bit library reads the low half. So one program
serves every provider; it names a routine as `qjit_blas_dgemm`, and the spelling is settled here.
"""

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qjit_runtime.errors import CompileError
from qjit_runtime.symbols import capsule_address

PREFIX = "qjit_blas_"
WIDE = f"{PREFIX}64_bit_integers"
"""Imported by a program with a size that 32 bits cannot hold, so that it is refused in time."""
THREADS = f"{PREFIX}threads"
"""Two addresses, null if the library has no threads: of functions that get and set their number."""
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
"""The first letter of a routine's name, by the name of its dtype."""

_SPELLINGS = ("{}_", "scipy_{}_", "scipy_{}_64_", "{}_64_", "{}64_", "{}_64", "{}")
_THREAD_CONTROLS = (
    *(
        (f"{prefix}openblas_get_num_threads{suffix}", f"{prefix}openblas_set_num_threads{suffix}")
        for prefix in ("", "scipy_")
        for suffix in ("", "64_")
    ),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)
_PACKAGES = {"openblas32": "scipy_openblas32", "openblas64": "scipy_openblas64"}
_KEPT: list[object] = []  # loaded code may point to these after their provider has gone

Lookup = Callable[[str], int | None]


@dataclass(frozen=True)
class BlasInfo:
    """The BLAS and LAPACK that compiled programs use."""

    provider: str
    """The value of QJIT_BLAS."""
    library: str
    integer_bits: int
    symbols: dict[str, str] = field(default_factory=dict)
    """The library's symbol for each routine that has been bound so far."""


def _in_scipy(symbol: str) -> int | None:
    for module in ("cython_blas", "cython_lapack"):
        wrappers = importlib.import_module(f"scipy.linalg.{module}")
        if symbol in wrappers.__pyx_capi__:
            return capsule_address(wrappers.__pyx_capi__[symbol])
    # The thread controls have no capsule, but the loader finds them in what the wrappers link to.
    return (
        _in_library(ctypes.CDLL(wrappers.__file__), symbol) if "threads" in symbol.lower() else None
    )


def _candidates(provider: str) -> Iterator[str]:
    """The files or names under which the loader may find a provider."""
    if provider in _PACKAGES:
        spec = importlib.util.find_spec(_PACKAGES[provider])
        if spec is None or spec.origin is None:
            raise CompileError(f"QJIT_BLAS={provider} needs the package scipy-{provider}")
        yield from map(str, Path(spec.origin).parent.glob("lib/libscipy_openblas*"))
    elif provider == "mkl":
        for root in filter(None, (os.environ.get("MKLROOT"), sys.prefix)):
            yield from map(str, sorted(Path(root).glob("lib/libmkl_rt.*"), reverse=True))
        yield "libmkl_rt.so"
    else:
        yield provider


def _open(provider: str) -> tuple[str, Lookup]:
    """Symbols are looked up in this library alone, whatever else the process loads."""
    if provider == "scipy":
        return "scipy.linalg", _in_scipy
    reason = "no library was found"
    for name in _candidates(provider):
        try:
            library = ctypes.CDLL(name)
        except OSError as error:
            reason = str(error)
        else:
            return name, functools.partial(_in_library, library)
    raise CompileError(f"QJIT_BLAS={provider} cannot be loaded: {reason}")


def _in_library(library: ctypes.CDLL, symbol: str) -> int | None:
    return ctypes.cast(getattr(library, symbol, 0), ctypes.c_void_p).value


def _call(address: int, result: type | None, *arguments: bytes | int | np.ndarray) -> float:
    """Calls a Fortran routine on letters, integers and arrays of doubles."""
    arrays = [np.array(x, np.int64) if isinstance(x, int) else np.asarray(x) for x in arguments]
    words = [array.ctypes.data for array in arrays] + [1 for x in arguments if type(x) is bytes]
    return ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * len(words))(address)(*words)


class Provider:
    """A library whose spelling and integer width are known, and which has passed a check."""

    def __init__(self, name: str) -> None:
        self._library, self._lookup = _open(name)
        # One spelling for all routines, since a library may have a second with another width.
        self._spellings = [s for s in _SPELLINGS if self._lookup(s.format("ddot"))][:1]
        self.info = BlasInfo(name, self._library, self._measure_width())
        self._check_product()
        controls = ([*map(self._lookup, names)] for names in _THREAD_CONTROLS)
        self._threads = (ctypes.c_void_p * 2)(*next(filter(all, controls), ()))
        _KEPT.append(self._threads)

    def _find(self, routine: str) -> tuple[str, int]:
        symbols = [spelling.format(routine) for spelling in self._spellings or _SPELLINGS]
        for symbol in symbols:
            if address := self._lookup(symbol):
                return symbol, address
        raise CompileError(
            f"The routine {routine} is missing from {self._library} (tried {', '.join(symbols)}); "
            "set QJIT_BLAS to a library that has all of BLAS and LAPACK, or unset it"
        )

    def symbol_of(self, routine: str) -> str:
        return self._find(routine)[0]

    def _wrong(self, routine: str) -> CompileError:
        return CompileError(
            f"{routine} of {self._library} gives a wrong result for a known product"
        )

    def _measure_width(self) -> int:
        ddot, x, y = self._find("ddot")[1], np.array([1.0, 2.0]), np.array([3.0, 4.0])
        if _call(ddot, ctypes.c_double, 2, x, 1, y, 1) != 11:
            raise self._wrong("ddot")
        # The low half of this length is 2; as a whole it is negative, which makes the sum empty.
        return 32 if _call(ddot, ctypes.c_double, 2 - 2**32, x, 1, y, 1) else 64

    def _check_product(self) -> None:
        dgemm = self._lookup(self._spellings[0].format("dgemm"))
        if dgemm is None:  # an error only for a program that needs it
            return
        a, b, c = np.array([1.0, 2, 3, 4]), np.array([5.0, 6, 7, 8]), np.ones(4)
        _call(dgemm, None, b"N", b"T", 2, 2, 2, np.ones(1), a, 2, b, 2, np.ones(1), c, 2)
        if c.tolist() != [27, 39, 31, 45]:
            raise self._wrong("dgemm")

    def bind(self, name: str) -> int:
        """The address for one of a program's imports."""
        if name == THREADS:
            return ctypes.addressof(self._threads)
        if name != WIDE:
            routine = name.removeprefix(PREFIX)
            self.info.symbols[routine], address = self._find(routine)
            return address
        if self.info.integer_bits < 64:
            raise CompileError(
                f"An array is too large for the 32-bit integers of {self._library}; "
                "set QJIT_BLAS to a library with 64-bit integers, such as openblas64"
            )
        return self._find("ddot")[1]


@functools.cache
def provider() -> Provider:
    """The provider of this process. QJIT_BLAS is read when one is first needed."""
    return Provider(os.environ.get("QJIT_BLAS") or "scipy")


def library_file() -> str:
    """The shared library of this process's provider. That of SciPy lies beside the package."""
    name = provider().info.library
    if name == "scipy.linalg":
        root = Path(importlib.import_module("scipy").__path__[0])
        name = str(next(root.with_name("scipy.libs").glob("libscipy_openblas*"), name))
    if not Path(name).is_file():
        raise CompileError("An executable needs BLAS as a file; set QJIT_BLAS to a library's path")
    return name


def blas_info() -> BlasInfo:
    """Names the BLAS and LAPACK in use, the width of its integers, and the routines bound so far.

    >>> import qjit
    >>> qjit.debug.blas_info().integer_bits in (32, 64)
    True
    """
    return provider().info
