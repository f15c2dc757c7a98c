"""The ops of MLIR's own dialects that we use, and their effects."""

from xdsl.ir import Operation

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.effects import ALL, COMPUTES, EFFECTS, PURE, Effects
from qjit_passes.ir.types import is_handle
from qjit_passes.ops import Func, Linalg, Llvm, MemRef, Scf, Tensor

_SCALAR_OPS = {
    "arith": """constant addi subi muli divsi divui remsi remui minsi maxsi minui maxui andi ori
        xori shli shrsi shrui addf subf mulf divf negf minimumf maximumf cmpi cmpf select bitcast
        index_cast fptosi fptoui sitofp uitofp extf truncf extsi extui trunci""",
    "math": """absf absi acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh ctlz
        ctpop erf exp exp2 expm1 floor fma log log1p log2 powf round roundeven rsqrt sin sinh sqrt
        tan tanh trunc""",
    "complex": """constant create re im conj neg add sub mul div abs exp log pow sqrt sin cos tan
        tanh""",
}


def _generic(op: Operation) -> Effects:
    inputs = attribute(op, "operandSegmentSizes")[0]
    elements = op.regions[0].block.args
    return Effects(
        reads=[i for i, element in enumerate(elements) if element.first_use is not None],
        writes=slice(inputs, None),
        aliases={r: inputs + r for r in range(len(op.results))},
    )


def call_effects(op: Operation) -> Effects:
    """A callee borrows its arguments, and gives away its results.

    It writes only handles, and the arrays at the positions `updates`. On tensors, `returns` says
    for each result which operand it is, or has -1.
    """
    handles = [i for i, operand in enumerate(op.operands) if is_handle(operand)]
    written = [*handles, *attribute(op, "updates", ())]
    if "returns" not in op.attributes:
        return Effects(reads=ALL, writes=written, allocates=ALL)
    aliases = {r: i for r, i in enumerate(attribute(op, "returns")) if i >= 0}
    fresh = [r for r in range(len(op.results)) if r not in aliases]
    return Effects(reads=ALL, writes=written, allocates=fresh, aliases=aliases)


EFFECTS.update(
    {f"{prefix}.{name}": PURE for prefix, names in _SCALAR_OPS.items() for name in names.split()}
)
EFFECTS.update(
    {
        "builtin.module": PURE,
        Func.FUNC: PURE,
        Func.CALL: call_effects,
        Func.RETURN: PURE,
        # How memory passes through regions is told by `ir.control.flows`.
        Scf.IF: PURE,
        Scf.FOR: PURE,
        Scf.WHILE: PURE,
        Scf.CONDITION: PURE,
        Scf.YIELD: PURE,
        Linalg.GENERIC: _generic,
        Linalg.INDEX: PURE,
        Linalg.YIELD: PURE,
        Tensor.DIM: PURE,
        MemRef.DIM: PURE,
        Tensor.EMPTY: COMPUTES,
        Tensor.FROM_ELEMENTS: COMPUTES,
        Tensor.EXTRACT: Effects(reads=[0]),
        Tensor.INSERT: Effects(reads=[1], writes=[1], aliases={0: 1}),
        Tensor.INSERT_SLICE: Effects(reads=[0, 1], writes=[1], aliases={0: 1}),
        Tensor.RESHAPE: Effects(aliases={0: 0}),
        MemRef.ALLOC: COMPUTES,
        MemRef.DEALLOC: Effects(frees=[0]),
        MemRef.LOAD: Effects(reads=[0]),
        MemRef.STORE: Effects(writes=[1]),
        MemRef.COPY: Effects(reads=[0], writes=[1]),
        MemRef.EXTRACT_ALIGNED_POINTER_AS_INDEX: PURE,
        Llvm.PTRTOINT: PURE,
        Llvm.INTTOPTR: PURE,
    }
)
