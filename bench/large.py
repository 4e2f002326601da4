"""Time, peak memory and scratch space of a whole command on a region of any size. Linux only.

python -m bench.large MILLIONS_OF_CELLS FOLDER [--threads N] [--runs N] [--memory SIZE]
    [--scratch DIR] [--workers N] [--work KIND] [--mirrored]

The region is made once, in a subfolder of FOLDER, from Wuhan under GSVM_DATA. It has cities,
countryside, wilderness and sea. The results of the last command of each kind stay beside it.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
import rasterio

from bench.mosaic import LAND, URBAN, layer_file, make_study
from gsvm_gpu.progress import Listener, listening

KINDS = "run", "classes", "sleuth", "sweep", "compare", "validate", "none"
GIB = 2**30


def add_region_arguments(parser):
    parser.add_argument("millions", type=float)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mirrored", action="store_true", help="plain mirrored copies of Wuhan")


def region_asked_for(asked):
    """The study file, and its number of cells."""
    side = round((asked.millions * 1e6) ** 0.5)
    folder = asked.folder.resolve() / f"{asked.millions:g}{'-mirrored' * asked.mirrored}"
    return in_child(make_study, folder, side, asked.mirrored), side**2


def in_child(function, *arguments):
    """Call a function in a fresh process, so that its memory and ours are counted apart."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(process):
    """Unlike `ru_maxrss`, this does not start at the peak of the process's parent."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def cpu_seconds(process):
    return sum(process.cpu_times()[:4])


@contextmanager
def every(seconds, sample):
    """Call `sample` from another thread for as long as the block runs."""
    done = threading.Event()

    def repeat():
        while not done.wait(seconds):
            sample()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Stages(Listener):
    """The seconds, CPU seconds and peak resident memory of each stage, with those inside it."""

    def __init__(self):
        self.seconds, self.cpu_seconds, self.peaks = Counter(), Counter(), {}
        self._open, self._process = [], psutil.Process()

    def sample(self):
        resident = self._process.memory_info().rss
        for name in self._open.copy():
            self.peaks[name] = max(self.peaks.get(name, 0), resident)

    @contextmanager
    def stage(self, name, total):
        self._open.append(name)
        self.sample()
        started, cpu_started = time.perf_counter(), time.process_time()
        try:
            yield lambda done: None
        finally:
            self.seconds[name] += time.perf_counter() - started
            self.cpu_seconds[name] += time.process_time() - cpu_started
            self.sample()
            self._open.remove(name)

    def show(self):
        for name, peak in self.peaks.items():
            seconds = f"{self.seconds[name]:8.1f} s{self.cpu_seconds[name]:8.1f} CPU s"
            print(f"{name:44}{seconds}{peak / GIB:8.2f} GiB", flush=True)


def bytes_on_disk(folder):
    """Of the files in a folder, and of those deleted from it that our children still hold open."""
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError):
            for link in Path(f"/proc/{child.pid}/fd").iterdir():
                with suppress(OSError):
                    paths += [link] * link.readlink().is_relative_to(folder)
    sizes = {}
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            sizes[found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())


@contextmanager
def cluster(workers):
    """A scheduler's address, and the processes by name. Each worker has one thread."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        contact = Path(folder, "scheduler.json")
        shared = ["--host", "127.0.0.1", "--scheduler-file", contact, "--no-dashboard"]
        shared += ["--dashboard-address", "127.0.0.1:0"]
        settings = {"DASK_LOGGING__DISTRIBUTED": "error", "DASK_TEMPORARY_DIRECTORY": folder}
        settings |= {f"{library}_NUM_THREADS": "1" for library in ("NUMBA", "OMP", "OPENBLAS")}

        def start(program, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *shared, *options]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | settings))
            stack.callback(process.terminate)
            return psutil.Process(process.pid)

        processes = {"scheduler": start("scheduler", "--port", "0")}
        for number in range(1, workers + 1):
            options = "--nthreads", "1", "--no-nanny", "--memory-limit", "0"
            processes[f"worker {number}"] = start("worker", *options)
        in_child(wait_for_workers, contact, workers)
        yield json.loads(contact.read_text())["address"], processes


def wait_for_workers(contact, workers):
    from distributed import Client

    with Client(scheduler_file=str(contact), timeout=120) as client:
        client.wait_for_workers(workers, timeout=120)


