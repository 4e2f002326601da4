"""The tags at the head of a TIFF file, as TIFF 6.0 and BigTIFF lay them out."""

import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

TILE_OFFSETS, TILE_SIZES = 324, 325
_TYPES = {1: "u1", 2: "S1", 3: "<u2", 4: "<u4", 12: "<f8", 16: "<u8"}
LONG, LONG8 = 4, 16

# GDAL knows a Cloud Optimized GeoTIFF by this text, which follows the file's first bytes.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_PREAMBLE = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s\0" % (len(_LAYOUT), _LAYOUT)


class Tag(NamedTuple):
    kind: int
    values: np.ndarray

    @classmethod
    def of(cls, values: ArrayLike, kind: int = LONG) -> Self:
        return cls(kind, np.array(values, _TYPES[kind], ndmin=1))


type Directory = dict[int, Tag]
"""The tags of one image, by number."""


def first_directory(file: bytes) -> Directory:
    """From a little-endian BigTIFF that GDAL has written."""
    (start,) = struct.unpack_from("<Q", file, 8)
    (tags,), found = struct.unpack_from("<Q", file, start), {}
    for entry in range(start + 8, start + 8 + 20 * tags, 20):
        number, kind, count, offset = struct.unpack_from("<HHQQ", file, entry)
        dtype = np.dtype(_TYPES[kind])
        place = offset if count * dtype.itemsize > 8 else entry + 12
        found[number] = Tag(kind, np.frombuffer(file, dtype, count, place))
    return found


def file_head(directories: Sequence[Directory], *, is_big: bool) -> bytes:
    """All before the pixels: the directories, and then the values too long to lie in them."""
    word, size, count = ("Q", 8, "<Q") if is_big else ("I", 4, "<H")
    magic = b"II+\0\x08\0\0\0" if is_big else b"II*\0"
    head = bytearray(magic + struct.pack(f"<{word}", 2 * size + len(_PREAMBLE)) + _PREAMBLE)
    long_values = []
    for place, directory in enumerate(directories, 1):
        head += struct.pack(count, len(directory))
        for number, (kind, values) in sorted(directory.items()):
            head += struct.pack(f"<HH{word}{size}s", number, kind, len(values), values.tobytes())
            if values.nbytes > size:
                long_values.append((number in (TILE_OFFSETS, TILE_SIZES), len(head) - size, values))
        head += struct.pack(f"<{word}", len(head) + size if place < len(directories) else 0)
    for _, pointer, values in sorted(long_values):  # A reader needs the tiles' places last.
        struct.pack_into(f"<{word}", head, pointer, len(head))
        head += values.tobytes() + bytes(values.nbytes % 2)
    return bytes(head)
