"""What the back ends do besides computing: transfers, memory, the choice of GPU, and errors."""

import numpy as np
import pytest

from gsvm_gpu import cli
from gsvm_gpu.backends import Backend, counting_transfers, to_host
from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads
from gsvm_gpu.errors import DeviceError, InputError

GRID = np.arange(35.0).reshape(5, 7)


@pytest.mark.parametrize(
    "values", [GRID, GRID.T, GRID[::2, 1::3], GRID.astype(">i2"), GRID[:0], [[1, 2]], 3.5]
)
def test_any_host_array_arrives_whole_and_contiguous(cuda, cpu, values):
    for dtype in (None, np.float32):
        there, here = cuda.asarray(values, dtype), cpu.asarray(values, dtype)
        assert there.flags.c_contiguous and there.dtype == here.dtype.newbyteorder("=")
        assert np.array_equal(cpu.asarray(there), here)
        assert cuda.asarray(there) is there


def test_transfers_are_counted_as_the_emulator_counts_them(emulator, cpu):
    cuda = Backend("cuda")

    def there_and_back(rows):
        there = cuda.asarray(cuda.asarray(GRID[:rows]), np.float32)
        return to_host(there), cpu.asarray(there), cuda.download_mask(there > 3), to_host(GRID)

    with counting_transfers() as whole, limit_threads(3):
        map_threads(there_and_back, [1, 2, 3, 4] * 20)
        with counting_transfers() as part:
            there_and_back(5)
    assert (whole.to_device, whole.to_host) == (emulator.to_device, emulator.to_host)
    there_and_back(5)
    assert (part.to_device, part.to_host) == (35 * 8, 2 * 35 * 4 + 5)
    assert whole.to_device == emulator.to_device - part.to_device


def test_free_memory_follows_the_allocator(emulator):
    cuda, total = Backend("cuda"), emulator.gpu.memory_bytes
    held = cuda.xp.zeros(2**20, np.uint8)
    emulator.pooled_bytes = 2**30
    assert cuda.free_bytes() == total - held.nbytes and emulator.pooled_bytes
    emulator.pool_limit = 3 * held.nbytes
    assert cuda.free_bytes() == 2 * held.nbytes
    cuda.xp.cuda.set_allocator(lambda size: None)  # As importing cuML does.
    assert cuda.free_bytes() == cuda.xp.cuda.Device().mem_info[0] == total - held.nbytes


def test_windows_shrink_with_free_memory(emulator):
    cuda, found = Backend("cuda"), []
    for emulator.pool_limit in (0, 2**30, 2**30 - 1, 1):
        found.append(cuda.window_cells(1000))
    assert found == [64_000, 8000, 4000, 1000]


def test_pool_threads_work_on_the_callers_gpu(small_cuda):
    cp = small_cuda.xp

    def nested(values):
        return map_threads(lambda step: (values + step).device.id, range(3))

    for device in (1, 0, 1):
        with cp.cuda.Device(device), limit_threads(3):
            assert map_threads(nested, [cp.arange(3)] * 5) == [[device] * 3] * 5


def test_a_lack_of_gpu_memory_is_explained(small_cuda):
    expected = "GPU ran out of memory.*clip the region.*1,073,741,824 bytes"
    with pytest.raises(DeviceError, match=expected), small_cuda.errors_explained():
        small_cuda.xp.zeros(2**30, np.uint8)


def real_error(kind, *arguments):
    cuda = pytest.importorskip("cupy").cuda
    return (cuda.runtime.CUDARuntimeError if kind == "runtime" else kind)(*arguments)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (("runtime", 2), "ran out of memory"),
        (("runtime", 35), "driver is missing, or too old"),
        (("runtime", 100), "finds no GPU"),
        (("runtime", 209), "older than the T4.*'cuda12'"),
        (("runtime", 700), "gsvm doctor.*cudaErrorIllegalAddress"),
        (("runtime", 702), "drives a display"),
        ((MemoryError, "std::bad_alloc: out_of_memory: CUDA error at: x.hpp"), "ran out of memory"),
        ((RuntimeError, "radix_sort: failed on 2nd step: cudaErrorLaunchFailure"), "gsvm doctor"),
    ],
)
def test_cuda_errors_get_a_remedy_and_no_traceback(cpu, monkeypatch, capsys, error, remedy):
    def fail(*_, **__):
        raise real_error(*error)

    with pytest.raises(DeviceError, match=remedy) as raised, cpu.errors_explained():
        fail()
    monkeypatch.setattr(cli, "build_app", fail)
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert capsys.readouterr().err.removeprefix("Error: ").strip() in str(raised.value)


def test_a_gpu_too_old_for_the_compiler_is_told_the_extra(cpu):
    cuda = pytest.importorskip("cupy").cuda
    # No version of NVRTC that CuPy supports compiles for this one.
    program = cuda.compiler._NVRTCProgram("", method="cubin")
    with pytest.raises(DeviceError, match="'cuda12'") as raised, cpu.errors_explained():
        program.compile(("-arch=sm_30",))
    assert "driver" not in str(raised.value)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("no device"), InputError("bad")])
def test_other_errors_pass_unchanged(cpu, error):
    with pytest.raises(type(error)) as raised, cpu.errors_explained():
        raise error
    assert raised.value is error
