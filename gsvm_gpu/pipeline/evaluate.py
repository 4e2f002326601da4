"""From maps to scores: forecasts beside no change and the simple rules, on one set of cells."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.grids.checks import CellSize
from gsvm_gpu.pipeline.rules import EarlierPeriod, simple_rules
from gsvm_gpu.validation.agreement import (
    agreement_from_counts,
    change_agreement_from_counts,
    cross_table,
)
from gsvm_gpu.validation.blocks import block_side_for
from gsvm_gpu.validation.bootstrap import Interval, auc_intervals, figure_of_merit_intervals
from gsvm_gpu.validation.calibration import calibration
from gsvm_gpu.validation.density import correlation, density_change
from gsvm_gpu.validation.resolution import null_resolution, window_fits_of_each
from gsvm_gpu.validation.roc import DelongTest, RocCurve, compare_rankings
from gsvm_gpu.validation.scores import FT_WINDOW, NO_CHANGE, DensityScores, Lead, MapScores, Scores
from gsvm_gpu.validation.shapes import growth_shapes

WINDOWS = (*range(1, FT_WINDOW + 1), 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64)
DENSITY_SIGMA = 8.0
_COARSE_SIDE = 1000

type Pair = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Observation:
    """What happened, as bool grids. `scored` marks the cells with data at both dates."""

    start_urban: Array
    end_urban: Array
    scored: Array
    earlier: EarlierPeriod | None = None
    cell_size: CellSize = 1.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A forecast. `urban` and each of `runs` are bool grids of all urban land at the end."""

    urban: Array
    suitability: Array | None = None
    probability: Array | Callable[[], Array] | None = None
    runs: Iterable[Array] = ()


