"""The emulator refuses what CuPy or a GPU would, and counts what crosses."""

import pickle
import threading

import numpy as np
import pytest
from scipy import ndimage

from gsvm_gpu.backends.cuda import runtime
from tests.emulator.machine import EmulatorError

HOST = np.arange(6.0)
SOURCE = """
extern __shared__ unsigned char dynamic_shared[];
extern "C" __global__ void __launch_bounds__(64) reverse(int* values, int wait) {
    __shared__ int held[1024];
    held[threadIdx.x] = values[threadIdx.x];
    if (wait == 1 || (wait == 2 && threadIdx.x)) __syncthreads();
    values[threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
}
extern "C" __global__ void write_at(int* values, int at, int shared_at) {
    values[at] = 7;
    dynamic_shared[shared_at] = 7;
}
"""


@pytest.fixture
def cp(emulator):
    return runtime.cupy()


def kernel(name):
    return runtime.cupy().RawModule(code=SOURCE).get_function(name)


@pytest.mark.parametrize(
    "mistake",
    [
        "np.asarray(a)",
        "a + HOST",
        "HOST * a",
        "a + np.array(1.0)",
        "a == [1] * 6",
        "HOST[a > 1]",
        "cp.sum(HOST)",
        "cp.sum([1, 2])",
        "cp.isin(a, [1, 2])",
        "cp.where(a > 1, HOST, 0)",
        "cp.concatenate([a, [1.0]])",
        "cp.array([a[0], 1.0])",
        "a.__setitem__(slice(None), HOST)",
        "cp.add(a, 1, where=a > 1)",
        "cp.maximum.reduce(a)",
        "cp.maximum.reduceat(a, a.astype(int))",
        "cp.add.at(a.astype(np.uint8), [0], 1)",
        "a.max(initial=0)",
        "np.max(a, initial=0)",
        "a.sort(kind='quicksort')",
        "cp.argsort(a, stable=True)",
        "cp.take(a, [0], mode='clip')",
        "cp.packbits(a > 1, axis=0)",
        "cp.errstate",
        "cp.zeros(a.astype(int)[2])",
        "range(a.astype(int)[2])",
        "a.flat[[0, 1]]",
        "a.astype(str)",
        "a.ctypes",
        "a.item(0)",
        "runtime.scipy('fft').rfft(a, workers=2)",
        "runtime.scipy('ndimage').correlate1d(a, HOST)",
    ],
)
def test_refuses_what_cupy_refuses(cp, mistake):
    names = globals() | {"cp": cp, "a": cp.asarray(HOST)}
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError, NotImplementedError)):
        eval(mistake, names)


def test_what_cupy_would_get_wrong_in_silence_is_loud(cp):
    a = cp.asarray(HOST)
    with pytest.raises(EmulatorError, match="wrap"):
        a[cp.asarray([6])]
    with pytest.raises(EmulatorError, match="any may win"):
        a[cp.asarray([1, 1])] = cp.arange(2)
    with pytest.raises(EmulatorError, match="as uint32"):
        a.astype(np.uint32).searchsorted(cp.full(1, -1, np.int32))


@pytest.mark.parametrize(
    ("work", "to_device", "to_host"),
    [
        ("(np.float32(2) * a + a[1]).sum() > np.mean(a[a > 1])", 0, 0),
        ("cp.asarray(HOST, np.float32)", 24, 0),
        ("a[np.array([0, 2], np.int32)]", 8, 0),
        ("a.__setitem__(a > 3, HOST[:2])", 16, 0),
        ("a.tolist()", 0, 48),
        ("float(a[0]), bool(a.any()), f'{a.max():.1f}'", 0, 17),
        ("pickle.loads(pickle.dumps(a))", 48, 48),
    ],
)
def test_counts_what_crosses(cp, emulator, work, to_device, to_host):
    eval(work, globals() | {"cp": cp, "pickle": pickle, "a": cp.arange(6.0)})
    assert (emulator.to_device, emulator.to_host) == (to_device, to_host)


def test_arrays_have_nothing_that_cupys_lack(cp):
    real = pytest.importorskip("cupy").ndarray
    assert {name for name in dir(cp.ndarray) if not name.startswith("_")} <= set(dir(real))


def test_scipy_serves_cupyx(cp):
    grid = np.random.default_rng(0).random((9, 7)) < 0.4
    labels, count = runtime.scipy("ndimage").label(cp.asarray(grid), np.ones((3, 3)))
    expected = ndimage.label(grid, np.ones((3, 3)))
    assert (labels.get() == expected[0]).all() and count == expected[1]
    assert float(runtime.scipy("special").expit(cp.zeros(1))[0]) == 0.5


def test_memory_runs_out_and_comes_back(small_cuda):
    cp = small_cuda.xp
    free = small_cuda.free_bytes()
    held = cp.zeros(free * 3 // 4, np.uint8)[::2]
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        cp.zeros(free // 2, np.uint8)
    del held
    assert small_cuda.free_bytes() == free


def test_each_thread_has_its_own_current_device(small_cuda):
    cp, seen = small_cuda.xp, []
    with cp.cuda.Device(1):
        a = cp.arange(3)
        thread = threading.Thread(target=lambda: seen.append(cp.cuda.Device().id))
        thread.start()
        thread.join()
    assert seen == [0]
    with pytest.raises(ValueError, match="on device 1"):
        a + 1


def test_barriers_matter(cp):
    def reversed_well(wait):
        values = cp.arange(64, dtype=np.int32) + 100 * wait
        expected = values.tolist()[::-1]
        kernel("reverse")((1,), (64,), (values, np.int32(wait)))
        return values.tolist() == expected

    with pytest.raises(EmulatorError, match="barrier"):
        reversed_well(2)
    assert reversed_well(1) and not reversed_well(0)


@pytest.mark.parametrize(
    ("at", "shared_at", "fault"), [(3, 0, "bounds"), (-1, 0, "bounds"), (0, 16, "shared memory")]
)
def test_stray_writes_are_caught(cp, at, shared_at, fault):
    arguments = cp.zeros(3, np.int32), np.int32(at), np.int32(shared_at)
    with pytest.raises(EmulatorError, match=fault):
        kernel("write_at")((1,), (1,), arguments, shared_mem=16)


def test_kernel_arguments_are_checked(cp):
    good = cp.zeros(64, np.int32)
    for values, wait in [(good.get(), 1), (good.astype(int), 1), (good[::2], 1)]:
        with pytest.raises(EmulatorError, match="argument 0"):
            kernel("reverse")((1,), (32,), (values, np.int32(wait)))
    with pytest.raises(EmulatorError, match="argument 1"):
        kernel("reverse")((1,), (32,), (good, 1))


def test_launches_beyond_the_limits_fail(small_cuda):
    cp, reverse = small_cuda.xp, kernel("reverse")
    arguments = cp.zeros(128, np.int32), np.int32(1)
    assert (reverse.shared_size_bytes, kernel("write_at").shared_size_bytes) == (4096, 0)
    runtime.launch(reverse, 1, 64, *arguments, shared_bytes=60 * 1024)
    for threads, shared_bytes in [(128, 0), (64, 60 * 1024 + 1)]:
        with pytest.raises(cp.cuda.driver.CUDADriverError):
            runtime.launch(reverse, 1, threads, *arguments, shared_bytes=shared_bytes)
