"""From two land maps to a fitted suitability model."""

from dataclasses import replace
from typing import Any

import numpy as np

import gsvm_gpu
from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.moore import LIMITS, MooreRule
from gsvm_gpu.io.study.model import ModelSettings
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.content import SearchCurve
from gsvm_gpu.suitability.sampling import draw_spaced_cells
from gsvm_gpu.workflows.features import (
    WRONG_CLASS,
    Change,
    change_between,
    driver_of_each_column,
    model_drivers,
)
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import Columns, GrowthModel, Samples, fit_estimator


def make_estimator(settings: ModelSettings, device: str, seed: int) -> Any:
    """The unfitted estimator that `settings.kind` names."""
    searched: dict[str, Any] = {"cv": settings.folds, "random_state": seed, "device": device}
    around: dict[str, Any] = {"bandwidth": settings.bandwidth, "n_models": settings.n_models}
    match settings.kind:
        case "lgsvm":
            return gsvm_gpu.LGSVM(
                settings.C,
                settings.gamma,
                local_C=settings.local_C,
                C_per_model=settings.C_per_model,
                weight=settings.weight,
                **around,
                **searched,
            )
        case "global_svm":
            return gsvm_gpu.GlobalSVM(settings.C, settings.gamma, **searched)
        case "local_svm":
            return gsvm_gpu.LocalSVM(
                C=settings.local_C, C_per_model=settings.C_per_model, device=device, **around
            )
        case "local_logistic":
            return gsvm_gpu.LocalLogistic(C=settings.local_C, device=device, **around)
        case "simweight":
            return gsvm_gpu.SimWeight(settings.n_neighbors, device=device)
        case "logistic":
            from sklearn.linear_model import LogisticRegression

            return LogisticRegression(max_iter=1000)
        case "forest":
            from sklearn.ensemble import RandomForestClassifier

            return RandomForestClassifier(min_samples_leaf=5, random_state=seed % 2**32)


def draw_samples(
    land: Landscape, change: Change, drivers: DriverStack, seed: int
) -> tuple[Samples, float]:
    """Cells that grew and cells that did not, and the mean area of a growth patch in cells."""
    settings, random = land.study.model, np.random.default_rng(seed)
    drawn = []
    for grew in (True, False):
        allowed = change.gained.copy() if grew else change.could_gain > change.gained
        allowed.flat[drivers.gaps] = False
        drawn.append(
            draw_spaced_cells(
                allowed,
                settings.samples,
                random,
                spacing=settings.spacing,
                cell_size=land.grid.cell_size,
            )
        )
    gained, patches, count = change.patches()
    cells, grown = np.concatenate(drawn), patches[np.searchsorted(gained, drawn[0])]
    patch = np.concatenate([1 + grown, -1 - np.arange(len(drawn[1]))])
    samples = Samples(cells, drivers.at(cells), patch > 0, land.grid.coordinates(cells), patch)
    return samples, len(gained) / max(count, 1)


def train(
    land: Landscape, backend: Backend, estimator: Any = None
) -> tuple[GrowthModel, list[SearchCurve]]:
    """Fit the study's model, or `estimator`, to the calibration period.

    Settings that need a simulation to choose are left at the middle of their lists.
    """
    study, settings = land.study, land.study.model
    seed = study.simulate.seed if settings.sample_seed is None else settings.sample_seed
    period = study.calibrate.period
    with stage("Drawing samples"):
        change = change_between(land, *period)
        _check_change(land, change)
        drivers = model_drivers(land, period[0], urban_density=settings.urban_density)
        samples, patch_area = draw_samples(land, change, drivers, seed)
        _check_samples(land, samples)
    low, span = samples.values.min(axis=0), np.ptp(samples.values, axis=0)
    columns = Columns(drivers.names, driver_of_each_column(drivers), low, span)
    curves = []
    if settings.select_drivers:
        columns, samples, curve = _select_drivers(columns, samples, settings, backend, seed)
        curves.append(curve)

    kind = settings.kind if estimator is None else type(estimator).__name__
    if kind == "simweight":  # It standardises by itself, and scaling would blur its exact ties.
        columns = replace(columns, low=0 * columns.low, span=np.ones_like(columns.span))
    if estimator is None:
        judged_later = not settings.held_out or earlier_period(land)
        fixed = {"weight": (middle(settings.weight),)} if judged_later else {}
        estimator = make_estimator(settings.model_copy(update=fixed), backend.name, seed)
    with stage("Fitting the model"):
        estimator = fit_estimator(estimator, columns, samples, by_patch=settings.held_out)
    parcel = min(round(patch_area**0.5), LIMITS["parcel"])
    rule = MooreRule(
        middle(settings.alpha),
        middle(settings.strength),
        settings.reach,
        parcel if settings.parcel is None else settings.parcel,
    )
    traits = settings.urban_density, settings.past_growth
    return GrowthModel(kind, estimator, columns, samples, period, *traits, rule, seed), curves


