"""What the errors of CUDA's libraries mean, and what a user can do about them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gsvm_gpu.errors import DeviceError, GsvmError

_LIBRARIES = {"cuda", "cupy", "cupy_backends", "cupyx", "cuml", "rmm"}
# Thrust, RMM and cuML raise built-in errors, which only their text gives away.
_CUDA_TEXT = re.compile(r"cudaError|CUDA error|CUDA_ERROR|(CUBLAS|CUSOLVER)_STATUS|RAFT failure")
_REMEDIES = {
    r"out.of.memory|MemoryAllocation|ALLOC_FAILED": (
        "The GPU ran out of memory. Close other programs that use it, clip the region, or use "
        "coarser cells."
    ),
    r"launch.?timeout": (
        "The driver stopped a long computation, as it does on a GPU that drives a display. Choose "
        "another GPU with CUDA_VISIBLE_DEVICES."
    ),
    r"no.?binary.?for.?gpu|NoKernelImage|gpu-architecture|unsupported gpu arch": (
        "This build of CuPy does not support the GPU. For a GPU older than the T4 and RTX 20 "
        "(compute capability below 7.5), install the extra 'cuda12' in place of 'cuda13'."
    ),
    r"InsufficientDriver|unsupported.?ptx": (
        "The NVIDIA driver is missing, or too old for this build of CuPy. Check it with "
        "nvidia-smi. If that shows CUDA 12, install the extra 'cuda12' in place of 'cuda13'."
    ),
    r"Failure finding|cannot open shared object": (
        "A CUDA library is missing. Install the extra 'cuda12' or 'cuda13', which brings them all."
    ),
    r"no.?device": "The driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
}
_OTHER_REMEDY = "The GPU failed. Check it with nvidia-smi and `gsvm doctor`."


def is_cuda_error(error: BaseException) -> bool:
    libraries = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    by_text = isinstance(error, RuntimeError | MemoryError) and _CUDA_TEXT.search(str(error))
    return not isinstance(error, GsvmError) and bool(libraries & _LIBRARIES or by_text)


def explain(error: BaseException) -> str:
    """The likely cause and its remedy, followed by the library's own words."""
    text = str(error)
    remedies = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text, re.I))
    first_line = (text.strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return f"{next(remedies, _OTHER_REMEDY)} CUDA reports: {first_line}."


@contextmanager
def errors_explained() -> Iterator[None]:
    """Raise a CUDA error in the block as a DeviceError. Other errors pass unchanged."""
    try:
        yield
    except Exception as error:
        if not is_cuda_error(error):
            raise
        raise DeviceError(f"{explain(error)} The device 'cpu' needs no GPU.") from error
