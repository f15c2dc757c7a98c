"""The functions of a module, by name."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues

from qjit_passes.ir.attributes import attribute, error_at, symbols
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.graphs import reachable
from qjit_passes.ops import Func, Parallel


def walk(block: Block) -> list[Operation]:
    """All ops in a block and the blocks within it, in program order.

    A list, so that the caller may edit the block; it is also several times faster than xDSL's walk.
    """
    found: list[Operation] = []
    _collect(block, found)
    return found


def _collect(block: Block, found: list[Operation]) -> None:
    op = block.first_op
    while op is not None:
        found.append(op)
        for region in op.regions:
            for inner in region.blocks:
                _collect(inner, found)
        op = op.next_op


def nested(ops: Sequence[Operation]) -> list[Operation]:
    """Ops, and then all those within them."""
    blocks = [block for op in ops for region in op.regions for block in region.blocks]
    return [*ops, *(inner for block in blocks for inner in walk(block))]


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def maker(value: SSAValue, name: str) -> Operation | None:
    """The op that defines a value, if it has this name."""
    return value.op if type(value) is OpResult and value.op.name == name else None


def erase(op: Operation) -> None:
    """Removes an op whose results are unused, or are about to be."""
    op.detach()
    op.drop_all_references()


def replace(op: Operation, values: Values) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def set_type(value: SSAValue, type: Attribute) -> None:
    """Changes a type in place; xDSL's own way makes a new value and visits every use."""
    value._type = type


def append_result(op: Operation, type: Attribute) -> SSAValue:
    """Gives an op one more result, and leaves the others as they are."""
    result = OpResult(type, op, len(op.results))
    op.results = SSAValues((*op.results, result))
    return result


def append_argument(block: Block, type: Attribute) -> SSAValue:
    return block.insert_arg(type, len(block.args))


def retype(function: FuncOp) -> None:
    """Brings a function's type into line with its arguments and its return."""
    block = function.body.block
    function.function_type = FunctionType.from_lists(
        types_of(block.args), types_of(terminator(block).operands)
    )


def is_call(op: Operation) -> bool:
    """Whether an op runs its callee as it is. One of the `gradient` dialect runs a derivative."""
    return op.name in (Func.CALL, Parallel.MAP)


def updates_of(op: Operation) -> tuple[int, ...]:
    """The positions of the buffers that a function, or a call of it, may write."""
    return attribute(op, "updates", ())


def is_public(function: FuncOp) -> bool:
    return attribute(function, "sym_visibility", "public") == "public"


class Functions:
    """Finds, adds and removes functions. The program's entry is the first public one."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self._by_name: dict[str, FuncOp] = {}
        self._namesakes: Counter[str] = Counter()
        self._observable: dict[str, bool] = {}
        for op in module.body.block.ops:
            if not isinstance(op, FuncOp) or not op.body.blocks:
                raise error_at(op, "A module may hold only functions with bodies")
            self._by_name[op.sym_name.data] = op

    def __iter__(self) -> Iterator[FuncOp]:
        return iter(list(self._by_name.values()))

    def __getitem__(self, name: str) -> FuncOp:
        return self._by_name[name]

    def callee(self, op: Operation) -> FuncOp:
        return self[attribute(op, "callee")]

    def _register(self, function: FuncOp, name: str, public: bool) -> FuncOp:
        # Names come from users, and reach LLVM and the linker.
        stem = unique = re.sub(r"^(?=[\d.]|$)|[^\w.]", "_", name, flags=re.ASCII)
        while unique in self._by_name:
            self._namesakes[stem] += 1
            unique = f"{stem}_{self._namesakes[stem]}"
        function.properties["sym_name"] = StringAttr(unique)
        function.properties["sym_visibility"] = StringAttr("public" if public else "private")
        self._by_name[unique] = function
        self.module.body.block.add_op(function)
        return function

    def build(
        self,
        name: str,
        arguments: Sequence[Attribute],
        body: Callable[..., Values],
        *,
        public: bool = False,
        on_buffers: bool = False,
    ) -> FuncOp:
        """Adds a function that returns `body(builder, *arguments)`, under a name like `name`."""
        block = Block(arg_types=arguments)
        function = self._register(FuncOp.create(regions=[Region(block)]), name, public)
        builder = Builder(function, on_buffers)
        try:
            builder.op(Func.RETURN, body(builder, *block.args))
        except BaseException:
            self.remove(function)
            raise
        retype(function)
        return function

    def clone(self, function: FuncOp, suffix: str) -> FuncOp:
        """Adds a private copy of a function, without the derivative rules that it may bring."""
        copy = function.clone(clone_name_hints=False)
        copy.attributes = {k: v for k, v in copy.attributes.items() if k in ("noinline", "updates")}
        return self._register(copy, f"{function.sym_name.data}.{suffix}", public=False)

    def remove(self, function: FuncOp) -> None:
        del self._by_name[function.sym_name.data]
        function.detach()

    def reachable(self, roots: Iterable[FuncOp]) -> list[FuncOp]:
        """The roots and all the functions that they name, directly or not."""

        def named_by(function: FuncOp) -> list[FuncOp]:
            ops = function, *walk(function.body.block)
            return [self[name] for op in ops for name in symbols(op)]

        return reachable(roots, named_by)

    def remove_unreachable(self) -> None:
        keep = set(self.reachable(filter(is_public, self)))
        for function in self:
            if function not in keep:
                self.remove(function)

    def is_observable(self, op: Operation) -> bool:
        """Whether an op, or the function that it calls, has an effect seen from outside."""
        if effects_of(op).observable:
            return True
        if op.get_attr_or_prop("callee") is None:
            return False
        name = attribute(op, "callee")
        if name not in self._observable:
            self._observable[name] = any(map(self.is_observable, walk(self[name].body.block)))
        return self._observable[name]
