"""From maps to scores: forecasts beside no change and the simple rules, on one set of cells.

The grids lie on one device, where all the work is done. Only numbers, thinned curves and one coarse
map come to the host.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from operator import ior

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import CellSize
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tiles import cellwise, over_strips
from gsvm_gpu.pipeline.rules import EarlierPeriod, open_land, simple_rules
from gsvm_gpu.validation._maps import has_nan
from gsvm_gpu.validation._parts import map_chunks, map_parts, shares
from gsvm_gpu.validation.agreement import agreement_from_counts, change_agreement_from_counts
from gsvm_gpu.validation.blocks import block_side_for, block_tables
from gsvm_gpu.validation.bootstrap import BlockBootstrap, Interval, Pair
from gsvm_gpu.validation.calibration import Calibration, calibration_from_sums, reliability_sums
from gsvm_gpu.validation.density import correlation_from_moments, density_change, moments
from gsvm_gpu.validation.resolution import null_resolution, window_fits_of_each
from gsvm_gpu.validation.roc import DelongTest, rank_cells
from gsvm_gpu.validation.scores import FT_WINDOW, NO_CHANGE, DensityScores, Lead, MapScores, Scores
from gsvm_gpu.validation.shapes import GrowthShapes, growth_shapes

WINDOWS = (*range(1, FT_WINDOW + 1), 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64)
DENSITY_SIGMA = 8.0
_COARSE_SIDE, _FIGURE_SIDE = 1000, 500
_LEAST_STEP_BY_LINE = 3


@dataclass(frozen=True, eq=False)
class Observation:
    """What happened, as bool grids. `scored` marks the cells with data at both dates.

    `start_urban` has all known urban land, scored or not: the rules may see what a model sees.
    """

    start_urban: Array
    end_urban: Array
    scored: Array
    earlier: EarlierPeriod | None = None
    cell_size: CellSize = 1.0

    @cached_property
    def open_cells(self) -> Array:
        return open_land(self.scored, self.start_urban)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A forecast. `urban` and each of `runs` are bool grids of all urban land at the end.

    To hold less memory, `probability` may be a function that makes it, and `runs` a generator.
    """

    urban: Array
    suitability: Array | None = None
    probability: Array | Callable[[], Array] | None = None
    runs: Iterable[Array] = ()


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`maps` has the scores of every map by name, and `leads` one map's lead over another.

    `density` and `scores` do further work, which only their callers pay for.
    """

    observation: Observation
    candidates: Mapping[str, Candidate]
    maps: dict[str, MapScores]
    leads: dict[Pair, Lead]
    rules: list[str]
    block_side: int
    lost_cells: int

    @property
    def pairs(self) -> list[tuple[Pair, DelongTest, Interval, Interval]]:
        """For each pair with rankings: DeLong's test, and the leads in AUC and figure of merit."""
        return [
            (pair, lead.delong, lead.auc, lead.figure_of_merit)
            for pair, lead in self.leads.items()
            if lead.delong and lead.auc
        ]

    @cached_property
    def density(self) -> DensityScores:
        """The density of observed growth against each candidate's suitability."""
        surfaces = {name: each.suitability for name, each in self.candidates.items()}
        return _score_surfaces(self.observation, surfaces)[0]

    def scores(self, name: str) -> Scores:
        """Every measure of one candidate."""
        seen, candidate = self.observation, self.candidates[name]
        chances = candidate.probability
        density, change, step, calibration = _score_surfaces(
            seen,
            {"suitability": candidate.suitability},
            chances() if callable(chances) else chances,
        )
        return Scores(
            forecast=self.maps[name],
            baselines={each: self.maps[each] for each in (NO_CHANGE, *self.rules)},
            leads={rule: self.leads[name, rule] for rule in self.rules},
            block_side=self.block_side,
            observed_cells=self.maps[NO_CHANGE].change.misses,
            lost_cells=self.lost_cells,
            observed_shapes=self._shapes(seen.end_urban),
            forecast_shapes=self._shapes(candidate.urban),
            run_shapes=tuple(map(self._shapes, candidate.runs)),
            calibration=calibration,
            density=density,
            density_change=change,
            density_step=step,
        )

    def _shapes(self, urban: Array) -> GrowthShapes:
        seen = self.observation
        return growth_shapes(start=seen.start_urban, end=urban, where=seen.scored)


