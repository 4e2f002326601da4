"""The Moore-24 automaton: each year, the developable cells with the highest scores develop."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of, get_backend, to_host
from gsvm_gpu.backends.protocol.moore import CLOSED, NOISE_BITS, SEGMENT, MooreWorld
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.layer import map_strips
from gsvm_gpu.grids.tiles import by_rows, is_tiled, with_halo
from gsvm_gpu.growth.batches import AnyGrowth
from gsvm_gpu.growth.ensemble import Ensemble, Reference, count_outcomes, tally
from gsvm_gpu.progress import stage
from gsvm_gpu.wrong_types import naming_wrong_types

RADIUS, NEIGHBOURS = 2, 24
MAX_ZONES = 2**16
LIMITS = {"alpha": 10, "strength": 4, "reach": NEIGHBOURS, "parcel": 1000}
_MAX_STEPS = 1000
_MAX_CELLS = 2**32 - 2**20
# Devices treat subnormal numbers differently, so no positive score is allowed near them.
_LEAST_SUITABILITY, LEAST_WEIGHT = 1e-20, 1e-12
_LEAST_ODDS, _LEAST_NOISE = 2**-24, 1e-18
_BATCH_SHARE_OF_MEMORY = 0.01


@naming_wrong_types
@dataclass(frozen=True)
class MooreRule:
    """How a cell is scored: suitability x neighbourhood weight x noise.

    The weight is ((n + reach) / (24 + reach))^strength, with n urban cells among the 24 others of
    the 5 x 5 window. The noise is 1 + (-ln r)^alpha, with r uniform over 4096 even steps of (0, 1).
    The defaults are the published rule.

    Parameters
    ----------
    alpha : float, 0 to 10
        Randomness. At 0, chance only breaks ties.
    strength : float, 0 to 4
        How much urban neighbours matter.
    reach : float, 0 to 24
        Above 0, cells with no urban neighbour can develop.
    parcel : int, 0 to 1000
        At 0, r is drawn afresh for each cell and step. Otherwise squares of this side, in cells,
        share one r for a whole run, so that chance makes patches and not specks. These draws are
        stratified across runs, so fewer runs give a stable result.
    odds : bool
        Score suitability P, which must then lie from 0 to 1, by its odds P / (1 - P), and take
        (r / (1 - r))^alpha as the noise. At an alpha of 1, the share of runs that develop a cell
        then has the cell's own odds, times one factor that meets the demand.
    """

    alpha: float = 0.1
    strength: float = 1.0
    reach: float = 0.0
    parcel: int = 0
    odds: bool = False

    def __post_init__(self) -> None:
        for name, most in LIMITS.items():
            if not 0 <= getattr(self, name) <= most:
                raise InputError(f"{name} is {getattr(self, name)}; expected 0 to {most}.")

    def neighbourhood_weight(self) -> NDArray[np.float32]:
        """The weight for each number of urban neighbours, from 0 to 24."""
        share = (np.arange(NEIGHBOURS + 1) + self.reach) / (NEIGHBOURS + self.reach)
        table = np.maximum(share**self.strength, LEAST_WEIGHT)
        return np.where(share > 0, table, 0).astype(np.float32)

    def noise(self) -> NDArray[np.float32]:
        """Every value of the noise, rising."""
        r = (np.arange(2**NOISE_BITS, 0, -1) - 0.5) / 2**NOISE_BITS
        if self.odds:
            return ((1 / r - 1) ** self.alpha).clip(_LEAST_NOISE, 1 / _LEAST_NOISE).astype("f4")
        return (1 + (-np.log(r)) ** self.alpha).astype(np.float32)


def start_state(urban: Array, developable: Array) -> Array:
    """The grid that is a `MooreWorld`'s `state`."""
    return window_counts(urban, RADIUS) + ~developable * np.uint8(CLOSED)