def middle(values: tuple[float, ...]) -> float:
    return values[len(values) // 2]


def earlier_period(land: Landscape) -> tuple[int, int] | None:
    """The period just before the calibration period, if it has maps, drivers and some growth."""
    study, end = land.study, land.study.calibrate.period[0]
    dated = [each.maps for each in (*study.drivers.values(), study.roads) if each and each.maps]
    start = max((year for year in land.years if year < end), default=None)
    if start is None or any(min(maps) > start for maps in dated):
        return None
    enough = np.count_nonzero(change_between(land, start, end).gained) >= study.model.folds
    return (start, end) if enough else None


def _check_change(land: Landscape, change: Change) -> None:
    first, second = land.study.calibrate.period
    gained, could_gain = np.count_nonzero(change.gained), np.count_nonzero(change.could_gain)
    maps = land.study.land.maps
    if not gained:
        raise InputError(
            f"None of the {could_gain:,} cells that are open in {maps[first].path} is urban in "
            f"{maps[second].path}; a model needs growth to learn from. Check land.urban, each "
            "map's nodata and calibrate.period."
        )
    if gained == could_gain:
        raise InputError(
            f"All {could_gain:,} cells that are open in {maps[first].path} are urban or nodata in "
            f"{maps[second].path}; a model also needs land that stayed open. Check land.urban, "
            "and that nodata is not the code for open land."
        )
    if change.lost is not None and (lost := np.count_nonzero(change.lost)) > gained:
        vanished = f"{lost:,} urban cells vanish in {first}-{second}, against {gained:,} gained."
        note(f"{vanished} {WRONG_CLASS}")


def _check_samples(land: Landscape, samples: Samples) -> None:
    settings, grew = land.study.model, int(samples.grew.sum())
    stayed = len(samples.grew) - grew
    if not grew or not stayed:
        raise InputError(
            f"{land.study.path}: every cell that {'stayed open' if grew else 'grew'} lies in a gap "
            "of some driver, so none can be sampled. `gsvm check` shows each driver's gaps."
        )
    if min(grew, stayed) < settings.samples:
        cause = (
            f"A spacing of {settings.spacing:g} m allows" if settings.spacing else "The maps give"
        )
        note(
            f"{cause} {grew:,} samples that grew and {stayed:,} that did not, of the "
            f"{settings.samples:,} wanted of each."
        )


def _select_drivers(
    columns: Columns, samples: Samples, settings: ModelSettings, backend: Backend, seed: int
) -> tuple[Columns, Samples, SearchCurve]:
    from gsvm_gpu.suitability.selection import select_forward

    with stage("Selecting drivers"):
        found = select_forward(
            columns.scale(samples.values),
            samples.grew,
            columns=columns.by_driver(),
            C=middle(settings.C),
            gamma=middle(settings.gamma),
            cv=settings.folds,
            groups=samples.patch if settings.held_out else None,
            random_state=seed,
            device=backend.name,
        )
    note(f"Drivers by rank: {', '.join(found.order)}. The first {len(found.best)} are kept.")
    kept = [at for at, driver in enumerate(columns.drivers) if driver in found.best]
    names, drivers = (tuple(each[at] for at in kept) for each in (columns.names, columns.drivers))
    curve = SearchCurve(
        title="Forward selection",
        x_label="Drivers",
        y_label="Mean squared error",
        x=np.arange(1, len(found.order) + 1),
        series={"Cross-validation": found.scores},
        chosen=len(found.best),
    )
    columns = Columns(names, drivers, columns.low[kept], columns.span[kept])
    return columns, replace(samples, values=samples.values[:, kept]), curve
