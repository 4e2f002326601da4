"""Sixteen-lane vectors for Numba, for loops that LLVM does not vectorise by itself.

A `Vector` is an LLVM vector, which becomes one AVX-512 register, two of AVX2 or four of NEON.
Arithmetic and comparisons work lane by lane, and a scalar operand is converted to the vector's
own type, so nothing widens. Comparisons give masks, which are vectors of booleans.
Arrays must be C-contiguous, offsets count elements from the start, and nothing is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES = 16
_ALIGNMENT = 64
_I32 = ir.IntType(32)
_HALF = LANES // 2
_HALF_WORDS = ir.VectorType(_I32, _HALF)
_MASK_BITS = ir.IntType(LANES)

Vector = Any


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


_MASK = VectorType(types.boolean)


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line: a vector that straddles two lines costs double."""
    size = math.prod(shape if isinstance(shape, tuple) else [shape]) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(call, *values)` into a Numba function whose type is `result(*types)`."""

    def declare(emit: Callable[..., Any]) -> Any:
        def typed(*arguments: Any) -> tuple[Any, Any]:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return emit(_Call(context, builder, signature), *values)

            return result(*arguments)(*map(types.unliteral, arguments)), generate

        by_arity = {
            1: lambda _, a: typed(a),
            2: lambda _, a, b: typed(a, b),
            3: lambda _, a, b, c: typed(a, b, c),
        }
        return intrinsic(by_arity[emit.__code__.co_argcount - 1])

    return declare


class _Call:
    """One call being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types = context, builder, signature.args
        self.result = signature.return_type

    def spread(self, place: int, value: Any, vector: VectorType) -> Any:
        """Argument `place` as `vector`, copied to every lane if it is a scalar."""
        if isinstance(self.types[place], VectorType):
            return value
        scalar = self.context.cast(self.builder, value, self.types[place], vector.dtype)
        blank = ir.Constant(self.context.get_value_type(vector), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, _I32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(_I32, LANES)(None))

    def pointer(self, array: Any, offset: Any) -> Any:
        """The address of an element of the first argument."""
        data = self.context.make_array(self.types[0])(self.context, self.builder, array).data
        index = self.context.cast(self.builder, offset, self.types[1], types.intp)
        return self.builder.gep(data, [index], inbounds=True)

    def needs_halves(self, value: Any) -> bool:
        """With AVX2 alone, LLVM permutes 16 words one by one, where two instructions would do."""
        features = self.context.codegen().magic_tuple()[2].split(",")
        is_word = value.type.element in (_I32, ir.FloatType())
        return is_word and "+avx2" in features and "+avx512f" not in features

    def halves(self, value: Any) -> list[Any]:
        starts = (_HALF_WORDS(list(range(start, start + _HALF))) for start in (0, _HALF))
        return [self.builder.shuffle_vector(value, value, each) for each in starts]

    def permute(self, half: Any, places: Any) -> Any:
        """half[places % 8], in AVX2."""
        words = self.builder.bitcast(half, _HALF_WORDS)
        return self.builder.bitcast(
            self.llvm("x86.avx2.permd", words.type, words, places), half.type
        )

    def llvm(self, name: str, result: Any, *values: Any, **flags: Any) -> Any:
        """Call an LLVM intrinsic; {} in `name` stands for the type of the first vector."""
        lane = next(v.type for v in values if isinstance(v.type, ir.VectorType)).element
        shape = ir.FunctionType(result, [value.type for value in values])
        name = "llvm." + name.format(f"v{LANES}{lane.intrinsic_name}")
        function = cgutils.get_or_insert_function(self.builder.module, shape, name)
        return self.builder.call(function, values, **flags)


def _vector_among(*arguments: Any) -> Any:
    return next((each for each in arguments if isinstance(each, VectorType)), None)


def _is_float(vector: VectorType) -> bool:
    return isinstance(vector.dtype, types.Float)


@_operation(lambda array, _: VectorType(array.dtype))
def load(call: _Call, array: Any, offset: Any) -> Any:
    vector = call.context.get_value_type(call.result)
    address = call.builder.bitcast(call.pointer(array, offset), vector.as_pointer())
    return call.builder.load(address, align=1)


@_operation(lambda array, _: array.dtype)
def item(call: _Call, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""
    return call.builder.load(call.pointer(array, offset))


@_operation(lambda *_: types.none)
def prefetch(call: _Call, array: Any, offset: Any) -> None:
    address = call.builder.bitcast(call.pointer(array, offset), cgutils.voidptr_t)
    shape = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(call.builder.module, shape, "llvm.prefetch.p0")
    for_reading, every_cache, data = _I32(0), _I32(3), _I32(1)
    call.builder.call(function, [address, for_reading, every_cache, data])


@_operation(lambda *_: types.none)
def store(call: _Call, array: Any, offset: Any, value: Any) -> None:
    value = call.spread(2, value, VectorType(call.types[0].dtype))
    address = call.builder.bitcast(call.pointer(array, offset), value.type.as_pointer())
    call.builder.store(value, address, align=1)


# For each mask of eight lanes, the marked lanes and then the others.
_MARKED_FIRST = np.argsort(~np.arange(256)[:, None] >> np.arange(_HALF) & 1, kind="stable")


@_operation(lambda *_: types.none)
def store_packed_loosely(call: _Call, array: Any, offset: Any, value_and_mask: Any) -> None:
    """Store the lanes that the mask marks side by side. The rest of 16 places may get anything."""
    builder, (value, mask) = call.builder, cgutils.unpack_tuple(call.builder, value_and_mask)
    address = call.pointer(array, offset)
    if not call.needs_halves(value):
        call.llvm("masked.compressstore.{}", ir.VoidType(), value, address, mask)
        return
    table = ir.ArrayType(_I32, _MARKED_FIRST.size)(_MARKED_FIRST.ravel().tolist())
    table = call.context.insert_unique_const(builder.module, "marked_first", table)
    table = builder.bitcast(table, _HALF_WORDS.as_pointer())
    for values, marks in zip(call.halves(value), call.halves(mask), strict=True):
        marks = builder.zext(builder.bitcast(marks, ir.IntType(_HALF)), cgutils.intp_t)
        packed = call.permute(values, builder.load(builder.gep(table, [marks]), align=4))
        builder.store(packed, builder.bitcast(address, packed.type.as_pointer()), align=1)
        address = builder.gep(address, [builder.ctpop(marks)])


@_operation(lambda array, _: VectorType(array.dtype))
def filled(call: _Call, array: Any, value: Any) -> Any:
    """A vector of `array`'s type with `value` in every lane."""
    return call.spread(1, value, call.result)


@_operation(lambda _: VectorType(types.int32))
def counting(call: _Call, start: Any) -> Any:
    """start, start + 1, and so on."""
    steps = ir.VectorType(_I32, LANES)(list(range(LANES)))
    return call.builder.add(call.spread(0, start, call.result), steps)


@_operation(lambda _, array: VectorType(array.dtype))
def convert(call: _Call, value: Any, array: Any) -> Any:
    """Floats or unsigned integers as the floats that `array` holds."""
    source, target = call.types[0], call.context.get_value_type(call.result)
    if not _is_float(source):
        return call.builder.uitofp(value, target)
    if source == call.result:
        return value
    widens = source.dtype.bitwidth < call.result.dtype.bitwidth
    return (call.builder.fpext if widens else call.builder.fptrunc)(value, target)


@_operation(lambda _, *options: _vector_among(*options))
def where(call: _Call, mask: Any, chosen: Any, other: Any) -> Any:
    options = call.spread(1, chosen, call.result), call.spread(2, other, call.result)
    return call.builder.select(mask, *options)


@_operation(_vector_among)
def fma(call: _Call, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can. Plain operators never fuse."""
    values = [call.spread(place, value, call.result) for place, value in enumerate((a, b, c))]
    return call.llvm("fmuladd.{}", values[0].type, *values)


@_operation(_vector_among)
def sqrt(call: _Call, value: Any) -> Any:
    return call.llvm("sqrt.{}", value.type, value)


@_operation(lambda _: types.intp)
def bits(call: _Call, mask: Any) -> Any:
    """A mask as an integer, lane 0 lowest."""
    return call.builder.zext(call.builder.bitcast(mask, _MASK_BITS), cgutils.intp_t)


@_operation(lambda _: _MASK)
def mask_of(call: _Call, number: Any) -> Any:
    """The inverse of `bits`, for a uint16."""
    return call.builder.bitcast(number, call.context.get_value_type(_MASK))


@_operation(lambda _: types.intp)
def count(call: _Call, mask: Any) -> Any:
    marked = call.builder.zext(call.builder.bitcast(mask, _MASK_BITS), cgutils.intp_t)
    return call.builder.ctpop(marked)


@_operation(_vector_among)
def leading_zeros(call: _Call, words: Any) -> Any:
    return call.llvm("ctlz.{}", words.type, words, cgutils.false_bit)


def _reduction(of_floats: str, of_integers: str) -> Any:
    @_operation(lambda vector: vector.dtype)
    def reduce(call: _Call, value: Any) -> Any:
        lane = value.type.element
        if not _is_float(call.types[0]):
            name = of_integers.format("s" if call.types[0].dtype.signed else "u")
            return call.llvm(f"vector.reduce.{name}.{{}}", lane, value)
        start = [lane(-0.0)] if of_floats == "fadd" else []
        name = f"vector.reduce.{of_floats}.{{}}"
        return call.llvm(name, lane, *start, value, fastmath=("reassoc", "nnan", "nsz"))

    return reduce


total = _reduction("fadd", "add")
largest = _reduction("fmax", "{}max")
smallest = _reduction("fmin", "{}min")


def _compare(call: _Call, symbol: str, a: Any, b: Any) -> tuple[Any, Any, Any]:
    vector = _vector_among(*call.types)
    a, b = call.spread(0, a, vector), call.spread(1, b, vector)
    if _is_float(vector):
        return call.builder.fcmp_ordered(symbol, a, b), a, b
    compare = call.builder.icmp_signed if vector.dtype.signed else call.builder.icmp_unsigned
    return compare(symbol, a, b), a, b


@_operation(_vector_among)
def maximum(call: _Call, a: Any, b: Any) -> Any:
    return call.builder.select(*_compare(call, ">", a, b))


@_operation(_vector_among)
def minimum(call: _Call, a: Any, b: Any) -> Any:
    return call.builder.select(*_compare(call, "<", a, b))


@_operation(lambda values, _: values.dtype)
def first_marked(call: _Call, values: Any, mask: Any) -> Any:
    """The value in the lowest lane that the mask marks. It must mark one."""
    lane = call.builder.cttz(call.builder.bitcast(mask, _MASK_BITS), cgutils.true_bit)
    return call.builder.extract_element(values, lane)


@_operation(lambda table, _: table)
def look_up(call: _Call, table: Any, places: Any) -> Any:
    """table[places % 16]. LLVM folds this into one permutation where the processor has it."""
    builder, words = call.builder, ir.VectorType(_I32, LANES)
    places = builder.and_(builder.zext(places, words), words([LANES - 1] * LANES))
    if call.needs_halves(table):
        found = []
        for half in call.halves(places):
            is_low = builder.icmp_signed("<", half, _HALF_WORDS([_HALF] * _HALF))
            found.append(
                builder.select(is_low, *(call.permute(t, half) for t in call.halves(table)))
            )
        return builder.shuffle_vector(*found, words(list(range(LANES))))
    found = table
    for lane in map(_I32, range(LANES)):
        value = builder.extract_element(table, builder.extract_element(places, lane))
        found = builder.insert_element(found, value, lane)
    return found


# 2^x on [-1/2, 1/2], highest power first: a minimax fit within 1e-7, and Taylor's within 2e-16.
_EXP2_POLYNOMIALS = {
    32: (1.32647291e-3, 9.67151264e-3, 5.55073374e-2, 2.40222421e-1, 6.93146978e-1, 1.0),
    64: tuple(math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1)),
}
# Results stop at 2^-80, so that products with them are never slow subnormal numbers.
_LEAST_POWER = -80.0


@_operation(_vector_among)
def exp2(call: _Call, power: Any) -> Any:
    """2^power, for powers under 127."""
    builder, floats, width = call.builder, power.type, call.result.dtype.bitwidth
    words = ir.VectorType(ir.IntType(width), LANES)
    mantissa = int(np.finfo(f"float{width}").nmant)
    least = floats([_LEAST_POWER] * LANES)
    power = builder.select(builder.fcmp_ordered(">", power, least), power, least)
    # Adding the rounder leaves the nearest whole number in the lowest bits.
    rounder = floats([1.5 * 2**mantissa] * LANES)
    whole = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(whole, rounder))
    value, *lower = (floats([each] * LANES) for each in _EXP2_POLYNOMIALS[width])
    for coefficient in lower:
        value = call.llvm("fmuladd.{}", floats, value, fraction, coefficient)
    exponent = builder.shl(builder.bitcast(whole, words), words([mantissa] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(value, words), exponent), floats)


def _bind(functions: tuple[Any, ...], result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Give Python operators a meaning on vectors. `overload` would compile a function for each."""

    def typer(a: Any, b: Any) -> Any:
        return result(a, b) if _vector_among(a, b) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(_Call(context, builder, signature), *values)

    for function in functions:
        type_callable(function)(lambda _: typer)
        for pair in (
            (VectorType, VectorType),
            (VectorType, types.Number),
            (types.Number, VectorType),
        ):
            lower_builtin(function, *pair)(generate)


def _arithmetic(functions: tuple[Any, ...], of_floats: str, of_integers: str) -> None:
    def emit(call: _Call, a: Any, b: Any) -> Any:
        instruction = getattr(call.builder, of_floats if _is_float(call.result) else of_integers)
        return instruction(call.spread(0, a, call.result), call.spread(1, b, call.result))

    _bind(functions, _vector_among, emit)


def _comparison(function: Any, symbol: str) -> None:
    _bind((function,), lambda *_: _MASK, lambda call, a, b: _compare(call, symbol, a, b)[0])


_arithmetic((operator.add, operator.iadd), "fadd", "add")
_arithmetic((operator.sub, operator.isub), "fsub", "sub")
_arithmetic((operator.mul, operator.imul), "fmul", "mul")
_arithmetic((operator.truediv,), "fdiv", "sdiv")
_arithmetic((operator.and_, operator.iand), "and_", "and_")
_arithmetic((operator.or_, operator.ior), "or_", "or_")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")
_comparison(operator.eq, "==")