class MooreLand:
    """A state and its zones as the inner loops take them: a whole region, or a tile from `top`."""

    def __init__(
        self, state: Array, zones: Array | None, zone_count: int, open_cells: int, top: int = 0
    ) -> None:
        self._backend = backend = backend_of(state)
        self._shape, self._open_cells, self._top = state.shape, open_cells, top
        self._length = (state.size // SEGMENT + 2) * SEGMENT
        self._state, self._zone = self._flat(state, CLOSED), backend.xp.zeros(SEGMENT, np.uint16)
        self._zone_segments = backend.asarray([[0, self._length // SEGMENT]], np.int64)
        if zones is not None:
            self._zone = self._flat(zones.astype(np.uint16, copy=False), 0)
            self._zone_segments = _segments_of_zones(self._zone[: state.size], zone_count)

    def _flat(self, grid: Array, padding: int) -> Array:
        flat = self._backend.xp.full(self._length, padding, grid.dtype)
        flat[: grid.size] = grid.ravel()
        return flat

    def _surfaces(self, grids: Sequence[Array], odds: bool) -> Array:
        xp = self._backend.xp
        surfaces = self._backend.aligned_zeros((len(grids), self._length), np.float32)
        limits = (
            (_LEAST_ODDS, 1 - _LEAST_ODDS) if odds else (_LEAST_SUITABILITY, 1 / _LEAST_SUITABILITY)
        )

        def fill(grid: Array, surface: Array, span: slice) -> None:
            scores = xp.clip(grid[span], *limits, out=surface[span])
            if odds:
                scores /= 1 - scores
            # NaN, the usual mark of no data, becomes 0 with the rest that cannot develop.
            xp.copyto(scores, np.float32(0), where=~(grid[span] > 0))

        for surface, grid in zip(surfaces, grids, strict=True):
            map_strips(self._backend, partial(fill, grid.ravel(), surface), (grid.size, 1), 1 << 16)
        return surfaces

    def world(
        self, grids: Sequence[Array], stages: NDArray[np.integer], rule: MooreRule, seed: int
    ) -> MooreWorld:
        backend = self._backend
        weights = np.pad(rule.neighbourhood_weight(), (0, CLOSED - NEIGHBOURS - 1))
        return MooreWorld(
            rows=self._shape[0],
            columns=self._shape[1],
            state=self._state,
            surfaces=self._surfaces(grids, rule.odds),
            stage_of_step=backend.asarray(stages, np.int32),
            zone=self._zone,
            zone_segments=self._zone_segments,
            neighbourhood_weight=backend.asarray(weights),
            noise=backend.asarray(rule.noise()),
            parcel=int(rule.parcel),
            developable_cells=self._open_cells,
            seed=seed,
            top=self._top,
        )


@naming_wrong_types
class MooreAutomaton:
    """A start map, ready to be grown under any suitability, rule and demand.

    One seed gives one result on any device, with any number of threads and any batch size.

    Parameters
    ----------
    urban : boolean grid
        The start map. Cells off the grid count as not urban, and urban cells stay urban.
    can_develop : boolean grid
        False on nodata and on excluded land.
    zones : grid of whole numbers from 0 to 65,535, optional
        Lets each zone have its own demand.
    device : "auto", "cpu" or "cuda"
        Where the work is done. Results lie where `urban` does.
    """

    def __init__(
        self, urban: Array, can_develop: Array, *, zones: Array | None = None, device: str = "auto"
    ) -> None:
        self._backend = backend = get_backend(device)
        self._home = backend_of(urban)
        urban = backend.asarray(urban, bool)
        self.shape: tuple[int, int] = urban.shape
        if urban.ndim != 2 or (urban.size > _MAX_CELLS and not is_tiled(urban)):
            raise InputError(f"urban has the shape {self.shape}; expected a grid under 2^32 cells.")
        developable = self._grid("can_develop", can_develop, bool) & ~urban
        self._developable_cells, self._zone_count = count_cells(developable), 1
        zones = None if zones is None or not urban.size else self._grid("zones", zones)
        if zones is not None:
            low, high = int(zones.min()), int(zones.max())
            if low < 0 or high >= MAX_ZONES:
                raise InputError(f"zones runs from {low} to {high}; expected 0 to {MAX_ZONES - 1}.")
            self._zone_count = high + 1
        self._prepare(urban, developable, zones)

    def _prepare(self, urban: Array, developable: Array, zones: Array | None) -> None:
        state = start_state(urban, developable)
        self._land = MooreLand(state, zones, self._zone_count, self._developable_cells)

    def _grid(self, name: str, grid: Array, dtype: type | None = None) -> Array:
        grid = self._backend.asarray(grid, dtype)
        if grid.shape != self.shape:
            raise InputError(f"{name} has the shape {grid.shape}; expected {self.shape}, as urban.")
        return grid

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
        numbers: NDArray[np.int64] | None = None,
    ) -> Iterator[AnyGrowth]:
        """Yield batches of runs, on the automaton's device. The parameters are `simulate`'s.

        `numbers` lists the runs, in place of `runs` and `first_run`.
        """
        runs = runs if numbers is None else len(numbers)
        numbers = np.arange(first_run, first_run + runs) if numbers is None else numbers
        quotas = self._quotas(demand, runs)
        grids, steps = [suitability] if stage_of_step is None else suitability, quotas.shape[1]
        stages = checked_stages(stage_of_step, steps, len(grids))
        grids = [self._grid("suitability", each, np.float32) for each in grids]
        return self._batches(grids, stages, rule, int(seed) % 2**64, quotas, numbers)

    def _batches(
        self,
        grids: Sequence[Array],
        stages: NDArray[np.integer],
        rule: MooreRule,
        seed: int,
        quotas: NDArray[np.int64],
        numbers: NDArray[np.int64],
    ) -> Iterator[AnyGrowth]:
        backend, world = self._backend, self._land.world(grids, stages, rule, seed)
        del grids  # A caller's passing copy need not outlast the runs.
        run_bytes = 4 * int(quotas.sum(axis=(1, 2)).max()) + 1
        size = max(16, int(backend.free_bytes() * _BATCH_SHARE_OF_MEMORY) // run_bytes)
        for start in range(0, len(numbers), size):
            batch = slice(start, start + size)
            yield backend.moore.grow(world, quotas[batch], numbers[batch])

    def _quotas(self, demand: Array, runs: int) -> NDArray[np.int64]:
        demand, zones = to_host(demand), self._zone_count
        quotas = demand[:, None] if demand.ndim == 1 else demand
        if runs < 1:
            raise InputError(f"runs is {runs}; expected 1 or more.")
        if quotas.ndim < 2 or quotas.shape[-1] != zones or (quotas % 1).any() or (quotas < 0).any():
            raise InputError(
                f"demand is {demand}; expected a whole number of cells, 0 or more, for each step"
                + f" and each of {zones} zones." * (zones > 1)
            )
        if quotas.shape[:-2] not in ((), (1,), (runs,)):
            raise InputError(f"demand has the shape {demand.shape}, but runs is {runs}.")
        if quotas.shape[-2] > _MAX_STEPS:
            raise InputError(f"demand has {quotas.shape[-2]:,} steps; the limit is {_MAX_STEPS:,}.")
        quotas = np.minimum(quotas, self._developable_cells).astype(np.int64)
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
        """Make many runs, and tally them.

        Parameters
        ----------
        suitability : grid, or with `stage_of_step` a list of grids
            A cell whose value is NaN, 0 or less never develops.
        demand : (steps,), (steps, zones) or (runs, steps, zones) array
            Cells to place in each step. What cannot be placed is owed to the next step.
        rule : MooreRule
        runs, seed, first_run : int
            The runs are numbered from `first_run`. A run depends only on its number and the seed.
        stage_of_step : (steps,) array, optional
            Which grid of `suitability` each step uses.
        keep : int
            How many runs, the first ones, are saved whole.
        reference : Reference, optional
            What to count each run against.

        Returns
        -------
        Ensemble
        """
        batches = self.grow(
            suitability,
            demand,
            rule,
            runs=runs,
            seed=seed,
            first_run=first_run,
            stage_of_step=stage_of_step,
        )
        batches = with_progress(batches, runs)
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


def checked_stages(stage_of_step: Array | None, steps: int, surfaces: int) -> NDArray[np.integer]:
    """The surface that each step uses, on the host. By default, the first."""
    stages = np.zeros(steps, np.int32) if stage_of_step is None else to_host(stage_of_step)
    if stages.shape != (steps,) or not np.isin(stages, range(surfaces)).all():
        raise InputError(
            f"stage_of_step is {stages}; expected a number from 0 to {surfaces - 1} for each "
            f"of {steps} steps."
        )
    return stages


def with_progress[Batch: AnyGrowth](batches: Iterable[Batch], runs: int) -> Iterator[Batch]:
    with stage("Simulating", runs) as advance:
        for batch in batches:
            yield batch
            advance(len(batch.ends))


def window_counts(marked: Array, radius: int) -> Array:
    """uint8: the true cells in the square that reaches `radius` cells from each cell."""

    def count(rows: slice) -> Array:
        wider, own = with_halo(rows, radius, len(marked))
        counts = marked[wider].view(np.uint8)
        for _ in range(2):
            line, counts = counts, counts.copy(order="K")
            for shift in range(1, radius + 1):
                counts[shift:] += line[:-shift]
                counts[:-shift] += line[shift:]
            counts = counts.T
        return counts[own]

    return by_rows(count, marked, np.uint8, None)


def _segments_of_zones(zone: Array, zones: int) -> Array:
    """For each zone of a flat grid, the segment of its first cell and the one after its last."""
    xp = backend_of(zone).xp
    first, stop = xp.full(zones, len(zone), np.int64), xp.zeros(zones, np.int64)
    # A zone can begin or end only where the next cell differs, or at an end of the grid.
    edges = xp.flatnonzero(zone[1:] != zone[:-1])
    for cells in (edges, edges + 1, xp.arange(2) * (len(zone) - 1)):
        xp.minimum.at(first, zone[cells], cells // SEGMENT)
        xp.maximum.at(stop, zone[cells], cells // SEGMENT + 1)
    return xp.stack([xp.minimum(first, stop), stop], axis=1)
