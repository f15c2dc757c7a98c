"""Links a program and its kernels with the system's C compiler, as this process has linked them.

Symbols are matched by the addresses that they have here, so no library needs to know of this.
"""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from qjit_runtime import blas, core, llvm, symbols
from qjit_runtime.errors import CompileError
from qjit_runtime.kernel.library import LOADED, Library
from qjit_runtime.program import CONSTANTS

_NEED_PYTHON = {"qjit_mpi_": "MPI", "qjit_split_": "MPI", "scipy_special_": "scipy.special.{}"}


def _run(tool: str, *arguments: object) -> None:
    if shutil.which(tool) is None:
        raise CompileError(f"Linking this executable needs the program '{tool}'")
    done = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise CompileError(f"'{tool}' has failed:\n{done.stderr}")


def _own_name(library: Library, export: str) -> str:
    """The simulator has the same exports in both precisions."""
    return f"single_{export}" if library.is_single else export


def _with_needs(libraries: Iterable[Library]) -> Iterator[Library]:
    for library in libraries:
        yield library
        yield from _with_needs(x for x in library.needs if x in LOADED)


class Parts:
    """What an executable is made of, for a program with these imports."""

    def __init__(self, code: bytes, imports: Sequence[str]) -> None:
        for name, (prefix, what) in itertools.product(imports, _NEED_PYTHON.items()):
            if name.startswith(prefix):
                needed = what.format(name.removeprefix(prefix))
                raise CompileError(f"An executable cannot use {needed}, which Python provides")
        self.code = code
        self.imports = {
            x: symbols.resolve(x) for x in imports if x.startswith("qjit_") and x != CONSTANTS
        }
        wanted = {*self.imports.values(), core.LIBRARY.addresses["qjit_run_alone"]}
        owners = [x for x in LOADED if wanted.intersection(x.image.exports.values())]
        self.libraries = sorted({*_with_needs(owners)}, key=lambda x: (x.module, x.is_single))
        self.names = {
            address: _own_name(library, export)
            for library in self.libraries
            for export, address in library.image.exports.items()
        }
        """The symbol of each address."""
        self.variables = {
            _own_name(library, name): words
            for library in self.libraries
            for name, words in library.image.variables.items()
            if any(words)
        }
        self.blas_file: str | None = None
        if blas.provider.cache_info().currsize:
            self._name_routines(wanted.union(*self.variables.values()))

    def _name_routines(self, addresses: set[int]) -> None:
        ours = blas.provider()
        routines = {ours.bind(blas.PREFIX + x): x for x in [*ours.info.symbols]}
        if used := addresses.intersection(routines):
            self.blas_file = blas.library_file()
            theirs = blas.Provider(self.blas_file)
            self.names |= {address: theirs.symbol_of(routines[address]) for address in used}
        self.names[ours.bind(blas.THREADS)] = blas.THREADS

    @property
    def python_functions(self) -> list[str]:
        """Those that the core names, and calls only for Python."""
        return [name for name in core.LIBRARY.image.imports if name.startswith("Py")]

    def _renamed(self, addresses: Mapping[str, int | None]) -> list[str]:
        pairs = [(old, self.names.get(address or 0, old)) for old, address in addresses.items()]
        return [f"--redefine-sym={old}={new}" for old, new in pairs if old != new]

    def link(self, main: Path, output: Path) -> None:
        units = [(self.code, self._renamed(self.imports))]
        units += [
            (x.image.code, self._renamed(x.image.imports | x.image.exports)) for x in self.libraries
        ]
        with tempfile.TemporaryDirectory() as folder:
            files: list[Path] = []
            for code, renames in units:
                for data in llvm.object_files(code):
                    files.append(Path(folder, f"{len(files)}.o"))
                    files[-1].write_bytes(data)
                    if renames:
                        _run("objcopy", *renames, files[-1])
            shared = (
                [self.blas_file, f"-Wl,-rpath,{Path(self.blas_file).parent}"]
                if self.blas_file
                else []
            )
            _run(os.environ.get("CC", "cc"), main, *files, *shared, "-pthread", "-lm", "-o", output)
