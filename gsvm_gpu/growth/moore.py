"""The Moore-24 automaton: each year, the open cells with the highest scores develop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend, backend_of, get_backend, to_host
from gsvm_gpu.backends.protocol.moore import CLOSED, NOISE_BITS, SEGMENT, Growth, MooreWorld
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.ensemble import Ensemble, Integers, Reference, count_outcomes, tally
from gsvm_gpu.progress import stage

NEIGHBOURS = 24
MAX_ZONES = 2**16
LIMITS = {"alpha": 10, "strength": 4, "reach": NEIGHBOURS, "parcel": 1000}
_MAX_STEPS = 1000
_MAX_CELLS = 2**32 - 2**20
# Devices treat subnormal numbers differently, so no positive score is allowed near them.
_LEAST_SUITABILITY, _LEAST_WEIGHT = 1e-20, 1e-12
_BATCH_SHARE_OF_MEMORY = 0.01


@dataclass(frozen=True)
class MooreRule:
    """A cell scores P x Omega x gamma.

    Omega = ((n + reach) / (24 + reach))^strength, with n urban cells among the 24 others of the
    5 x 5 window, and gamma = 1 + (-ln r)^alpha, with r uniform over 4096 even steps of (0, 1).
    The defaults are the published rule. With `reach` above 0, cells far from the city can develop.

    r is drawn afresh for each cell and step. With `parcel` above 0, squares of that side share
    one r for a whole run, so that chance makes patches and not specks. A parcel's r is then
    spread evenly over the runs, so that a few runs give the probabilities of many.
    """

    alpha: float = 0.1
    strength: float = 1.0
    reach: float = 0.0
    parcel: int = 0

    def __post_init__(self) -> None:
        for name, most in LIMITS.items():
            if not 0 <= getattr(self, name) <= most:
                raise InputError(f"{name} is {getattr(self, name)}; expected 0 to {most}.")

    def neighbourhood_weight(self) -> NDArray[np.float32]:
        """Omega for each n."""
        share = (np.arange(CLOSED) + self.reach) / (NEIGHBOURS + self.reach)
        table = np.maximum(share**self.strength, _LEAST_WEIGHT)
        return np.where(share > 0, table, 0).astype(np.float32)

    def noise(self) -> NDArray[np.float32]:
        """Every value of gamma, rising."""
        r = (np.arange(2**NOISE_BITS, 0, -1) - 0.5) / 2**NOISE_BITS
        return (1 + (-np.log(r)) ** self.alpha).astype(np.float32)


class MooreAutomaton:
    """A start map, ready to be grown under any suitability, rule and demand.

    `urban` and `can_develop` are boolean grids. Cells off the grid count as not urban, and urban
    cells stay urban. `zones`, a grid of whole numbers from 0, lets each zone have its own demand.
    One seed gives one result on any device, with any number of threads and any batch size.
    """

    def __init__(
        self, urban: Array, can_develop: Array, *, zones: Array | None = None, device: str = "auto"
    ) -> None:
        self._backend = backend = get_backend(device)
        self._home = backend_of(urban)
        urban = backend.asarray(urban, bool)
        self.shape: tuple[int, int] = urban.shape
        if urban.ndim != 2 or urban.size > _MAX_CELLS:
            raise InputError(f"urban has the shape {self.shape}; expected a grid under 2^32 cells.")
        self._length = (urban.size // SEGMENT + 2) * SEGMENT
        is_open = self._grid("can_develop", can_develop, bool) & ~urban
        self._open_cells = int(backend.xp.count_nonzero(is_open))
        self._state = self._flat(window_counts(urban, 2), CLOSED)
        self._state[: urban.size] += (~is_open).ravel() * np.uint8(CLOSED)
        self._zone = backend.xp.zeros(SEGMENT, np.uint16)
        self._zone_segments = np.array([[0, self._length // SEGMENT]])
        if zones is not None:
            self._zone = self._flat(self._grid("zones", zones, np.uint16), 0)
            self._zone_segments = _segments_of_zones(self._zone[: urban.size])

    def _grid(self, name: str, grid: Array, dtype: type) -> Array:
        grid = self._backend.asarray(grid, dtype)
        if grid.shape != self.shape:
            raise InputError(f"{name} has the shape {grid.shape}; expected {self.shape}, as urban.")
        return grid

    def _flat(self, grid: Array, padding: int) -> Array:
        flat = self._backend.xp.full(self._length, padding, grid.dtype)
        flat[: grid.size] = grid.ravel()
        return flat

    def _surfaces(self, grids: Sequence[Array]) -> Array:
        xp = self._backend.xp
        surfaces = self._backend.aligned_zeros((len(grids), self._length), np.float32)
        for surface, given in zip(surfaces, grids, strict=True):
            grid = self._grid("suitability", given, np.float32).ravel()
            # NaN, the usual mark of no data, becomes 0 with the rest that cannot develop.
            xp.clip(grid, _LEAST_SUITABILITY, 1 / _LEAST_SUITABILITY, out=surface[: grid.size])
            xp.copyto(surface[: grid.size], np.float32(0), where=~(grid > 0))
        return surfaces

    def grow(
        self,
        suitability: Array | Sequence[Array],
        demand: Array,
        rule: MooreRule = MooreRule(),
        *,
        runs: int = 100,
        seed: int = 0,
        first_run: int = 0,
        stage_of_step: Array | None = None,
    ) -> Iterator[Growth]:
        """Yield batches of runs, on the device.

        `demand` is the cells to place in each step: (steps,), (steps, zones), or one of those for
        each run as (runs, steps, zones). With `stage_of_step`, `suitability` is a list of grids.
        """
        backend, quotas = self._backend, self._quotas(demand, runs)
        staged = stage_of_step is not None
        world = MooreWorld(
            *self.shape,
            self._state,
            self._surfaces(suitability if staged else [suitability]),
            backend.asarray(stage_of_step if staged else np.zeros(quotas.shape[1]), np.int32),
            self._zone,
            backend.asarray(self._zone_segments, np.int64),
            backend.asarray(rule.neighbourhood_weight()),
            backend.asarray(rule.noise()),
            int(rule.parcel),
            self._open_cells,
            seed,
        )
        run_bytes = 4 * int(quotas.sum(axis=(1, 2)).max()) + 1
        size = max(16, int(backend.free_bytes() * _BATCH_SHARE_OF_MEMORY) // run_bytes)
        with stage("Simulating", runs) as advance:
            for start in range(0, runs, size):
                batch = backend.asarray(quotas[start : start + size])
                yield backend.moore.grow(world, batch, first_run + start)
                advance(len(batch))

    def _quotas(self, demand: Array, runs: int) -> NDArray[np.int64]:
        demand, zones = to_host(demand), len(self._zone_segments)
        quotas = demand[:, None] if demand.ndim == 1 else demand
        if runs < 1:
            raise InputError(f"runs is {runs}; expected 1 or more.")
        if quotas.ndim < 2 or quotas.shape[-1] != zones or (quotas % 1).any() or (quotas < 0).any():
            raise InputError(
                f"demand is {demand}; expected a whole number of cells, 0 or more, for each step"
                + f" and each of {zones} zones." * (zones > 1)
            )
        if quotas.shape[-2] > _MAX_STEPS:
            raise InputError(f"demand has {quotas.shape[-2]:,} steps; the limit is {_MAX_STEPS:,}.")
        quotas = np.minimum(quotas, self._open_cells).astype(np.int64)
        return np.broadcast_to(quotas, (runs, *quotas.shape[-2:]))

    def simulate(
        self,
        suitability: Array | Sequence[Array],
        demand: Array,
        rule: MooreRule = MooreRule(),
        *,
        runs: int = 100,
        seed: int = 0,
        first_run: int = 0,
        stage_of_step: Array | None = None,
        keep: int = 0,
        reference: Reference | None = None,
    ) -> Ensemble:
        """Sum `runs` runs, keeping the first `keep` whole. See `grow` for the rest."""
        options = {"runs": runs, "seed": seed, "first_run": first_run}
        batches = self.grow(suitability, demand, rule, stage_of_step=stage_of_step, **options)
        ensemble = tally(self._backend, self.shape, batches, keep=keep, reference=reference)
        return ensemble.on(self._home)

    def outcomes(
        self,
        suitability: Array,
        demand: Array,
        rule: MooreRule = MooreRule(),
        *,
        runs: int = 100,
        seed: int = 0,
        reference: Reference,
    ) -> NDArray[np.int64]:
        """The `outcomes` that `simulate` would give, without the cost of a tally."""
        reference = reference.on(self._backend, self.shape)
        batches = self.grow(suitability, demand, rule, runs=runs, seed=seed)
        return np.concatenate([count_outcomes(growth, reference) for growth in batches])


def window_counts(marked: Array, radius: int) -> Array:
    """uint8: the true cells in the square that reaches `radius` cells from each cell."""
    counts = marked.view(np.uint8)
    for _ in range(2):
        line, counts = counts, counts.copy(order="K")
        for shift in range(1, radius + 1):
            counts[shift:] += line[:-shift]
            counts[:-shift] += line[shift:]
        counts = counts.T
    return counts


def reached(backend: Backend, times: Array, step_sum: Array) -> tuple[Integers, Integers, Integers]:
    """On the host: the cells of two flat tallies that some run develops, and their tallies."""
    cells = backend.xp.flatnonzero(times != 0)
    return to_host(cells.astype(np.uint32)), to_host(times[cells]), to_host(step_sum[cells])


def _segments_of_zones(zone: Array) -> Array:
    """For each zone of a flat grid, the segment of its first cell and the one after its last."""
    xp = backend_of(zone).xp
    spans = xp.zeros((2, int(zone.max()) + 1 if len(zone) else 1), np.int64)
    spans[0] = len(zone)
    # A zone can begin or end only where the next cell differs, or at an end of the grid.
    edges = xp.flatnonzero(zone[1:] != zone[:-1])
    grid_ends = xp.asarray([0, len(zone) - 1][: len(zone)], np.int64)
    for cells in (edges, edges + 1, grid_ends):
        xp.minimum.at(spans[0], zone[cells], cells // SEGMENT)
        xp.maximum.at(spans[1], zone[cells], cells // SEGMENT + 1)
    spans[0] = xp.minimum(spans[0], spans[1])
    return spans.T
