"""Arrays whose arithmetic writes machine code, so that a NumPy function can become one kernel.

Each element of a `Lanes` is an LLVM vector, with a lane for each of `WIDTH` groups. A function
that is run on them once leaves straight code that keeps its intermediate results in registers.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

# Vectors wider than the processor's would spill out of its registers. No result depends on this.
WIDTH = 8 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 4
INDEX = ir.IntType(32)
FLOATS, BITS = (ir.VectorType(kind, WIDTH) for kind in (ir.DoubleType(), ir.IntType(64)))
FUSE = ["contract"]

# 2 atanh(z) / z as a polynomial in z^2, interpolated at Chebyshev nodes of |z| <= 0.172.
_SERIES = (
    2.0000000000000004,
    0.6666666666655222,
    0.400000000620566,
    0.28571415969715536,
    0.22223438289974737,
    0.18121810095796087,
    0.16839196030892756,
)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000
_TWO_TO_52_BITS = 0x4330000000000000


class Code:
    """The operations on single vectors, under the names of NumPy's ufuncs.

    Whole counts stay integers while they are only added, so that `xlogx` can look them up in
    `known`, a pointer to n ln n.
    """

    def __init__(self, builder: ir.IRBuilder, known: Any = None) -> None:
        self.builder, self.known = builder, known

    def floats(self, x: Any) -> Any:
        if not isinstance(x, ir.Value):
            return FLOATS([float(x)] * WIDTH)
        return x if x.type == FLOATS else self.builder.uitofp(x, FLOATS)

    def _call(self, name: str, *arguments: Any) -> Any:
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(arguments))
        function = get_or_insert_function(self.builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return self.builder.call(function, [self.floats(x) for x in arguments])

    def add(self, x: Any, y: Any) -> Any:
        if all(isinstance(v, ir.Value) and v.type != FLOATS for v in (x, y)):
            return self.builder.add(x, y)
        return self.builder.fadd(self.floats(x), self.floats(y), flags=FUSE)

    def subtract(self, x: Any, y: Any) -> Any:
        return self.builder.fsub(self.floats(x), self.floats(y), flags=FUSE)

    def multiply(self, x: Any, y: Any) -> Any:
        return self.builder.fmul(self.floats(x), self.floats(y), flags=FUSE)

    def divide(self, x: Any, y: Any) -> Any:
        return self.builder.fdiv(self.floats(x), self.floats(y))

    def square(self, x: Any) -> Any:
        return self.multiply(x, x)

    def sqrt(self, x: Any) -> Any:
        return self._call("sqrt", x)

    def absolute(self, x: Any) -> Any:
        return self._call("fabs", x)

    def _first_if(self, relation: str, x: Any, y: Any) -> Any:
        x, y = self.floats(x), self.floats(y)
        return self.builder.select(self.builder.fcmp_ordered(relation, x, y), x, y)

    def minimum(self, x: Any, y: Any) -> Any:
        return self._first_if("<", x, y)

    def maximum(self, x: Any, y: Any) -> Any:
        return self._first_if(">", x, y)

    def greater(self, x: Any, y: Any) -> Any:
        holds = self.builder.fcmp_ordered(">", self.floats(x), self.floats(y))
        return self.builder.select(holds, self.floats(1), self.floats(0))

    def xlogx(self, vectors: list[Any]) -> Any:
        """The sum of x ln x, with 0 ln 0 = 0."""
        if vectors[0].type != FLOATS:
            return self._looked_up(vectors)
        terms = [self.multiply(x, self._log2(x)) for x in vectors]
        return self.multiply(reduce(self.add, terms), math.log(2))

    def _log2(self, x: Any) -> Any:
        """Good to 1e-15, and finite at 0.

        libm's logarithm does not vectorise, and NumPy's only with AVX-512. With x = 2^e f and f
        near 1, ln f = 2 atanh(z) for z = (f - 1) / (f + 1).
        """
        do, add, times = self.builder, self.add, self.multiply

        def whole(value: int) -> Any:
            return BITS([value] * WIDTH)

        bits = do.add(do.bitcast(x, BITS), whole(_ONE_BITS - _SQRT_HALF_BITS))
        e = do.bitcast(do.or_(do.lshr(bits, whole(52)), whole(_TWO_TO_52_BITS)), FLOATS)
        f = do.bitcast(do.add(do.and_(bits, whole(2**52 - 1)), whole(_SQRT_HALF_BITS)), FLOATS)
        z = self.divide(add(f, -1), add(f, 1))
        u, coefficients = times(z, z), [c / math.log(2) for c in reversed(_SERIES)]
        series = reduce(lambda tail, head: add(head, times(u, tail)), coefficients)
        return add(add(e, -(2.0**52 + 1023)), times(z, series))

    def _looked_up(self, vectors: list[Any]) -> Any:
        do, sums = self.builder, FLOATS(None)
        for lane in map(INDEX, range(WIDTH)):
            counts = [do.zext(do.extract_element(x, lane), BITS.element) for x in vectors]
            terms = [do.load(do.gep(self.known, [count])) for count in counts]
            sums = do.insert_element(sums, reduce(do.fadd, terms), lane)
        return sums


def vector_at(context: Any, builder: ir.IRBuilder, kind: Any, array: Any, at: Any) -> Any:
    """The address of `WIDTH` elements of a Numba array, from array.flat[at] on."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), WIDTH)
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def transposed(builder: ir.IRBuilder, rows: list[Any]) -> list[Any]:
    """Interleaving the two halves of a square's rows, log2(WIDTH) times, gives its columns."""
    half, indices = WIDTH // 2, ir.VectorType(INDEX, WIDTH)
    picks = [indices([at + k // 2 + k % 2 * WIDTH for k in range(WIDTH)]) for at in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(a, b, pick) for a, b in pairs for pick in picks]
    return rows


def fetch(builder: ir.IRBuilder, pointer: Any) -> None:
    """Ask for memory ahead of use. A place past an array's end is harmless."""
    address = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, INDEX, INDEX, INDEX])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [address, INDEX(0), INDEX(2), INDEX(1)])


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_context: Any, array: Any, at: Any) -> Any:
    """`fetch` array[at], in a kernel."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        fetch(builder, vector_at(context, builder, array, *arguments))

    return types.void(array, types.intp), generate


class Lanes(np.ndarray[Any, np.dtype[np.object_]]):
    """Indexing and reshaping are NumPy's own. Keep a last axis of 1, where the groups would be."""

    code: Code

    @classmethod
    def of(cls, vectors: Any, code: Code) -> "Lanes":
        lanes = np.asarray(vectors, object).view(cls)
        lanes.code = code
        return lanes

    def __array_finalize__(self, parent: Any) -> None:
        self.code = getattr(parent, "code", None)  # type: ignore[assignment]

    def xlogx(self) -> "Lanes":
        return Lanes.of([self.code.xlogx(self.ravel().tolist())], self.code)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        operation = np.frompyfunc(getattr(self.code, ufunc.__name__), ufunc.nin, 1, identity=None)
        plain = [np.asarray(x, object) for x in inputs]
        return Lanes.of(getattr(operation, method)(*plain, **options), self.code)

    def __array_function__(self, function: Any, kinds: Any, inputs: Any, options: Any) -> Any:
        """Functions that only rearrange, such as `np.stack`."""
        return Lanes.of(super().__array_function__(function, kinds, inputs, options), self.code)
