"""The one module that touches llvmlite: optimiser, code generator and loader.

llvmlite locks each call but not a sequence of calls, and every module here shares one target
machine, so each function below holds a lock of its own from start to finish.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as binding
from llvmlite.binding.newpassmanagers import NewPassManager

from qjit_runtime.errors import CompileError
from qjit_runtime.locks import fork_safe_lock

_lock = fork_safe_lock()
_library_numbers = itertools.count()  # ORC never lets a library's name be used again


@functools.cache
def host_features() -> frozenset[str]:
    """The instruction-set extensions of this CPU, by LLVM's names."""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot ask on every platform
        return frozenset()
    return frozenset(name for name, present in features.items() if present)


def vector_bytes() -> int:
    """The size of this CPU's widest vector registers."""
    features = host_features()
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


@functools.cache
def _host() -> tuple[str, str]:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return binding.get_host_cpu_name(), features


def fingerprint() -> str:
    """Everything besides the IR that decides what object code it becomes."""
    version = ".".join(map(str, binding.llvm_version_info))
    return " ".join(["LLVM", version, binding.get_process_triple(), *_host()])


def _new_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = _host()
    target = binding.Target.from_triple(binding.get_process_triple())
    # Position-independent code reaches imports through a table, however far away they are.
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


_machine = functools.cache(_new_machine)


@functools.cache
def _jit() -> Any:
    # JITLink leaks 1 KB for each library it unloads; the older linker leaks 7 KB.
    return binding.create_lljit_compiler(_new_machine(), use_jit_link=True, suppress_errors=True)


def _parse(text: str, context: Any) -> Any:
    """Parses and verifies: LLVM aborts the process on IR that has not been verified."""
    try:
        module = binding.parse_assembly(text, context)
    except RuntimeError as error:
        raise CompileError(f"LLVM cannot parse the generated code: {error}") from None
    try:
        module.verify()
    except RuntimeError as error:
        module.close()
        raise CompileError(f"LLVM rejects the generated code: {error}") from None
    module.triple = binding.get_process_triple()
    module.data_layout = str(_machine().target_data)
    return module


def _run(passes: Any, module: Any, builder: Any) -> None:
    """Uses a pass manager up: LLVM aborts if one is run on a second module."""
    passes.run(module, builder)
    # Because of the order of its base classes, `close()` would free nothing.
    NewPassManager._dispose(passes)
    passes.detach()


def optimise(text: str) -> str:
    """Verifies `text` and optimises it at O2 for this CPU, except for `optnone` functions."""
    # Types and constants live as long as their context, so each module gets its own.
    with _lock, binding.create_context() as context, _parse(text, context) as module:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        # These two triple the time to compile and make our loops no faster.
        tuning.loop_unrolling = False
        tuning.loop_interleaving = False
        builder = binding.create_pass_builder(_machine(), tuning)
        _run(builder.getModulePassManager(), module, builder)
        return str(module)


def emit_object(text: str) -> bytes:
    """Verifies `text` and generates an object file for this CPU."""
    with _lock, binding.create_context() as context, _parse(text, context) as module:
        return bytes(_machine().emit_object(module))


def link(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """Loads an object file. The result maps `exports` to addresses, valid while it is alive.

    Symbols that are not among `imports` come from the process.
    """
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    with _lock:
        try:
            return builder.link(_jit(), f"qjit{next(_library_numbers)}")
        except RuntimeError as error:
            raise CompileError(f"The compiled code cannot be loaded: {error}") from None