def command(kind, study, out, options):
    """The work, with its imports done. `validate` scores the results of an earlier `run`."""
    from gsvm_gpu import compare, run, sweep, validate
    from gsvm_gpu.growth.sleuth.settings import Coefficients

    earlier, start, end = (layer_file(study, name) for name in LAND)
    if kind == "validate":
        made = {name: study.parent / f"run/{name}.tif" for name in ("suitability", "probability")}
        maps = {"earlier": earlier, "start": start, "observed": end, **made}
        maps["simulated"] = study.parent / "run/urban.tif"
        options = {key: options[key] for key in options.keys() - {"runs", "device"}}
        return lambda: validate(**maps, urban=URBAN, **options)
    if kind == "compare":
        return lambda: compare(study, out, ["logistic", "global_svm", "lgsvm"], **options)
    if kind == "sweep":
        return lambda: sweep(study, out, vary={"model.weight": [0.3, 0.7]}, **options)
    sleuth = {
        "simulate.automaton": "sleuth",
        "sleuth.coefficients": dict.fromkeys(Coefficients._fields, 20),
        "roads.maps": {2005: {"path": earlier.name, "values": [7]}},
    }
    overrides = {"run": {}, "classes": {"transitions": {}}, "sleuth": sleuth}[kind]
    return lambda: run(study, out, overrides=overrides, arrays=False, **options)


def measure(kind, study, out, options):
    """Do the work here and print its stages. Returns seconds, CPU seconds and peak bytes."""
    work, stages, process = command(kind, study, out, options), Stages(), psutil.Process()
    started, cpu_started = time.perf_counter(), cpu_seconds(process)
    try:
        with listening(stages), every(0.02, stages.sample):
            work()
    finally:
        stages.show()
    moved = process.io_counters()
    print(f"read {moved.read_chars / GIB:.2f} GiB, wrote {moved.write_chars / GIB:.2f} GiB")
    return time.perf_counter() - started, cpu_seconds(process) - cpu_started, peak_bytes(process)


def cell_hash(path):
    """Of the values in row order, whatever the file's tiling and compression."""
    digest = hashlib.sha256()
    with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(path) as raster:
        for band in raster.indexes:
            for top in range(0, raster.height, 512):
                rows = top, min(top + 512, raster.height)
                digest.update(raster.read(band, window=(rows, (0, raster.width))))
    return digest.hexdigest()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_region_arguments(parser)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--memory", help="the budget, such as 1GiB")
    parser.add_argument("--scratch", type=Path, help="by default, a folder beside the region")
    parser.add_argument("--workers", type=int, help="Dask worker processes on this machine")
    parser.add_argument("--work", choices=KINDS, default="run", help="none only makes the region")
    asked = parser.parse_args()
    study, cells = region_asked_for(asked)
    print(f"{study}: {cells:,} cells", flush=True)
    if asked.work == "none":
        return

    out, scratch = study.parent / asked.work, (asked.scratch or study.parent / "scratch").resolve()
    shutil.rmtree(out, ignore_errors=True)  # Or the command would resume from stored work.
    scratch.mkdir(parents=True, exist_ok=True)
    options = {"threads": asked.threads, "runs": asked.runs, "device": asked.device}
    if asked.memory:
        options["memory"] = asked.memory
    if asked.memory or asked.scratch:
        options["scratch"] = scratch
    tempfile.gettempdir()  # Our own temporary files stay where they are.
    os.environ["TMPDIR"] = str(scratch)

    with ExitStack() as stack:
        processes, sizes = {}, [0]
        if asked.workers:
            options["scheduler"], processes = stack.enter_context(cluster(asked.workers))
        idle = {name: cpu_seconds(process) for name, process in processes.items()}
        with every(0.5, lambda: sizes.append(bytes_on_disk(scratch))):
            seconds, *own = in_child(measure, asked.work, study, out, options)
        usage = {"client" if processes else "process": own} | {
            name: (cpu_seconds(process) - idle[name], peak_bytes(process))
            for name, process in processes.items()
        }

    def amount(size):
        return f"{size / GIB:.3f} GiB, {size / cells:.1f} bytes a cell"

    print(f"wall: {seconds:.1f} s")
    for name, (cpu, peak) in usage.items():
        print(f"{name}: {cpu:.1f} CPU s, peak RSS {amount(peak)}")
    print(f"scratch: peak {amount(max(sizes))}; {bytes_on_disk(scratch):,} bytes left", flush=True)
    for path in sorted(out.rglob("*.tif")):
        print(f"{cell_hash(path)}  {path.relative_to(out)}", flush=True)


if __name__ == "__main__":
    main()
