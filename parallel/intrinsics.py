"""The few machine operations that the kernels need and numba does not offer.

A `Vector` is 64 bytes of floats. LLVM maps it to whatever registers the processor has. Spelling it
out fixes the order of every sum, which `fastmath` would leave to the compiler.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

VECTOR_BYTES = 64
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without the interpreter lock."""
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """Compile as part of each kernel that calls it."""
    return cast(Function, njit(forceinline=True, error_model="numpy")(function))


def operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A definition maps argument types to a signature and a function that emits the code."""
    return cast(Callable[..., Any], intrinsic(definition))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element, self.lanes = element, 8 * VECTOR_BYTES // element.bitwidth
        super().__init__(f"Vector({element})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(Vector)(_VectorModel)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of `array[index]`, for the first two arguments, as that of a vector."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(Vector(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())


@operation
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=1)

    return Vector(array.dtype)(array, types.intp), emit


@operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=1)

    return types.void(array, types.intp, vector), emit


@operation
def zeros_for(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(array.dtype)(array), emit


@operation
def ordered(_: Any, a: Any, b: Any) -> Any:
    """The smaller and the larger value in each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, y = arguments
        pair = [builder.select(builder.fcmp_ordered(sign, x, y), x, y) for sign in "<>"]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(a, 2)(a, b), emit


@operation
def add_squared_difference(_: Any, total: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        difference = builder.fsub(arguments[1], arguments[2])
        square = builder.fmul(difference, difference, flags=["contract"])
        return builder.fadd(arguments[0], square, flags=["contract"])

    return total(total, a, b), emit


@operation
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (total,), width = arguments, vector.lanes
        while width := width // 2:
            lanes = ir.VectorType(ir.IntType(32), width)
            halves = [lanes(list(range(start, start + width))) for start in (0, width)]
            total = builder.fadd(*(builder.shuffle_vector(total, total, half) for half in halves))
        return builder.extract_element(total, ir.IntType(32)(0))

    return vector.element(vector), emit


@operation
def pointer_to(_: Any, address: Any, example: Any) -> Any:
    """An address as a pointer to elements like those of the array `example`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(example.dtype)(types.intp, example), emit


@operation
def prefetch(_: Any, address: Any) -> Any:
    """Start to fetch a cache line. This never faults, whatever the address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [line, word(0), word(2), word(1)])

    return types.void(types.intp), emit


@operation
def widen(_: Any, stored: Any) -> Any:
    """A stored element as a float. uint16 holds the bits of a float16, and int16 of a bfloat16."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(stored, types.Float):
            return arguments[0]
        word, single = ir.IntType(32), ir.FloatType()
        bits = builder.shl(builder.zext(arguments[0], word), word(16))
        if stored == types.int16:
            return builder.bitcast(bits, single)
        # Keep the sign, move the other bits into place, and mend the exponent's bias.
        moved = builder.and_(builder.ashr(bits, word(3)), word(0x8FFFE000))
        finite = builder.fmul(builder.bitcast(moved, single), single(2.0**112))
        special = builder.icmp_unsigned(
            "==", builder.and_(bits, word(0x7C << 24)), word(0x7C << 24)
        )
        return builder.select(special, single(float("nan")), finite)

    return (stored if isinstance(stored, types.Float) else types.float32)(stored), emit


@operation
def larger_magnitude(_: Any, size: Any, value: Any) -> Any:
    """max(size, |value|) on the bits, so that NaN is the largest of all and cannot be lost."""
    integer = types.Integer.from_bitwidth(value.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(integer)
        bits = builder.and_(builder.bitcast(arguments[1], word), word(integer.maxval))
        return builder.select(builder.icmp_signed(">", bits, arguments[0]), bits, arguments[0])

    return integer(integer, value), emit
