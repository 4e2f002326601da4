"""Machine operations on int64 words, which Numba does not offer."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gsvm_gpu.backends.cpu.compiling import inlined

signed: Any = np.int64
unsigned: Any = np.uint64
"""Numba tests a signed index for being negative, which keeps loops from vectorising."""


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The index of the lowest set bit, or 64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), emit


@intrinsic
def shift_down(typing: Any, word: Any, by: Any) -> Any:
    """A right shift that fills with zeros."""
    signature = types.int64(types.int64, types.int64)
    return signature, lambda _, builder, __, values: builder.lshr(*values)


@intrinsic
def atomic_add(typing: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to an element, by flat index, of a contiguous array that threads share."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "monotonic")

    return types.void(array, types.int64, array.dtype), emit


@inlined
def bit_at(words: Any, position: int) -> int:
    return words[unsigned(position >> 6)] >> (position & 63) & 1


@inlined
def western(words: Any, index: int) -> int:
    """For each cell of a word, the bit of the cell to its left."""
    return words[unsigned(index)] << 1 | shift_down(words[unsigned(index - 1)], 63)


@inlined
def eastern(words: Any, index: int) -> int:
    return shift_down(words[unsigned(index)], 1) | words[unsigned(index + 1)] << 63
