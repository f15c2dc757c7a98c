"""The one module that touches llvmlite: optimiser, code generator and loader.

llvmlite locks each call but not a sequence of calls, and every module here shares one target
machine, so each function below holds a lock of its own from start to finish.
"""

import ctypes
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import llvmlite.binding as binding
from llvmlite.binding.newpassmanagers import NewPassManager

from qjit_runtime.errors import CompileError
from qjit_runtime.locks import fork_safe_lock

_LIBRARIES_PER_JIT = 64

fork_safe_lock(binding.ffi.lib._lock._lock)  # llvmlite's own: any thread may unload a library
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
    """The size of this CPU's widest vector registers. NEON's and SSE's have 16 bytes."""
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


def _new_machine(effort: int) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = _host()
    target = binding.Target.from_triple(binding.get_process_triple())
    # Position-independent code reaches imports through a table, however far away they are.
    return target.create_target_machine(cpu, features, opt=effort, reloc="pic", codemodel="small")


_machine = functools.cache(_new_machine)


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """A linker keeps some KB of each library that it has unloaded, so each serves only a few."""
    return binding.create_lljit_compiler(_new_machine(0), use_jit_link=True, suppress_errors=True)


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
    module.data_layout = str(_machine(0).target_data)
    return module


def _run(passes: Any, unit: Any, builder: Any) -> None:
    """Uses a pass manager up: LLVM aborts if one is run on a second module."""
    passes.run(unit, builder)
    _dispose(passes)


def _dispose(passes: Any) -> None:
    # Because of the order of its base classes, `close()` would free nothing.
    NewPassManager._dispose(passes)
    passes.detach()


def _pass_builder(machine: Any = None) -> Any:
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    # These two triple the time to compile and make our loops no faster.
    tuning.loop_unrolling = False
    tuning.loop_interleaving = False
    return binding.create_pass_builder(machine or _machine(2), tuning)


def _definitions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


def _has(function: Any, attribute: bytes) -> bool:
    return any(attribute in group.split() for group in function.attributes)


def build_library(text: str) -> bytes:
    """Verifies `text`, optimises it at O2 and generates code, as `emit_object` gives it.

    Several threads may be in here. Each has its own context and target machine, which is all that
    LLVM asks, so the two long calls go round llvmlite's lock.
    """
    lib = binding.ffi.lib
    with _lock:
        context, machine = binding.create_context(), _new_machine(2)
        module, builder = _parse(text, context), _pass_builder(machine)
        passes = builder.getModulePassManager()
    with context, module, binding.ffi.OutputString() as error:
        lib.LLVMPY_RunNewModulePassManager._cfn(passes, module, builder)
        _dispose(passes)
        if not (buffer := lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise CompileError(f"LLVM cannot generate code: {error}")
    code = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return _with_length(code)


def optimise(text: str) -> str:
    """Verifies a program, inlines the calls that ask for it, and optimises its `hot` functions.

    The others are either not worth it or, like the kernels of generics, emitted in their final
    form; LLVM's whole pipeline would double the time to compile and leave them as they are.
    """
    # Types and constants live as long as their context, so each module gets its own.
    with _lock, binding.create_context() as context, _parse(text, context) as module:
        if "alwaysinline" in text:
            passes = binding.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_global_dead_code_eliminate_pass()
            _run(passes, module, _pass_builder())
        for function in _definitions(module):
            if _has(function, b"hot"):
                builder = _pass_builder()
                _run(builder.getFunctionPassManager(), function, builder)
        return str(module)


def _object(module: Any, cold: bool, alone: bool) -> bytes:
    """The code of a module's `optnone` functions, or of its others."""
    for function in () if alone else _definitions(module):
        if _has(function, b"optnone") != cold:
            function.linkage = "available_externally"
    return _with_length(bytes(_machine(0 if cold else 2).emit_object(module)))


def _with_length(code: bytes) -> bytes:
    return len(code).to_bytes(8, "little") + code


def emit_object(text: str) -> bytes:
    """Verifies `text` and generates code for this CPU: object files, each after its length.

    `optnone` functions go through LLVM's quick code generator, which is chosen for a whole module
    and is four times as fast; so a program with both sorts of function becomes two files.
    """
    if "optnone" in text:
        # The files may be loaded far apart, and a function that has ever been internal is taken
        # to lie within 2 GiB of the code that uses its address.
        text = text.replace("\ndefine internal ", "\ndefine ")
    with _lock, binding.create_context() as context, _parse(text, context) as module:
        sorts = {_has(function, b"optnone") for function in _definitions(module)}
        if len(sorts) < 2:
            return _object(module, cold=True in sorts, alone=True)
        with module.clone() as copy:
            return _object(module, cold=True, alone=False) + _object(copy, cold=False, alone=False)


def object_files(code: bytes) -> Iterator[bytes]:
    """Those in what `emit_object` gave."""
    while code:
        end = 8 + int.from_bytes(code[:8], "little")
        yield code[8:end]
        code = code[end:]


def link(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """Loads what `emit_object` gave. The result maps `exports` to addresses while it lives.

    Symbols that are not among `imports` come from the process.
    """
    builder = binding.JITLibraryBuilder().add_current_process()
    for file in object_files(code):
        builder.add_object_img(file)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    with _lock:
        number = next(_library_numbers)
        jit = _jit(number // _LIBRARIES_PER_JIT)
        try:
            library = builder.link(jit, f"qjit{number}")
        except RuntimeError as error:
            raise CompileError(f"The compiled code cannot be loaded: {error}") from None
    library.jit = jit  # which goes with the last of its libraries
    return library