@dataclass(frozen=True, eq=False)
class Evaluation:
    observation: Observation
    candidates: Mapping[str, Candidate]
    maps: dict[str, MapScores]
    leads: dict[Pair, Lead]
    rules: list[str]
    block_side: int

    @property
    def pairs(self) -> list[tuple[Pair, DelongTest, Interval, Interval]]:
        return [
            (pair, lead.delong, lead.auc, lead.figure_of_merit)
            for pair, lead in self.leads.items()
            if lead.delong and lead.auc
        ]

    @cached_property
    def density(self) -> DensityScores:
        surfaces = {name: each.suitability for name, each in self.candidates.items()}
        return self._density(surfaces)[0]

    def scores(self, name: str) -> Scores:
        seen, candidate = self.observation, self.candidates[name]
        open_cells = seen.scored & ~seen.start_urban
        chances = candidate.probability
        chances = _without_gaps(chances() if callable(chances) else chances, open_cells)
        density, change, step = self._density(
            {"suitability": candidate.suitability, "probability": chances}
        )
        shapes = [
            growth_shapes(start=seen.start_urban, end=end, where=seen.scored)
            for ends in ([seen.end_urban, candidate.urban], candidate.runs)
            for end in ends
        ]
        return Scores(
            forecast=self.maps[name],
            baselines={each: self.maps[each] for each in (NO_CHANGE, *self.rules)},
            leads={rule: self.leads[name, rule] for rule in self.rules},
            block_side=self.block_side,
            observed_cells=self.maps[NO_CHANGE].change.misses,
            lost_cells=int((seen.scored & seen.start_urban & ~seen.end_urban).sum()),
            observed_shapes=shapes[0],
            forecast_shapes=shapes[1],
            run_shapes=tuple(shapes[2:]),
            calibration=None
            if chances is None
            else calibration(probability=chances, truth=seen.end_urban, where=open_cells),
            density=density,
            density_change=change,
            density_step=step,
        )

    def _density(self, surfaces: Mapping[str, Array]) -> tuple[DensityScores, Array, int]:
        seen = self.observation
        open_cells = seen.scored & ~seen.start_urban
        density = kernel_density(seen.end_urban & open_cells, DENSITY_SIGMA)
        found = {
            name: correlation(
                first=density, second=_without_gaps(each, open_cells), where=open_cells
            )
            for name, each in surfaces.items()
            if each is not None
        }
        step = -(-max(density.shape) // _COARSE_SIDE)
        if seen.earlier is None:
            return DensityScores(DENSITY_SIGMA, found), None, step
        density = density[::step, ::step].copy()
        before = kernel_density(seen.earlier.open_and_gained(seen.scored)[1], DENSITY_SIGMA)
        shift = density_change(
            earlier=before[::step, ::step], later=density, where=open_cells[::step, ::step]
        )
        scores = DensityScores(DENSITY_SIGMA, found, shift.correlation, shift.moved_share)
        return scores, shift.change, step


def evaluate(
    observation: Observation,
    candidates: Mapping[str, Candidate],
    *,
    seed: int = 0,
    count: int | None = None,
    extra_maps: Mapping[str, Array] = {},
    pairwise: bool = False,
) -> Evaluation:
    """Score forecasts, no change and the simple rules against what happened."""
    start, end, scored = observation.start_urban, observation.end_urban, observation.scored
    open_cells = scored & ~start
    if count is None:
        count = int((next(iter(candidates.values())).urban & open_cells).sum())
    rules = simple_rules(
        start_urban=start,
        scored=scored,
        count=count,
        earlier=observation.earlier,
        cell_size=observation.cell_size,
        seed=seed,
    )
    side = block_side_for(open_cells)
    surfaces = {
        name: _without_gaps(each.suitability, open_cells)
        for name, each in candidates.items()
        if each.suitability is not None
    } | {name: rule.ranking for name, rule in rules.items()}
    ranked = compare_rankings(scores=surfaces, truth=end, where=open_cells, block_side=side)
    areas = auc_intervals(ranked, seed=seed)
    forecasts = {name: each.urban for name, each in candidates.items()}
    placed = {name: rule.placed | start for name, rule in rules.items()}
    merits = figure_of_merit_intervals(
        forecasts=forecasts | placed, observed=end, where=open_cells, block_side=side, seed=seed
    )
    pairs = combinations([*candidates, *rules], 2) if pairwise else product(candidates, rules)
    leads = {pair: Lead(merits[pair], areas.get(pair), ranked.tests.get(pair)) for pair in pairs}
    maps = _score_maps(observation, forecasts | dict(extra_maps) | placed, ranked.curves)
    return Evaluation(observation, candidates, maps, leads, list(rules), side)


def _score_maps(
    seen: Observation, forecasts: Mapping[str, Array], curves: Mapping[str, RocCurve]
) -> dict[str, MapScores]:
    maps = {NO_CHANGE: seen.start_urban, **forecasts}
    fits = window_fits_of_each(
        observed=seen.end_urban, simulated=maps, where=seen.scored, windows=WINDOWS
    )

    def score(name: str) -> MapScores:
        counts = cross_table(
            start=seen.start_urban, observed=seen.end_urban, simulated=maps[name], where=seen.scored
        ).counts
        return MapScores(
            change=change_agreement_from_counts([counts[0], 0 * counts[0]]),
            open_cells=agreement_from_counts(counts[0]),
            whole_map=agreement_from_counts(counts.sum(axis=0)),
            kappa_simulation=change_agreement_from_counts(counts).kappa_simulation,
            fits=fits[name],
            null_resolution=null_resolution(simulated=fits[name], no_change=fits[NO_CHANGE]),
            roc=curves[name].thinned() if name in curves else None,
        )

    return {name: score(name) for name in maps}


def _without_gaps(surface: Array | None, open_cells: Array) -> Array | None:
    """Leaving out the open cells that a model gave no value would hide its misses there."""
    xp = backend_of(open_cells).xp
    if surface is None or not (gaps := xp.isnan(surface) & open_cells).any():
        return surface
    return xp.where(gaps, surface.min(where=open_cells & ~gaps, initial=0), surface)
