"""Scoring a forecast beside no change and two rules that use no drivers."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.grids.checks import CellSize, as_mask
from gsvm_gpu.pipeline.rules import EarlierPeriod, best_cells, simple_rules
from gsvm_gpu.validation.agreement import (
    agreement_from_counts,
    change_agreement_from_counts,
    cross_table,
)
from gsvm_gpu.validation.blocks import block_side_for
from gsvm_gpu.validation.bootstrap import auc_intervals, figure_of_merit_intervals
from gsvm_gpu.validation.calibration import calibration
from gsvm_gpu.validation.density import correlation, density_change
from gsvm_gpu.validation.resolution import null_resolution, window_fits_of_each
from gsvm_gpu.validation.roc import RocCurve, compare_rankings
from gsvm_gpu.validation.scores import (
    FT_WINDOW,
    NEAREST_URBAN,
    NO_CHANGE,
    PAST_GROWTH,
    DensityScores,
    Lead,
    MapScores,
    Scores,
)
from gsvm_gpu.validation.shapes import growth_shapes

__all__ = ["Earlier", "best_cells", "score_forecast", "simple_rules"]
Earlier = EarlierPeriod
WINDOWS = (*range(1, FT_WINDOW + 1), 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64)
DENSITY_SIGMA = 8.0
_COARSE_SIDE = 1000
_CELLS_RANKED_TOGETHER = 30_000_000
_FORECAST = "forecast"


def score_maps(
    *,
    start_urban: np.ndarray,
    observed: np.ndarray,
    scored: np.ndarray,
    forecasts: Mapping[str, np.ndarray],
    curves: Mapping[str, RocCurve] | None = None,
) -> dict[str, MapScores]:
    """Score bool maps of urban land at the end, and no change with them, as `no_change`."""
    maps = {NO_CHANGE: start_urban, **forecasts}
    fits = window_fits_of_each(observed=observed, simulated=maps, where=scored, windows=WINDOWS)

    def score(name: str) -> MapScores:
        counts = cross_table(
            start=start_urban, observed=observed, simulated=maps[name], where=scored
        ).counts
        return MapScores(
            change=change_agreement_from_counts([counts[0], np.zeros_like(counts[0])]),
            open_cells=agreement_from_counts(counts[0]),
            whole_map=agreement_from_counts(counts.sum(axis=0)),
            kappa_simulation=change_agreement_from_counts(counts).kappa_simulation,
            fits=fits[name],
            null_resolution=null_resolution(simulated=fits[name], no_change=fits[NO_CHANGE]),
            roc=curves[name].thinned() if curves and name in curves else None,
        )

    return dict(zip(maps, map_threads(score, maps), strict=True))


def score_forecast(
    *,
    start_urban: np.ndarray,
    observed: np.ndarray,
    scored: np.ndarray,
    forecast: np.ndarray,
    suitability: np.ndarray | None = None,
    probability: np.ndarray | Callable[[], np.ndarray] | None = None,
    runs: Iterable[np.ndarray] = (),
    earlier: EarlierPeriod | None = None,
    cell_size: CellSize = 1.0,
    seed: int = 0,
) -> Scores:
    """Every measure of one forecast, with the simple rules placing as many cells as it does.

    `start_urban`, `observed`, `forecast` and each of `runs` are bool grids of all urban land.
    `scored` marks the cells with data at both dates. To keep memory low, `runs` may be a generator
    and `probability` a function that makes it. A NaN in `suitability` ranks last, and one in
    `probability` counts as 0.
    """
    scored = as_mask(scored, "scored")
    start_urban = as_mask(start_urban, "start_urban", scored.shape)
    observed = as_mask(observed, "observed", scored.shape)
    forecast = as_mask(forecast, "forecast", scored.shape)
    open_cells = scored > start_urban
    suitability = _without_gaps(suitability, open_cells)
    side = block_side_for(open_cells)
    rivals, curves, leads = dict[str, np.ndarray](), dict[str, RocCurve](), {}

    def race(names: list[str]) -> None:
        rules = simple_rules(
            start_urban=start_urban,
            scored=scored,
            count=int(np.count_nonzero(forecast & open_cells)),
            earlier=earlier,
            cell_size=cell_size,
            seed=seed,
            names=names,
        )
        rankings = compare_rankings(
            scores=({} if suitability is None else {_FORECAST: suitability})
            | {name: rule.ranking for name, rule in rules.items()},
            truth=observed,
            where=open_cells,
            block_side=side,
        )
        curves.update({name: curve.thinned() for name, curve in rankings.curves.items()})
        placed = {
            name: np.logical_or(rule.placed, start_urban, out=rule.placed)
            for name, rule in rules.items()
        }
        rivals.update(placed)
        merits = figure_of_merit_intervals(
            forecasts={_FORECAST: forecast} | placed,
            observed=observed,
            where=open_cells,
            block_side=side,
            seed=seed,
        )
        areas = auc_intervals(rankings, seed=seed)
        for name in rules:
            pair = _FORECAST, name
            leads[name] = Lead(merits[pair], areas.get(pair), rankings.tests.get(pair))

    # Together the rules share the suitability's ranking; apart they need less memory.
    names = [NEAREST_URBAN, PAST_GROWTH] if earlier else [NEAREST_URBAN]
    for group in (
        [names] if scored.size <= _CELLS_RANKED_TOGETHER else [[name] for name in names[::-1]]
    ):
        race(group)
    by_map = score_maps(
        start_urban=start_urban,
        observed=observed,
        scored=scored,
        forecasts={_FORECAST: forecast} | {name: rivals[name] for name in names},
        curves=curves,
    )
    rivals.clear()

    probability = _without_gaps(probability() if callable(probability) else probability, open_cells)
    surfaces = {"suitability": suitability, "probability": probability}
    density, change, step = density_scores(
        gained=observed & open_cells,
        open_cells=open_cells,
        surfaces={name: each for name, each in surfaces.items() if each is not None},
        gained_earlier=earlier.open_and_gained(scored)[1] if earlier else None,
    )
    return Scores(
        forecast=by_map.pop(_FORECAST),
        baselines=by_map,
        leads={name: leads[name] for name in names},
        block_side=side,
        observed_cells=by_map[NO_CHANGE].change.misses,
        lost_cells=int(np.count_nonzero(scored & (start_urban > observed))),
        observed_shapes=growth_shapes(start=start_urban, end=observed, where=scored),
        forecast_shapes=growth_shapes(start=start_urban, end=forecast, where=scored),
        run_shapes=tuple(growth_shapes(start=start_urban, end=run, where=scored) for run in runs),
        calibration=None
        if probability is None
        else calibration(probability=probability, truth=observed, where=open_cells),
        density=density,
        density_change=change,
        density_step=step,
    )


def density_scores(
    *,
    gained: np.ndarray,
    open_cells: np.ndarray,
    surfaces: Mapping[str, np.ndarray],
    gained_earlier: np.ndarray | None = None,
    sigma: float = DENSITY_SIGMA,
) -> tuple[DensityScores, np.ndarray | None, int]:
    """The kernel density of growth against each surface, and against an earlier period's.

    The two periods are compared on every step-th row and column, at most 1,000 of each. The map
    of their difference and the step are returned too.
    """
    density = kernel_density(gained, sigma)
    with_surfaces = {
        name: correlation(first=density, second=surface, where=open_cells)
        for name, surface in surfaces.items()
    }
    step = -(-max(gained.shape) // _COARSE_SIDE)
    if gained_earlier is None:
        return DensityScores(sigma, with_surfaces), None, step
    coarse = np.s_[::step, ::step]
    density = density[coarse].copy()
    shift = density_change(
        earlier=kernel_density(gained_earlier, sigma)[coarse],
        later=density,
        where=open_cells[coarse],
    )
    scores = DensityScores(sigma, with_surfaces, shift.correlation, shift.moved_share)
    return scores, shift.change, step


def _without_gaps(surface: np.ndarray | None, open_cells: np.ndarray) -> np.ndarray | None:
    """Leaving out the open cells that a model gave no value would hide its misses there."""
    if surface is None or not (gaps := np.isnan(surface) & open_cells).any():
        return surface
    return np.where(gaps, surface.min(where=open_cells & ~gaps, initial=0), surface)
