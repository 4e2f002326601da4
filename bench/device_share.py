"""How much of a run does a GPU take over? Usage: python -m bench.device_share STUDY

The study runs on one thread, through the CUDA back end with the emulator's strict arrays. NumPy,
SciPy and the Numba forms of the primitives do the arithmetic. Each moment goes to one account:

  device  any operation on device arrays, and the primitives
  files   decoding (with nodata and reprojection), encoding and checksums
  report  the pages and figures
  other   everything else, which a CUDA run leaves to the host

The emulator's own time, with its copies to and from the device, goes to none. The last line, in CPU
seconds, splits a plain, warm CPU run: `device` is what the other three leave of it.
"""

import argparse
import json
from contextlib import ExitStack
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from unittest.mock import patch

import gsvm_gpu
from bench.meter import Meter
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cpu.threads import limit_threads
from tests import emulator

_PACKAGE, _EMULATOR = Path(gsvm_gpu.__file__).parent, Path(emulator.__file__).parent
_FILES = (
    "io.rasters.",
    "io.geotiff.",
    "io.tiff_",
    "io.vectors.",
    "io.offline.",
    "io.results.",
    "io.model_file.",
    "checksums",
)
_HOST_ACCOUNTS = ("files", "report", "other")


def _on_device(function, *arguments, **options):
    return function(*arguments, **options)


def _free_on_device(array):
    """Python would free the memory under an array in whichever function last used it."""
    del array._values


@cache
def charge_for(file, function):
    """See `Meter`. What the device, the files or the report call stays in their account."""
    path = Path(file)
    if file == __file__ and function.endswith("_on_device"):
        return lambda _, name: ("device", name)
    if path.is_relative_to(_EMULATOR):
        return lambda _, name: ("emulator", name)
    if not path.is_relative_to(_PACKAGE):
        return None
    ours = ".".join((*path.relative_to(_PACKAGE).with_suffix("").parts, function))
    own = "report" if ours.startswith("report.") else "other"
    own = "files" if ours.startswith(_FILES) or ours.endswith(_FILES) else own

    def charge(account, name):
        if account in ("device", "emulator"):
            return account, name
        return own if account == "other" else account, ours

    return charge


def metered(work, kernels=False):
    """The Meter and the emulator's Machine after `work()`. `kernels` runs the CUDA sources."""
    from tests.emulator import arrays, modules

    cpu = Backend("cpu")
    gpu = emulator.Gpu(memory_bytes=cpu.free_bytes())
    with emulator.emulated(gpu, quick=not kernels) as machine, ExitStack() as stack:
        machine.compute = _on_device
        stack.enter_context(patch.object(arrays.ndarray, "__del__", _free_on_device, create=True))
        if not kernels:  # As in the plain run, so that the two can be compared.
            stack.enter_context(patch.object(Backend, "window_cells", lambda _, cached: cached))
            stack.enter_context(patch.object(modules, "_poisoned", lambda array: array))
            # A GPU sums every support vector. This spares the CPU a part of that same work.
            shorten = partial(_on_device, cpu.svm.shorten_rbf)
            stack.enter_context(patch("gsvm_gpu.backends.cuda.svm.shorten_rbf", shorten))
        with limit_threads(1), Meter(charge_for).running() as meter:
            work()
    return meter, machine


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", type=Path)
    parser.add_argument("--top", type=int, default=12, help="functions to list for each account")
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="emulate the kernels too: slow, but `other` then has their launchers and GPU windows",
    )
    parser.add_argument("--memory", help="as for gsvm run. A small limit brings tiles")
    parser.add_argument("--runs", type=int)
    options = parser.parse_args(arguments)
    if not find_spec("cupy"):
        parser.error('the emulator needs CuPy, but no GPU. Run: pip install -e ".[test]"')

    asked = {"memory": options.memory, "runs": options.runs}

    def run(device):
        with TemporaryDirectory() as folder:
            started = process_time()
            gsvm_gpu.run(options.study, Path(folder, "out"), device=device, threads=1, **asked)
            return process_time() - started

    run("cpu")  # Compiles and imports.
    meter, machine = metered(lambda: run("cuda"), options.kernels)
    whole = run("cpu")

    for account in ("device", *_HOST_ACCOUNTS):
        print(f"{account}: {meter.account(account).total():.3f} s as metered")
        for name, seconds in meter.account(account).most_common(options.top):
            print(f"  {seconds:8.3f}  {name}")
    host = {account: meter.account(account).total() for account in _HOST_ACCOUNTS}
    device, as_metered = max(0, whole - sum(host.values())), meter.account("device").total()
    print(f"Bytes to the device: {machine.to_device:,}. To the host: {machine.to_host:,}.")
    print(f"Plain CPU run: {whole:.3f} s. Metered run: {as_metered + sum(host.values()):.3f} s.")
    print(
        f"device / (device + other): {device / (device + host['other']):.1%} (target 95%); "
        f"{as_metered / (as_metered + host['other']):.1%} with `device` as metered"
    )
    print(json.dumps({key: round(value, 4) for key, value in ({"device": device} | host).items()}))


if __name__ == "__main__":
    main()
