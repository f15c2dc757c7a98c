"""Builds the kernels of a module or package into a library, on demand and once for each machine."""

import contextvars
import ctypes
import functools
import importlib
import importlib.util
import json
import logging
import os
import pkgutil
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from qjit_runtime import llvm
from qjit_runtime.kernel.functions import Kernel, Variable
from qjit_runtime.kernel.shards import shards
from qjit_runtime.kernel.unit import CURRENT, Unit, host_lanes
from qjit_runtime.locks import fork_safe_lock
from qjit_runtime.store import Store, digest, source_digest

_STORE = Store("kernels", least_limit=2**24)  # a small limit is meant for programs
_RUNTIME = Path(__file__).parents[1]
_MOST_BUILDERS, _PATIENCE_SECONDS = 8, 2
_NOTICE = "qjit is building its kernels for this processor. They are cached for later runs."

_lock = fork_safe_lock()


class Translation(NamedTuple):
    definitions: list[str]
    imports: list[str]
    exports: list[str]
    variables: dict[str, int]
    """The number of whole words in each."""


class Image(NamedTuple):
    """A library as it was loaded, from which another linker can make the same."""

    code: bytes
    imports: dict[str, int | None]
    """The address that each was bound to; None for one of the process."""
    exports: dict[str, int]
    variables: dict[str, list[int]]
    """Their words, once they were prepared."""


LOADED: "weakref.WeakSet[Library]" = weakref.WeakSet()


class _Builder(ThreadPoolExecutor):
    """Compiles on all the cores, and says what is going on if that takes long."""

    def __init__(self) -> None:
        super().__init__(min(os.cpu_count() or 1, _MOST_BUILDERS))
        self._notice = threading.Timer(
            _PATIENCE_SECONDS, logging.getLogger("qjit").warning, [_NOTICE]
        )

    def start(self) -> None:
        if self._notice.ident is None:
            self._notice.start()

    def __exit__(self, *details: Any) -> None:
        self._notice.cancel()
        self.shutdown(cancel_futures=True)


class Library:
    """The exports of a module, or of every module in a package.

    Other libraries' exports come from `needs`. Externs come from `bind`, or from the process where
    that gives None. `lanes` is the width of a `Vec`, by default the CPU's. `prepare` is given the
    exports' addresses before anything else is, to fill in variables. If it `is_single`, vectors
    and `Real`s have 32 bits.
    """

    def __init__(
        self,
        module: str,
        needs: Sequence["Library"] = (),
        bind: Callable[[str], int | None] = lambda name: None,
        lanes: int | None = None,
        prepare: Callable[[dict[str, int]], None] = lambda addresses: None,
        is_single: bool = False,
    ) -> None:
        self.prepare, self.is_single = prepare, is_single
        self.module, self.needs, self.bind, self._lanes = module, needs, bind, lanes
        self._image: Image | None = None
        self._loaded: Any = None

    @property
    def lanes(self) -> int:
        return self._lanes or host_lanes() * (1 + self.is_single)

    @property
    def image(self) -> Image:
        """The first use builds or loads the library."""
        if self._image is None:
            with _lock:
                self._load_with_needs()
        assert self._image is not None
        return self._image

    @property
    def addresses(self) -> dict[str, int]:
        """The address of each export."""
        return self.image.exports

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        """An export as a ctypes function, which releases the GIL while it runs."""
        function = ctypes.CFUNCTYPE(result, *parameters)(self.addresses[name])
        function.library = self  # type: ignore[attr-defined]  # the code lives as long as this does
        return function

    def translate(self) -> Translation:
        return contextvars.copy_context().run(self._translate)

    def _translate(self) -> Translation:
        unit = Unit(self.lanes, self._owns, self.is_single)
        CURRENT.set(unit)
        exports = {
            thing.name: thing
            for module in self._modules()
            for thing in vars(module).values()
            if isinstance(thing, Variable)
            or (isinstance(thing, Kernel) and thing.linkage == "exported")
            if self._owns(thing.module)
        }
        for thing in exports.values():
            thing.address()
        words = {name: x.size // 8 for name, x in exports.items() if isinstance(x, Variable)}
        return Translation(unit.finish(), unit.imports, list(exports), words)

    def _owns(self, module: str) -> bool:
        inside = f"{module}.".startswith(f"{self.module}.")
        return inside and not any(library._owns(module) for library in self.needs)

    def _modules(self) -> Iterator[ModuleType]:
        root = importlib.import_module(self.module)
        yield root
        for found in pkgutil.walk_packages(getattr(root, "__path__", []), f"{self.module}."):
            yield importlib.import_module(found.name)

    @functools.cached_property
    def _key(self) -> str:
        """Covers the language, the whole subpackage that holds the module, and what it needs."""
        spec = importlib.util.find_spec(self.module)
        assert spec is not None and spec.origin is not None
        source = Path(spec.origin)
        if source.is_relative_to(_RUNTIME):
            source = _RUNTIME / source.relative_to(_RUNTIME).parts[0]
        shared = [_RUNTIME / name for name in ("kernel", "llvm.py", "gates.py", "cliffords.py")]
        sources = map(source_digest, (source, *shared))
        needs = (library._key for library in self.needs)
        return digest(
            self.module, str((self.lanes, self.is_single)), llvm.fingerprint(), *sources, *needs
        )

    def _fetch(self, builder: "_Builder") -> Callable[[], bytes]:
        """A function that gives the cache's entry, once the builder has made it if need be."""
        if (entry := _STORE.read(self._key)) is not None:
            return lambda: entry
        builder.start()
        definitions, *header = self.translate()
        jobs = [builder.submit(llvm.build_library, x) for x in shards(definitions, self._key[:8])]

        def finish() -> bytes:
            built = json.dumps(header).encode() + b"\n" + b"".join(job.result() for job in jobs)
            _STORE.write(self._key, built)
            return built

        return finish

    def _unloaded(self) -> Iterator["Library"]:
        """Each comes after those that it needs."""
        if self._image is None:
            yield from (each for library in self.needs for each in library._unloaded())
            yield self

    def _load_with_needs(self) -> None:
        with _Builder() as builder:
            entries = {x: x._fetch(builder) for x in dict.fromkeys(self._unloaded())}
            for library, entry in entries.items():
                library._image = library._load(entry())

    def _import(self, name: str) -> int | None:
        for library in self.needs:
            if name in library.addresses:
                return library.addresses[name]
        return self.bind(name)

    def _load(self, entry: bytes) -> Image:
        header, _, code = entry.partition(b"\n")
        imports, exports, variables = json.loads(header)
        bound = {name: address for name in imports if (address := self._import(name))}
        self._loaded = llvm.link(code, bound, exports)
        addresses = {name: self._loaded[name] for name in exports}
        self.prepare(addresses)
        words = {
            x: (ctypes.c_uint64 * n).from_address(addresses[x])[:] for x, n in variables.items()
        }
        LOADED.add(self)
        return Image(code, {name: bound.get(name) for name in imports}, addresses, words)
