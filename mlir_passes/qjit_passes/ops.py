"""The name of every op that code refers to, by dialect. `dialects` says what each one does.

These are plain strings, as in `op.name`: xDSL's classes are slow to import and to test for.
"""


class Func:
    FUNC = "func.func"
    CALL = "func.call"
    RETURN = "func.return"


class Scf:
    IF = "scf.if"
    FOR = "scf.for"
    WHILE = "scf.while"
    CONDITION = "scf.condition"
    YIELD = "scf.yield"


class Arith:
    ADDF = "arith.addf"
    ADDI = "arith.addi"
    ANDI = "arith.andi"
    BITCAST = "arith.bitcast"
    CMPF = "arith.cmpf"
    CMPI = "arith.cmpi"
    CONSTANT = "arith.constant"
    DIVF = "arith.divf"
    DIVSI = "arith.divsi"
    DIVUI = "arith.divui"
    EXTF = "arith.extf"
    EXTSI = "arith.extsi"
    EXTUI = "arith.extui"
    FPTOSI = "arith.fptosi"
    FPTOUI = "arith.fptoui"
    INDEX_CAST = "arith.index_cast"
    MAXIMUMF = "arith.maximumf"
    MAXSI = "arith.maxsi"
    MAXUI = "arith.maxui"
    MINIMUMF = "arith.minimumf"
    MINSI = "arith.minsi"
    MINUI = "arith.minui"
    MULF = "arith.mulf"
    MULI = "arith.muli"
    NEGF = "arith.negf"
    ORI = "arith.ori"
    REMSI = "arith.remsi"
    REMUI = "arith.remui"
    SELECT = "arith.select"
    SHLI = "arith.shli"
    SHRSI = "arith.shrsi"
    SHRUI = "arith.shrui"
    SITOFP = "arith.sitofp"
    SUBF = "arith.subf"
    SUBI = "arith.subi"
    TRUNCF = "arith.truncf"
    TRUNCI = "arith.trunci"
    UITOFP = "arith.uitofp"
    XORI = "arith.xori"


class Math:
    ABSF = "math.absf"
    ABSI = "math.absi"
    ACOS = "math.acos"
    ACOSH = "math.acosh"
    ASIN = "math.asin"
    ASINH = "math.asinh"
    ATAN = "math.atan"
    ATAN2 = "math.atan2"
    ATANH = "math.atanh"
    CBRT = "math.cbrt"
    CEIL = "math.ceil"
    COPYSIGN = "math.copysign"
    COSH = "math.cosh"
    CTLZ = "math.ctlz"
    CTPOP = "math.ctpop"
    ERF = "math.erf"
    EXP2 = "math.exp2"
    EXPM1 = "math.expm1"
    FLOOR = "math.floor"
    FMA = "math.fma"
    LOG1P = "math.log1p"
    LOG2 = "math.log2"
    POWF = "math.powf"
    ROUND = "math.round"
    ROUNDEVEN = "math.roundeven"
    RSQRT = "math.rsqrt"
    SINH = "math.sinh"
    TRUNC = "math.trunc"


class Complex:
    ABS = "complex.abs"
    ADD = "complex.add"
    CONJ = "complex.conj"
    CONSTANT = "complex.constant"
    COS = "complex.cos"
    CREATE = "complex.create"
    DIV = "complex.div"
    EXP = "complex.exp"
    IM = "complex.im"
    LOG = "complex.log"
    MUL = "complex.mul"
    NEG = "complex.neg"
    POW = "complex.pow"
    RE = "complex.re"
    SIN = "complex.sin"
    SQRT = "complex.sqrt"
    SUB = "complex.sub"
    TAN = "complex.tan"
    TANH = "complex.tanh"


class Tensor:
    DIM = "tensor.dim"
    EMPTY = "tensor.empty"
    FROM_ELEMENTS = "tensor.from_elements"
    EXTRACT = "tensor.extract"
    INSERT = "tensor.insert"
    INSERT_SLICE = "tensor.insert_slice"
    RESHAPE = "tensor.reshape"


