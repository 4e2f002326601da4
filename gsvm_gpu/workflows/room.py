"""The memory that each kind of work takes, in bytes a cell, as bench/large.py measures it."""

from gsvm_gpu.backends import Backend
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.memory import check_memory
from gsvm_gpu.io.study import Study

PREPARING, VALIDATING = 12, 33
SWEEPING, COMPARING, EACH_MODEL = 30, 15, 5  # Beyond what a run takes.
_RUNNING, _ON_DEVICE, _SLEUTH = 30, 24, 22
_EACH_STAGE = 8  # A further stage holds its surface twice, or a table of its roads.


def require_room(study: Study, grid: Grid, stages: int, backend: Backend, on_host: int = 0) -> None:
    more = _EACH_STAGE * (stages - 1) + _SLEUTH * (study.simulate.automaton == "sleuth")
    remedies = [f"raise simulate.update_every, which gives {stages} stages"] * (stages > 1)
    check_memory(study.path, grid, _RUNNING + more + on_host, remedies=remedies)
    check_memory(study.path, grid, _ON_DEVICE + more, backend, remedies)
