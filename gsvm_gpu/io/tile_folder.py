"""The scratch folder of a command that works by tiles: its place, its size and its end."""

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock

from gsvm_gpu import __version__
from gsvm_gpu.backends.cluster import on_each_worker
from gsvm_gpu.errors import DeviceError, OutputError
from gsvm_gpu.grids.scratch import digest
from gsvm_gpu.grids.tiling import Tiling
from gsvm_gpu.io.folders import remove_if_empty
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.progress import announce

_PREFIX, _LOCK = ".gsvm-tiles-", "lock"
_chosen: ContextVar[Path | None] = ContextVar("scratch", default=None)


@contextmanager
def scratch_in(folder: str | Path | None) -> Iterator[None]:
    """Within the block, tiles wait in this folder. None changes nothing."""
    token = _chosen.set(_chosen.get() if folder is None else Path(folder))
    try:
        yield
    finally:
        _chosen.reset(token)


def _place(out: Path | None) -> Path:
    """By default with the results: the temporary folder is often small, or is itself memory."""
    return (_chosen.get() or out or Path(tempfile.gettempdir())).absolute()


def _stamps(files: Iterable[Path]) -> list[tuple[int, int] | None]:
    """They change when a file does, and are the same on each machine that shares its disk."""
    found = (file.stat() if file.exists() else None for file in files)
    return [each and (each.st_size, each.st_mtime_ns) for each in found]


def is_seen_by_workers(inputs: list[Path], out: Path | None) -> bool:
    """Whether they all find these files, and a new one in the scratch space, at the same paths."""
    place = _place(out)
    existing = next(folder for folder in (place, *place.parents) if folder.exists())
    with suppress(OSError), tempfile.NamedTemporaryFile(prefix=_PREFIX, dir=existing) as probe:
        files = [Path(probe.name), *(file.absolute() for file in inputs)]
        return all(each == _stamps(files) for each in on_each_worker(_stamps, files))
    return False


def clear_abandoned(out: Path | None, but: Path | None = None) -> None:
    """Delete the tiles that killed commands left where this one would keep its own."""
    for place in {_place(out), (out or _place(out)).absolute()}:
        for folder in set(place.glob(f"{_PREFIX}*")) - {but}:
            # A lock is made just after its folder, and is held for as long as its command lives.
            with suppress(OSError):
                if (folder / _LOCK).exists() and not folder.is_symlink():
                    with FileLock(folder / _LOCK, blocking=False):
                        shutil.rmtree(folder)


@contextmanager
def tile_folder(
    out: Path | None, inputs: list[Path], needed: int, make: Callable[[Path], Tiling]
) -> Iterator[Tiling]:
    """`make` of a folder with room for `needed` bytes, and any tiles that a stopped try left.

    It is deleted when the block ends, unless the work can be resumed. With no `out`, it stays for
    as long as any of its grids does.
    """
    # What is in memory has no lasting name. It counts by its content, in each grid's own digest.
    files = [each for each in inputs if not isinstance(each, InMemory)]
    job = (__version__, out.absolute(), files, _stamps(files)) if out else uuid.uuid4()
    place = _place(out)
    folder = place / f"{_PREFIX}{digest(repr(job))}"
    made = [each for each in (place, *place.parents) if not each.exists()]
    clear_abandoned(out, folder)
    lock = FileLock(folder / _LOCK, blocking=False, thread_local=False)

    def remove() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        remove_if_empty([folder, *made])

    try:
        folder.mkdir(0o700 if out is None else 0o777, parents=True, exist_ok=True)
        lock.acquire()
    except TimeoutError as error:
        raise OutputError(
            f"Another gsvm process is working in {out}. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        remove()
        raise OutputError(
            f"Cannot keep tiles in {place}: {error.strerror}. Name another folder with --scratch."
        ) from error
    try:
        check_space(folder, needed)
        if any(folder.glob("*/*")):
            announce("Resuming the work that was stopped.")
        tiling = make(folder)
        yield tiling
    except BaseException as error:
        if out and isinstance(error, KeyboardInterrupt | DeviceError):
            lock.release()
            announce(f"The finished tiles stay in {folder}. Give the same command to resume.")
        else:
            remove()
        raise
    if out:
        remove()
    else:
        weakref.finalize(tiling, remove)


def check_space(folder: Path, needed: int) -> None:
    kept = sum(file.stat().st_size for file in folder.glob("*/*"))
    free = shutil.disk_usage(folder).free + kept
    if needed > free:
        raise OutputError(
            f"The region's tiles need about {needed / 2**30:,.1f} GiB of scratch space in "
            f"{folder.parent}, and {free / 2**30:,.1f} GiB are free. Free some space there, or "
            "name another folder with --scratch."
        )
