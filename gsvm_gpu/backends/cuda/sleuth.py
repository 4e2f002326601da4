"""Launches kernels/sleuth.cu, in which a block runs whole simulations."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.backends.cuda import device, runtime
from gsvm_gpu.backends.protocol.sleuth import COEFFICIENTS, Job, Output, World


class _Shape(NamedTuple):
    threads: int
    blocks: int  # Resident on one multiprocessor.
    in_shared: bool

    @property
    def defines(self) -> dict[str, int]:
        return {"THREADS": self.threads, "BLOCKS": self.blocks, "IN_SHARED": int(self.in_shared)}


_SMALL = _Shape(96, 8, True)
_LARGE = _Shape(320, 2, False)
_MAX_SHARED_BYTES = 32 * 1024
_RUNS_PER_WORD = 16
_CELLS_PER_PROCESSOR = 2**24
# Under a watchdog, a block simulates this many cells times years in one launch. A year of a tiny
# grid takes as long as one of _MIN_CELLS, since its rules take their turns one by one.
_CELL_YEARS_PER_LAUNCH = 2**25
_MIN_CELLS = 2**15

PROGRAM = runtime.Program(
    ("philox.cuh", "sleuth_rules.cuh", "sleuth_measures.cuh", "sleuth.cu"),
    exact=True,
    examples=(_SMALL.defines, _LARGE.defines),
)


def road_tables(layers: Sequence[Array]) -> tuple[Array, ...]:
    """Built on the host, where each cell's search starts from its neighbour's answer."""
    tables = Backend("cpu").sleuth.road_tables(list(map(to_host, layers)))
    return tuple(map(Backend("cuda").asarray, tables))


def batch_size(world: World) -> int:
    each = min(max(24, _CELLS_PER_PROCESSOR // (world.rows * world.columns)), 512)
    return runtime.multiprocessors() * each


def simulate(world: World, job: Job, output: Output) -> Array:
    cp, whole = runtime.cupy(), np.int32
    simulations, years = len(job.coefficients) * job.runs, len(job.slot)
    words, slots = 2 * len(world.on_grid), output.measures.shape[1]
    map_words = 2 * words + 4 * runtime.blocks_for(words, 4 * 32)
    parents = _RUNS_PER_WORD * words if slots and job.shapes else 0
    cells = cp.empty((simulations, output.by_rule.shape[1]), np.uint32)

    # The years that one block gets through in a launch, over all its simulations.
    span = simulations * years
    if runtime.has_watchdog():
        span = max(_CELL_YEARS_PER_LAUNCH // max(world.rows * world.columns, _MIN_CELLS), 1)
    # Shared memory does not outlast a launch.
    shape = _SMALL if 4 * map_words <= _MAX_SHARED_BYTES and span >= years else _LARGE
    kernel = PROGRAM.kernel("simulate", **shape.defines)
    shared_bytes = 4 * map_words if shape.in_shared else 0
    resident = runtime.attribute("MaxSharedMemoryPerMultiprocessor") // (
        kernel.shared_size_bytes + shared_bytes
    )
    fitting = device.free_bytes() // 2 // (4 * (map_words + parents))
    blocks = max(
        min(simulations, runtime.multiprocessors() * min(shape.blocks, resident), fitting), 1
    )

    def bits(words: Array) -> Array:
        return words.view(np.uint32)

    arguments = (
        *map(whole, (world.rows, world.columns, world.stride, words)),
        *map(bits, (world.on_grid, world.interior, world.sources, world.slope_bits)),
        *(world.ground, world.slope_logs, whole(len(world.slope_logs))),
        *(world.nearest_road, world.road_steps, world.road_cells, whole(len(world.road_cells))),
        *(world.urban_share, world.feedback),
        *(bits(job.start), job.coefficients, whole(simulations), whole(job.runs)),
        *(whole(job.first_run), np.uint64(job.seed), whole(years), job.road_layer, job.slot),
        *(whole(slots), whole(job.shapes), bits(job.observed), whole(len(job.observed))),
        *(job.windows, whole(len(job.windows))),
        *(output.measures, output.history, whole(len(output.history) > 0)),
        *(cells, cp.zeros(simulations, np.uint32), output.by_rule, whole(cells.shape[1])),
        *(cp.empty(0 if shape.in_shared else blocks * map_words, np.uint32), whole(map_words)),
        *(cp.empty((blocks, COEFFICIENTS)), cp.empty(blocks * parents, np.int32)),
    )
    at_once = blocks * max(span // years, 1)
    for first, first_year in product(range(0, simulations, at_once), range(0, years, span)):
        part = first, min(first + at_once, simulations), first_year, min(first_year + span, years)
        varying = *map(whole, part), cp.zeros(1, np.int32)
        runtime.launch(
            kernel, blocks, shape.threads, *arguments, *varying, shared_bytes=shared_bytes
        )
    return cells
