"""A study's own land maps as SLEUTH's land cover."""

from dataclasses import replace

import numpy as np

from gsvm_gpu.backends import to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.growth.sleuth.land_cover import LandCover, LandForecast, LandLayers, decoded
from gsvm_gpu.pipeline.region import Region, previous_state
from gsvm_gpu.pipeline.simulation import Forecast


def learning_states(region: Region) -> tuple[LandState, LandState]:
    """The start map and the one before it. With none before, the calibration's last one."""
    start = region.state(region.settings.period[0])
    if earlier := previous_state(region, start.year):
        return earlier, start
    return start, region.state(region.settings.calibration_period[1])


def land_cover_of(region: Region) -> LandCover:
    """New urban land gets the first urban code, and the other urban classes are fixed."""
    settings, (first, second) = region.settings.sleuth.land_cover, learning_states(region)
    return LandCover(
        maps={each.year: each.classes.read(np.s_[:, :]) for each in (first, second)},
        urban=region.urban_codes[0],
        fixed=(*region.urban_codes, *(settings.fixed if settings else ())),
        valid=first.valid & second.valid,
    )


def check_land_cover(region: Region) -> None:
    cover = land_cover_of(region)
    try:
        codes = LandLayers.checked(cover, dict(cover.maps), cover.valid).codes
        if absent := set(cover.fixed) - {*codes, *region.urban_codes}:
            raise InputError(
                f"fixed has {min(absent)}, which is on no land map; expected classes of the maps: "
                f"{codes}."
            )
    except InputError as error:
        raise InputError(f"sleuth.land_cover: {error}") from error


def land_map(runs: LandForecast, forecast: Forecast, urban_code: int) -> np.ndarray:
    """The forecast's urban land, and elsewhere the commonest class that is not urban.

    Old urban land keeps its code, and so does a cell that no run gives such a class.
    """
    counts = runs.counts.copy()
    counts[runs.codes.index(urban_code)] = 0
    numbers, start = replace(runs, counts=counts).leading, forecast.start
    before = to_host(start.classes.read(np.s_[:, :]))
    land = np.where(numbers > 0, decoded(numbers, runs.codes, urban_code), before)
    land.reshape(-1)[to_host(forecast.new.within(slice(None)).cells)] = urban_code
    return land