def evaluate(
    observation: Observation,
    candidates: Mapping[str, Candidate],
    *,
    seed: int = 0,
    count: int | None = None,
    extra_maps: Mapping[str, Array] = {},
    pairwise: bool = False,
) -> Evaluation:
    """Score forecasts, no change and the simple rules against what happened.

    Parameters
    ----------
    observation, candidates
        A NaN in a suitability ranks last, and one in a probability counts as 0.
    seed : int
        Decides the rules' ties and the bootstrap's draws.
    count : int, optional
        The cells that each rule places. By default, as many as the first candidate does.
    extra_maps : mapping of bool grids
        More maps of urban land, which get scores but no leads.
    pairwise : bool
        Also give the lead of each candidate over each later one.

    Returns
    -------
    Evaluation
    """
    seen, urban = observation, (each.urban for each in candidates.values())
    start, end, scored, *urban_maps = kept_together(
        [
            *map(
                backend_of(seen.scored).asarray,
                (seen.start_urban, seen.end_urban, seen.scored, *urban),
            )
        ]
    )
    seen = replace(seen, start_urban=start, end_urban=end, scored=scored)
    forecasts, open_cells = dict(zip(candidates, urban_maps, strict=True)), seen.open_cells
    rules = simple_rules(
        start_urban=seen.start_urban,
        scored=seen.scored,
        count=count_cells(next(iter(forecasts.values())) & open_cells) if count is None else count,
        earlier=seen.earlier,
        cell_size=seen.cell_size,
        seed=seed,
    )
    if taken := {*candidates, *extra_maps} & {NO_CHANGE, *rules}:
        raise InputError(f"{taken.pop()!r} is the name of a baseline. Give the model another.")
    candidates = {
        name: replace(
            each, urban=forecasts[name], suitability=without_gaps(each.suitability, open_cells)
        )
        for name, each in candidates.items()
    }
    surfaces = {
        name: each.suitability for name, each in candidates.items() if each.suitability is not None
    } | {name: rule.ranking for name, rule in rules.items()}
    side = block_side_for(open_cells)
    ranked = rank_cells(surfaces, end, open_cells, side, exact=False)
    del surfaces
    # Each ranking is freed as soon as its cells are placed.
    placed = {name: ior(rules.pop(name).placed, start) for name in list(rules)}

    extra_maps = {name: kept(backend_of(end).asarray(each)) for name, each in extra_maps.items()}
    maps = {NO_CHANGE: start, **forecasts, **extra_maps, **placed}
    tables = dict(zip(maps, block_tables(start, end, [*maps.values()], scored, side), strict=True))
    bootstrap = BlockBootstrap(tables[NO_CHANGE][:, 0].any(axis=(1, 2)), seed=seed)
    merits = bootstrap.merit_intervals({name: tables[name][:, 0] for name in forecasts | placed})
    areas = bootstrap.auc_intervals(ranked)
    pairs = merits if pairwise else product(forecasts, placed)
    leads = {pair: Lead(merits[pair], areas.get(pair), ranked.tests.get(pair)) for pair in pairs}
    fits = window_fits_of_each(observed=end, simulated=maps, where=scored, windows=WINDOWS)

    def score(name: str) -> MapScores:
        counts = to_host(tables[name].sum(axis=0))
        return MapScores(
            change=change_agreement_from_counts([counts[0], 0 * counts[0]]),
            open_cells=agreement_from_counts(counts[0]),
            whole_map=agreement_from_counts(counts.sum(axis=0)),
            kappa_simulation=change_agreement_from_counts(counts).kappa_simulation,
            fits=fits[name],
            null_resolution=null_resolution(simulated=fits[name], no_change=fits[NO_CHANGE]),
            roc=ranked.curves.get(name),
        )

    scores = {name: score(name) for name in maps}
    lost = int(tables[NO_CHANGE][:, 1, 0].sum())
    return Evaluation(seen, candidates, scores, leads, list(placed), side, lost)


