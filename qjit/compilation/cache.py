"""The program cache: object code by the captured module, in memory and on disk.

The key covers every op, constant and source line of the module, so no edit to a function, its
closure or its globals can meet stale code. Only compiling is saved; results never are.
"""

import array
import hashlib
import marshal
from collections import OrderedDict
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.ir import Attribute, Block, Data, ParametrizedAttribute

import qjit_passes
import qjit_runtime
from qjit_passes.pipeline import Lowered
from qjit_runtime import llvm
from qjit_runtime.errors import Site
from qjit_runtime.locks import fork_safe_lock
from qjit_runtime.store import Store, digest, source_digest

_STORE = Store("programs")
_RECENT_BYTES = 2**23

# Stands for our version. It is read now so that it describes the code that this process runs.
_COMPILER = digest(*(source_digest(Path(p.__path__[0])) for p in (qjit_passes, qjit_runtime)))


class _Encoder:
    """Writes a module as a sequence of numbers and a table of spellings, 20 times faster than the
    printer would. Each list is preceded by its length, so no two modules are written alike."""

    def __init__(self) -> None:
        self.numbers = array.array("q")
        self.spellings: dict[Any, int] = {}
        self._attributes: dict[int, int] = {}
        self._values: dict[Any, int] = {}

    def _spelling(self, spelling: Any) -> int:
        return self.spellings.setdefault(spelling, len(self.spellings))

    def _attribute(self, attribute: Attribute) -> int:
        number = self._attributes.get(id(attribute))
        if number is None:
            number = self._spelling((attribute.name, *self._contents(attribute)))
            self._attributes[id(attribute)] = number
        return number

    def _contents(self, attribute: Attribute) -> Any:
        if isinstance(attribute, ParametrizedAttribute):
            return map(self._attribute, attribute.parameters)
        if isinstance(attribute, ArrayAttr):
            return map(self._attribute, attribute.data)
        if isinstance(attribute, DictionaryAttr):
            return [(name, self._attribute(item)) for name, item in attribute.data.items()]
        assert isinstance(attribute, Data)
        data = attribute.data
        return [hashlib.sha256(data).digest() if isinstance(data, bytes) else repr(data)]

    def block(self, block: Block) -> None:
        add, values, attribute = self.numbers.append, self._values, self._attribute
        add(len(block.args))
        for argument in block.args:
            values[argument] = len(values)
            add(attribute(argument.type))
        op = block.first_op
        while op is not None:
            named = (*op.properties.items(), *op.attributes.items())
            operands, results = op.operands, op.results
            sizes = len(operands), len(named), len(results), len(op.regions)
            add(self._spelling((op.name, *sizes)))
            add(attribute(op.location))
            for operand in operands:
                add(values[operand])
            for name, item in named:
                add(self._spelling(name))
                add(attribute(item))
            for result in results:
                values[result] = len(values)
                add(attribute(result.type))
            for region in op.regions:
                self.block(region.block)
            op = op.next_op
        add(-1)


def key_of(module: ModuleOp) -> str:
    encoder = _Encoder()
    encoder.block(module.body.block)
    spellings = repr(list(encoder.spellings))
    return digest(_COMPILER, llvm.fingerprint(), spellings, encoder.numbers.tobytes())


class _Recent:
    """The last few entries, so that a function made anew for each call finds its code at once."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0
        self._lock = fork_safe_lock()

    def read(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def write(self, key: str, data: bytes) -> None:
        with self._lock:
            self._size += len(data) - len(self._entries.pop(key, b""))
            self._entries[key] = data
            while self._size > _RECENT_BYTES:
                self._size -= len(self._entries.popitem(last=False)[1])


_recent = _Recent()


def read(key: str) -> Lowered | None:
    data = _recent.read(key) or _STORE.read(key)
    if data is None:
        return None
    _recent.write(key, data)
    code, imports, constants, sites = marshal.loads(data)
    return Lowered(code, imports, constants, [Site(*site) for site in sites])


def write(key: str, lowered: Lowered) -> None:
    code, imports, constants, sites = lowered
    plain = [(str(what), str(file), int(line)) for what, file, line in sites]
    data = marshal.dumps((code, [*map(str, imports)], constants, plain), 4)
    _recent.write(key, data)
    _STORE.write(key, data)
