"""SLEUTH in Numba: each thread runs whole simulations. The twin of kernels/sleuth.cu."""

import numpy as np

from gsvm_gpu.backends.cpu import sleuth_rules as rules
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.sleuth_bits import count_bits
from gsvm_gpu.backends.cpu.sleuth_measures import measure
from gsvm_gpu.backends.cpu.sleuth_roads import road_tables
from gsvm_gpu.backends.cpu.threads import map_threads, thread_count
from gsvm_gpu.backends.protocol.sleuth import COEFFICIENTS, RULES, Field, Job, Output, World

__all__ = ["batch_size", "road_tables", "simulate"]

_CELLS_PER_THREAD = 2**25
_SPANS_PER_THREAD = 32  # Many, since one set can take far longer than another.


def batch_size(world: World) -> int:
    return thread_count() * min(max(16, _CELLS_PER_THREAD // (world.rows * world.columns)), 2048)


def simulate(world: World, job: Job, output: Output) -> None:
    count = len(job.coefficients) * job.runs
    length = -(-count // (thread_count() * _SPANS_PER_THREAD))

    def span(start: int) -> None:
        _simulate(start, min(start + length, count), world, job, output, rules.Scratch.of(world))

    map_threads(span, range(0, count, length))


@compiled
def _simulate(
    start: int, stop: int, world: World, job: Job, output: Output, scratch: rules.Scratch
) -> None:
    coefficients, won = np.empty(COEFFICIENTS), np.empty(RULES, np.int64)
    for simulation in range(start, stop):
        for which in range(COEFFICIENTS):
            coefficients[which] = job.coefficients[simulation // job.runs, which]
        urban = 0
        for index in range(len(job.start)):
            scratch.now[index] = job.start[index]
            urban += count_bits(job.start[index])

        for number in range(len(job.slot)):
            run = job.first_run + simulation % job.runs
            year = rules.Year(job.seed, run, number, job.road_layer[number], simulation)
            for index in range(len(scratch.old)):
                scratch.old[index] = scratch.now[index]
            rules.set_odds(world, scratch, coefficients[3])
            won[0], won[1] = rules.grow_spontaneously(
                world, scratch, output, year, coefficients[0], coefficients[1]
            )
            rules.grow_edges(world, scratch, output, year, coefficients[2])
            total = rules.count_won(scratch)
            won[2], won[3] = total - won[0] - won[1], 0
            if total and len(world.road_cells):
                won[3] = rules.grow_along_roads(world, scratch, output, year, coefficients, total)
            total += won[3]
            urban += total

            slot = job.slot[number]
            if slot >= 0:
                fields = output.measures[:, slot, simulation]
                for rule in range(RULES):
                    fields[Field.WON.value + rule] = won[rule]
                for which in range(COEFFICIENTS):
                    fields[Field.COEFFICIENT.value + which] = coefficients[which]
                observed = job.observed[slot] if len(job.observed) else job.start[:0]
                measure(world, scratch.now, observed, job.windows, fields)
            rules.self_modify(world, year, coefficients, total, urban)
            if len(output.history):
                for rule in range(RULES):
                    output.history[simulation, number, rule] = won[rule]
                for which in range(COEFFICIENTS):
                    output.history[simulation, number, RULES + which] = coefficients[which]
