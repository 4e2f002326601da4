"""The least arithmetic or memory traffic that a job needs, and the device's rate for each.

A floor counts what the method cannot avoid, at the rate of a large matrix product or copy.
Dependent steps and scattered reads never run at those rates, so no solver comes near its floor.
"""

from dataclasses import dataclass
from functools import cache
from time import perf_counter

import numpy as np

from gsvm_gpu.backends import Backend, to_host

EXPONENTIAL = 6  # Multiply-adds.


@cache
def rates(device):
    """float32 multiply-adds, and bytes read or written, a second."""
    xp = Backend(device).xp
    side = 4096 if device == "cpu" else 16_384
    square, target = xp.full((side, side), 0.5, np.float32), xp.ones((side, side), np.float32)

    def seconds(work):
        started = perf_counter()
        work()
        to_host(target[0, :1])  # Waits for a GPU.
        return perf_counter() - started

    product = min(seconds(lambda: xp.matmul(square, square, out=target)) for _ in range(3))
    copy = min(seconds(lambda: xp.copyto(target, square)) for _ in range(5))
    return side**3 / product, 2 * square.nbytes / copy


@dataclass(frozen=True)
class Floor:
    multiply_adds: float = 0
    bytes: float = 0

    def seconds(self, device="cpu"):
        arithmetic, traffic = rates(device)
        return max(self.multiply_adds / arithmetic, self.bytes / traffic)


def scoring(cells, terms, drivers):
    """A dot product and an exponential for each support vector, local model or neighbour."""
    return Floor(cells * terms * (drivers + EXPONENTIAL))


def local_fits(samples, bandwidths, drivers, penalties):
    """Half of each neighbourhood's kernel matrix, and one pass over that half for each C."""
    return Floor(samples * sum(k * k / 2 for k in bandwidths) * (drivers + penalties))


def rbf_fits(samples, drivers, kernels, fits_each):
    """Half of each kernel matrix, and one pass over that half for each fit."""
    return Floor(kernels * samples**2 / 2 * (drivers + EXPONENTIAL + fits_each))


def newton_fits(samples, bandwidths, drivers, penalties):
    """One Hessian for each fit."""
    return Floor(samples * sum(bandwidths) * penalties * (drivers + 1) ** 2 / 2)


def automaton(runs, placed):
    """Each new cell changes a window of 25 bytes and two tallies, and has a suitability."""
    return Floor(bytes=runs * placed * (2 * 25 + 2 * 8 + 4))


def sleuth(simulations, years, cells):
    """Each year reads and writes a map of bits."""
    return Floor(bytes=simulations * years * cells / 4)


def grids(*arrays):
    """Each input is read once, and a float32 grid is written."""
    return Floor(bytes=sum(array.nbytes for array in arrays) + 4 * arrays[0].size)
