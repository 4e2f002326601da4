"""Our deflate streams, against zlib."""

import zlib

import numpy as np
import pytest

from gsvm_gpu.backends.deflate import deflated


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_zlib_gives_back_any_block(dtype):
    random = np.random.default_rng(0)
    for _ in range(150):
        shape, kinds = random.integers(1, 90, 2), int(random.choice([1, 2, 5, 300, 9000]))
        palette = np.frombuffer(random.bytes(kinds * np.dtype(dtype).itemsize), dtype)
        runs = random.geometric(random.choice([1, 0.3, 0.01]), 100_000 // 99)
        block = np.resize(random.choice(palette, len(runs)).repeat(runs), shape)
        assert zlib.decompress(deflated(block)) == block.tobytes()


def test_every_length_and_the_ends_of_every_range_of_distances():
    random = np.random.default_rng(0)
    edges = [(base << n) + one for n in range(14) for base in (2, 3, 4) for one in (0, 1)]
    for width, length in [*((w, w) for w in edges), *((600, n) for n in range(1, 600))]:
        block = random.integers(0, 256, (2, width), np.uint8)
        block[1, :length] = block[0, :length]
        assert zlib.decompress(deflated(block)) == block.tobytes()


def test_bytes_with_the_longest_codes_fit_and_a_map_of_classes_shrinks():
    worst = np.random.default_rng(0).integers(144, 256, (512, 512), np.uint8)
    assert zlib.decompress(deflated(worst)) == worst.tobytes()
    rings = (np.hypot(*np.indices((512, 512))) // 40).astype(np.uint8)
    assert len(deflated(rings)) < rings.size / 15