class MemRef:
    DIM = "memref.dim"
    ALLOC = "memref.alloc"
    DEALLOC = "memref.dealloc"
    LOAD = "memref.load"
    STORE = "memref.store"
    COPY = "memref.copy"
    EXTRACT_ALIGNED_POINTER_AS_INDEX = "memref.extract_aligned_pointer_as_index"


class Linalg:
    GENERIC = "linalg.generic"
    INDEX = "linalg.index"
    YIELD = "linalg.yield"


class Llvm:
    PTRTOINT = "llvm.ptrtoint"
    INTTOPTR = "llvm.inttoptr"


class Quantum:
    ALLOC = "quantum.alloc"
    RELEASE = "quantum.release"
    GATE = "quantum.gate"
    GATES = "quantum.gates"
    MATRIX = "quantum.matrix"
    CHANNEL = "quantum.channel"
    EVOLVE = "quantum.evolve"
    CONTROL = "quantum.control"
    END_CONTROL = "quantum.end_control"
    ADJOINT = "quantum.adjoint"
    END_ADJOINT = "quantum.end_adjoint"
    PAULIS = "quantum.paulis"
    PROBS = "quantum.probs"
    DENSITY_MATRIX = "quantum.density_matrix"
    STATE = "quantum.state"
    SAMPLE = "quantum.sample"
    SAMPLED = "quantum.sampled"
    TRACE = "quantum.trace"
    WIDTH = "quantum.width"
    MEASURE = "quantum.measure"
    PAULI_MEASURE = "quantum.pauli_measure"
    PREPARE = "quantum.prepare"
    END = "quantum.end"
    RECORD = "quantum.record"
    SPLIT = "quantum.split"
    WEIGHT = "quantum.weight"
    NEXT = "quantum.next"
    UNIFORM = "quantum.uniform"
    PARK = "quantum.park"
    REVERSE = "quantum.reverse"
    SEED = "quantum.seed"
    GRADIENT = "quantum.gradient"


class Gradient:
    JVP = "gradient.jvp"
    VJP = "gradient.vjp"
    JACOBIAN = "gradient.jacobian"
    STOP = "gradient.stop"


class Memory:
    CONSTANT = "memory.constant"
    ZEROS = "memory.zeros"
    RESHAPE = "memory.reshape"
    WRITE_SLICE = "memory.write_slice"
    ADDRESS = "memory.address"
    AT = "memory.at"
    OFFSET = "memory.offset"
    MASK = "memory.mask"
    SAME = "memory.same"


class Mpi:
    ALLREDUCE = "mpi.allreduce"
    REDUCE = "mpi.reduce"
    BCAST = "mpi.bcast"
    ALLGATHER = "mpi.allgather"
    REDUCE_SCATTER = "mpi.reduce_scatter"
    GATHER = "mpi.gather"
    SCATTER = "mpi.scatter"
    SENDRECV = "mpi.sendrecv"
    SHARED_ARGUMENT = "mpi.shared_argument"
    SHARED_RESULT = "mpi.shared_result"
    BARRIER = "mpi.barrier"
    RANK = "mpi.rank"
    RESEED = "mpi.reseed"


class Parallel:
    MAP = "parallel.map"


class Runtime:
    CALL = "runtime.call"
    CALLBACK = "runtime.callback"
    MATH = "runtime.math"
    ESTIMATE_RSQRT = "runtime.estimate_rsqrt"
    ASSERT = "runtime.assert"
    LAPACK = "runtime.lapack"


class Tape:
    NEW = "tape.new"
    FREE = "tape.free"
    PUSH = "tape.push"
    POP = "tape.pop"
    POSITION = "tape.position"
    REWIND = "tape.rewind"
    COPY = "tape.copy"
    KEEP = "tape.keep"
    SHARE = "tape.share"
