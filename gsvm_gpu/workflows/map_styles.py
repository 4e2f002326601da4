"""What each raster among the results holds, and its colours in a GIS."""

import math

import numpy as np

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.tiles import over_tiles
from gsvm_gpu.io.styles import Style
from gsvm_gpu.report import colours

ALREADY_URBAN = -2
"""In year.tif, where 0 is land that is never developed and -1 is nodata."""
NOT_URBAN, OLD_URBAN, NEW_URBAN, LOST_URBAN = range(4)
"""The codes of growth.tif."""
NEW_URBAN_NAME = "New urban land"

_SHARE, _HEAT = "share of runs", (colours.NON_URBAN, *colours.WARM)
_RULES = {
    "Does not grow": colours.NON_URBAN,
    "Spontaneous growth": "#cc79a7",
    "New centre": "#009e73",
    "Edge growth": "#e69f00",
    "Growth along a road": "#0072b2",
}
_ROADS = {
    "No road": colours.NON_URBAN,
    "Second-grade road": colours.SPARSE_GROWTH,
    "First-grade road": colours.GROWTH,
    "Main road": colours.ROAD,
}
_URBAN = {"Not urban": colours.NON_URBAN, "Urban": colours.GROWTH}


def style_of(name: str, period: tuple[int, int], values: Array | None = None) -> Style:
    """The style of the map with this name. A scale with no fixed top ends where `values` do."""
    start, end = period
    match name:
        case "urban":
            return _classes(f"Urban land in {end}", _URBAN)
        case _ if name.startswith("runs/"):
            return _classes(f"Urban land in {end}, in a single run", _URBAN)
        case "growth":
            return growth_style(period, values is not None and _highest(values) == LOST_URBAN)
        case "year":
            legend = Legend(
                {ALREADY_URBAN: f"Already urban in {start}", 0: f"Not urban by {end}"},
                {ALREADY_URBAN: colours.URBAN, 0: colours.NON_URBAN},
            )
            legend = year_legend(period).over(legend)
            return Style("Year in which the cell becomes urban", "year", legend)
        case "predicted_roads":
            return _classes(f"Roads in {end}", _ROADS)
        case "growth_rule" | "rule":
            return _classes("SLEUTH rule that develops the cell most often", _RULES)
        case "probability":
            return Style(f"Probability of being urban in {end}", _SHARE, ramp=_HEAT)
        case "change_probability":
            return Style(f"Probability of a change of class by {end}", _SHARE, ramp=_HEAT)
        case "class_probability":
            return Style(f"Probability of each class in {end}", _SHARE, ramp=_HEAT)
        case "land_uncertainty":
            return Style(f"Runs that differ from the commonest class in {end}", _SHARE, ramp=_HEAT)
    description, unit, ramp = {
        "suitability": (f"Suitability for urban growth in {start}", "score", colours.COOL),
        "entropy": (f"Disagreement between runs in {end} (entropy)", "bits", _HEAT),
        "standard_error": ("Standard error of the probability", _SHARE, _HEAT),
    }[name]
    top = 1 if values is None else _highest(values)
    return Style(description, unit, ramp=ramp, limits=(0, _round_up(top)))


def _highest(values: Array) -> float:
    """NaN loses to any number."""
    tops = over_tiles(lambda rows: np.fmax.reduce(to_host(values[rows]), axis=None), values)
    return float(np.fmax.reduce(list(tops)))


def growth_codes(before: Array, after: Array) -> Array:
    """The codes of growth.tif, from where land is urban at the start and at the end."""
    changed = (before ^ after).view(np.uint8)
    return before.view(np.uint8) + changed * np.uint8(NEW_URBAN)


def growth_style(period: tuple[int, int], with_losses: bool = False) -> Style:
    start, end = period
    classes = {
        "Not urban": colours.NON_URBAN,
        f"Urban in {start}": colours.URBAN,
        NEW_URBAN_NAME: colours.GROWTH,
    } | ({"No longer urban": colours.HIT} if with_losses else {})
    return _classes(f"Urban growth from {start} to {end}", classes)


def land_style(legend: Legend, year: int) -> Style:
    return Style(f"Land class in {year}", "class", legend)


def year_legend(period: tuple[int, int]) -> Legend:
    """A colour for each simulated year."""
    years = range(period[0] + 1, period[1] + 1)
    shades = colours.along(colours.TIME, np.linspace(0, 1, len(years)))
    return Legend({year: str(year) for year in years}, dict(zip(years, shades, strict=True)))


def coefficient_style(driver: str, coefficients: np.ndarray) -> Style:
    """White is 0. The largest 2% lie beyond the scale, or they would leave the rest one colour."""
    sizes = np.abs(coefficients[coefficients != 0])
    top = _round_up(np.quantile(sizes, 0.98) if sizes.size else 1)
    description, unit = f"Local coefficient of {driver}", "per range of the driver"
    return Style(description, unit, ramp=colours.DIVERGING, limits=(-top, top))


def _classes(description: str, colour_by_name: dict[str, str]) -> Style:
    """The codes count from 0."""
    names, shades = dict(enumerate(colour_by_name)), dict(enumerate(colour_by_name.values()))
    return Style(description, "class", Legend(names, shades))


def _round_up(top: float) -> float:
    """To one significant digit. 1 serves for a map of nothing but 0 or nodata."""
    if not 0 < top < math.inf:
        return 1
    digit = 10.0 ** math.floor(math.log10(top))
    return float(f"{math.ceil(round(top / digit, 4)) * digit:.2g}")