def _score_surfaces(
    seen: Observation, surfaces: Mapping[str, Array | None], chances: Array | None = None
) -> tuple[DensityScores, np.ndarray | None, int, Calibration | None]:
    """In one pass: the scores against density; `_density_shift`; the calibration of `chances`."""
    backend, named = backend_of(seen.scored), {**surfaces, "probability": chances}
    grids = {name: backend.asarray(each) for name, each in named.items() if each is not None}
    open_cells, end = seen.open_cells, seen.end_urban
    density = DensityLayer(end & open_cells, DENSITY_SIGMA)

    def sum_strip(rows: slice) -> tuple[list[np.ndarray], np.ndarray | int]:
        if not (keep := open_cells[rows].reshape(-1)).any():
            return [np.zeros(1)] * len(grids), 0
        near, own = (
            density.read(rows).reshape(-1),
            [each[rows].reshape(-1) for each in grids.values()],
        )
        reliability: np.ndarray | int = 0
        if chances is not None:
            own[-1] = without_gaps(own[-1], keep)
            reliability = reliability_sums(own[-1], end[rows].reshape(-1), keep)
        return [moments(near, each, keep) for each in own], reliability

    sums, reliability = zip(*over_strips(sum_strip, open_cells), strict=True)
    found = dict(zip(grids, map(correlation_from_moments, zip(*sums, strict=True)), strict=True))
    scores, change, step = _density_shift(
        seen, density, open_cells, DensityScores(DENSITY_SIGMA, found)
    )
    return scores, change, step, None if chances is None else calibration_from_sums(reliability)


def _density_shift(
    seen: Observation, density: DensityLayer, open_cells: Array, scores: DensityScores
) -> tuple[DensityScores, np.ndarray | None, int]:
    """Adds how growth moved since the earlier period, and maps that on every step-th line."""
    step = -(-max(density.shape) // _COARSE_SIDE)
    if seen.earlier is None:
        return scores, None, step
    before = DensityLayer(seen.earlier.open_and_gained(seen.scored)[1], DENSITY_SIGMA)
    earlier, later = (_coarse(each, step) for each in (before, density))
    shift = density_change(earlier=earlier, later=later, where=open_cells[::step, ::step])
    scores = DensityScores(DENSITY_SIGMA, scores.correlation, shift.correlation, shift.moved_share)
    thin = -(-max(later.shape) // _FIGURE_SIDE)
    change = None if shift.change is None else to_host(shift.change[::thin, ::thin].copy())
    return scores, change, step * thin


def _coarse(density: DensityLayer, step: int) -> Array:
    """Every step-th row and column. On a large map, no other rows are worked out."""
    xp, width = density.backend.xp, density.shape[1]

    def thin(share: slice) -> list[Array]:
        top = share.start + -share.start % step
        if step < _LEAST_STEP_BY_LINE:
            return [density.read(slice(top, share.stop))[::step, ::step].copy()]
        lines = [
            density.read(slice(y, y + 1))[:, ::step].copy() for y in range(top, share.stop, step)
        ]
        return [xp.concatenate([xp.empty((0, -(-width // step)), np.float32), *lines])]

    parts = map_parts(thin, shares(density.like, 1), density.like)
    return xp.concatenate([part for (part,) in parts])


def without_gaps(surface: Array | None, open_cells: Array) -> Array:
    """Leaving out the open cells that a model gave no value would hide its misses there."""
    if surface is None:
        return None
    backend = backend_of(open_cells)
    surface = backend.asarray(surface)
    if surface.dtype.kind != "f" or not has_nan(surface, open_cells):
        return surface
    lowest = min(0, *map_chunks(_lowest, surface, open_cells))
    return cellwise(partial(_filled, lowest), surface)


def _lowest(values: Array, keep: Array) -> float:
    return float(backend_of(values).xp.where(keep & (values == values), values, 0).min())


def _filled(fill: float, values: Array) -> Array:
    return backend_of(values).xp.where(values == values, values, values.dtype.type(fill))
