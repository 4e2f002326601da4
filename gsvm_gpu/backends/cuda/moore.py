"""Launchers for the Moore automaton."""

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import device, runtime
from gsvm_gpu.backends.cuda.runtime import Defines, Program, blocks_for, launch
from gsvm_gpu.backends.protocol.moore import (
    CLOSED,
    FAMILY,
    GOLDEN_STEP,
    NOISE_BITS,
    PILOT_STRIDE,
    SEGMENT,
    Growth,
    MooreWorld,
)

_SMALL_GRID = 2**16


def _shape(cells: int) -> Defines:
    return {
        "THREADS": 128 if cells < _SMALL_GRID else 1024,
        "SEGMENT": SEGMENT,
        "CLOSED": CLOSED,
        "NOISE_BITS": NOISE_BITS,
        "PILOT_STRIDE": PILOT_STRIDE,
        "FAMILY": FAMILY,
        "GOLDEN_STEP": f"{GOLDEN_STEP}u",
    }


MOORE = Program(("philox.cuh", "moore.cu"), exact=True, examples=[_shape(0), _shape(_SMALL_GRID)])


def grow(world: MooreWorld, quotas: Array, first_run: int) -> Growth:
    cp, (runs, steps, zones) = runtime.cupy(), quotas.shape
    most = min(int(quotas.sum(axis=(1, 2)).max()), world.open_cells) if quotas.size else 0
    growth = Growth(cp.empty((runs, most), np.uint32), cp.empty((runs, steps), np.int64))
    if not growth.ends.size:
        return growth
    shape, segments = _shape(len(world.state)), len(world.state) // SEGMENT
    peaks = cp.empty(segments, np.float32)
    launch(
        MOORE.kernel("find_peaks", **shape),
        blocks_for(segments * SEGMENT // 4, 256),
        256,
        *(
            world.surfaces,
            world.state.view(np.uint32),
            world.neighbourhood_weight,
            np.int64(segments),
            peaks,
        ),
    )
    worker_bytes = segments * (SEGMENT + 8) + 8 * world.open_cells
    threads = int(shape["THREADS"])
    at_once = runtime.attribute("MultiProcessorCount") * (1024 // threads)
    blocks = min(runs, at_once, max(1, device.free_bytes() // 2 // worker_bytes))
    launch(
        MOORE.kernel("grow", **shape),
        blocks,
        threads,
        *(np.int32(world.rows), np.int32(world.columns), np.int64(segments), world.state, peaks),
        *(world.surfaces, world.stage_of_step, world.zone, world.zone_segments, np.int32(zones)),
        *(world.neighbourhood_weight, world.noise, np.int32(world.parcel), np.uint64(world.seed)),
        *(np.int32(first_run), np.int32(runs), np.int32(steps), quotas.copy()),
        cp.empty((blocks, len(world.state)), np.uint8),
        cp.empty((blocks, segments), np.float32),
        cp.empty((blocks, segments + 2 * world.open_cells), np.uint32),
        *(np.int64(world.open_cells), growth.cells, np.int64(most), growth.ends),
    )
    return growth


def tally(growth: Growth, times: Array, step_sum: Array) -> None:
    launch(
        MOORE.kernel("tally", **_shape(len(times))),
        growth.ends.size,
        256,
        *(growth.cells, np.int64(growth.cells.shape[1]), growth.ends),
        *(np.int32(growth.ends.shape[1]), times, step_sum),
    )


def count_by_label(growth: Growth, labels: Array, label_count: int) -> Array:
    runs, steps = growth.ends.shape
    counts = runtime.cupy().zeros((runs, label_count, steps), np.uint32)
    launch(
        MOORE.kernel("count_by_label", **_shape(len(labels))),
        growth.ends.size,
        256,
        *(growth.cells, np.int64(growth.cells.shape[1]), growth.ends, np.int32(steps)),
        *(labels.view(np.uint8), np.int32(labels.itemsize), np.int32(label_count), counts),
    )
    return counts
