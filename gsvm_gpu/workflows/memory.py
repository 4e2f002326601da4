"""The memory that each kind of work takes, in bytes a cell, as bench/large.py measures it."""

from gsvm_gpu.io.memory import HOST, check_memory
from gsvm_gpu.pipeline.region import Region

PREPARING, VALIDATING = 12, 33
SWEEPING, COMPARING, EACH_MODEL = 8, 15, 5  # Beyond what a run takes.
_RUNNING, _SLEUTH = {"cpu": 32, "cuda": 46}, 22
_OUTPUT_MAPS = 16  # All that the host holds when a GPU does the work.
_EACH_STAGE = 8  # A further stage holds its surface twice, or a table of its roads.
_SHARED_WORK = 96


def check_run_memory(region: Region, more: int = 0) -> int:
    """Refuse a run that, with `more` bytes a cell beside it, cannot fit. Returns the bytes left."""
    is_sleuth = region.settings.automaton == "sleuth"
    stages = len(region.stages()) if not is_sleuth or region.road_years() else 1
    remedies = [f"raise simulate.update_every, which gives {stages} stages"] * (stages > 1)
    check_memory(region.name, region.grid, _OUTPUT_MAPS, HOST)
    needed = _RUNNING[region.backend.name] + more
    needed += _EACH_STAGE * (stages - 1) + _SLEUTH * is_sleuth
    return check_memory(region.name, region.grid, needed, region.backend, remedies)


def allow_sharing(region: Region, spare_bytes: int) -> None:
    """Let the store keep the surfaces that settings share, within half of the spare memory."""
    region.store.budget = min(_SHARED_WORK * region.grid.size, spare_bytes // 2)
