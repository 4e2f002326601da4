"""Deflate (RFC 1950 and 1951) for blocks of a map, with the format's fixed codes.

A map's cells repeat the one to their left, the one above, or one of a few values. Trying just those
is several times as fast as a general search, and gives the same bytes on every machine.
"""

import zlib
from functools import cache

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gsvm_gpu.backends.cpu.compiling import compiled

_WINDOW, _SHORTEST, _LONGEST = 32768, 3, 258
_HASH_BITS, _SPARE_BYTES = 12, _LONGEST + 16
_COUNT_SHIFT = 24
"""A table's entry holds a code in its low bits, and from this bit up how many bits that has."""


def deflated(block: np.ndarray) -> bytes:
    """A zlib stream of a two-dimensional array's bytes."""
    size = block.nbytes
    source, out = np.zeros(size + _SPARE_BYTES, "u1"), np.empty(size * 9 // 8 + _SPARE_BYTES, "u1")
    source[:size].view(block.dtype).reshape(block.shape)[:] = block
    sizes = size, block.itemsize, size // len(block)
    used = _encode(_words(source), _words(out), *sizes, *_code_tables())
    return b"".join([b"\x78\x01", out[:used].data, zlib.adler32(source[:size]).to_bytes(4)])


def _words(data: np.ndarray) -> np.ndarray:
    """The eight bytes that start at each byte."""
    return np.ndarray(len(data) - 7, "<i8", data, strides=1)


@cache
def _code_tables() -> tuple[np.ndarray, ...]:
    """The entries for each literal byte, each length and each distance (RFC 1951, 3.2.5-6)."""

    def entry(code: int, bits: int) -> int:
        return int(f"{code:0{bits}b}"[::-1], 2) | bits << _COUNT_SHIFT

    def with_extras(own: int, extra_bits: int) -> np.ndarray:
        """The entries of all the numbers that share a code."""
        extras = np.arange(1 << extra_bits) << (own >> _COUNT_SHIFT)
        return own + (extra_bits << _COUNT_SHIFT) + extras

    ranges = (0x30, 144, 8), (0x190, 112, 9), (0, 24, 7), (0xC0, 8, 8)
    symbols = [entry(first + n, bits) for first, count, bits in ranges for n in range(count)]
    lengths = np.concatenate([with_extras(symbols[257 + n], max(0, n // 4 - 1)) for n in range(28)])
    lengths[-1] = symbols[285]
    distances = np.concatenate([with_extras(entry(n, 5), max(0, n // 2 - 1)) for n in range(30)])
    return np.array(symbols), np.pad(lengths, (_SHORTEST, 0)), np.pad(distances, (1, 0))


@compiled
def _encode(
    words: np.ndarray,
    out: np.ndarray,
    size: int,
    cell_bytes: int,
    row_bytes: int,
    literals: np.ndarray,
    lengths: np.ndarray,
    distances: np.ndarray,
) -> int:
    """One final block. Returns its bytes."""
    last_seen, step = np.zeros(1 << _HASH_BITS, np.int32), min(cell_bytes, 4)
    code_mask = (1 << _COUNT_SHIFT) - 1
    at, used, waiting, bits = 0, 0, 0b011, 3
    while at < size:
        word, longest, distance = words[np.uint64(at)], 0, 0
        slot = np.uint64((word & 0xFFFFFFFF) * 0x1E35A7BD >> 20 & (1 << _HASH_BITS) - 1)
        seen, last_seen[slot] = at - last_seen[slot], at
        for back in cell_bytes, row_bytes, seen:
            if not 0 < back <= min(at, _WINDOW):
                continue
            length, differing = 0, word ^ words[np.uint64(at - back)]
            if differing & 0xFFFFFF:
                continue
            while not differing and length < _LONGEST:
                length += 8
                differing = words[np.uint64(at + length)] ^ words[np.uint64(at + length - back)]
            length += trailing_zeros(differing) >> 3
            length = min(length, _LONGEST, size - at) & -step
            if length > longest:
                longest, distance = length, back
            if longest >= _LONGEST & -step:
                break
        if longest >= _SHORTEST:
            for entry in lengths[np.uint64(longest)], distances[np.uint64(distance)]:
                waiting |= (entry & code_mask) << bits
                bits += entry >> _COUNT_SHIFT
            at += longest
        else:
            for _ in range(step):
                entry = literals[np.uint64(word & 255)]
                waiting |= (entry & code_mask) << bits
                bits += entry >> _COUNT_SHIFT
                word >>= 8
            at += step
        out[np.uint64(used)] = waiting
        used, waiting, bits = used + (bits >> 3), waiting >> (bits & -8), bits & 7
    out[used] = waiting
    return used + (bits + 7 + 7) // 8  # Seven zeros end the block.
