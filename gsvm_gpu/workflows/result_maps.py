"""A forecast's maps as arrays, each made when it is first asked for."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.errors import import_extra
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.tiles import is_tiled, whole
from gsvm_gpu.io.geotiff import class_type
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.study.layers import paths_in
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.report import colours
from gsvm_gpu.workflows import class_outputs, outputs
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.map_styles import ALREADY_URBAN
from gsvm_gpu.workflows.result_files import MapFile

DESCRIPTIONS = {
    "urban": "Urban land at the end of the forecast",
    "probability": "Share of runs in which the cell ends urban",
    "suitability": "Suitability for urban growth",
    "year": "Year in which the cell becomes urban",
    "land": "Land class at the end of the forecast",
    "class_probability": "Share of runs in which the cell ends in each class",
}


class ForecastMaps(Mapping[str, Array]):
    """Each map by name, with the values of its GeoTIFF.

    They stay on the GPU if a layer was given there. On the host, maps of whole numbers are masked.
    Those of a region that was worked on in tiles are read from their files, if it has any: they
    lie in `staged` now, and will lie in `out`.
    """

    def __init__(
        self,
        land: Landscape,
        forecast: Forecast | ClassForecast,
        staged: Path | None = None,
        out: Path | None = None,
    ) -> None:
        self.grid, self.period = land.grid, land.settings.period
        self.legend, self._made = Legend(), dict[str, Array]()
        on_gpu = any(isinstance(p, InMemory) and p.is_on_gpu for p in paths_in(land.study))
        self._backend = land.backend if on_gpu else Backend("cpu")
        self._makers: dict[str, Callable[[], Array]] = {}
        self._files: dict[str, MapFile] = {}
        self._valid = land.state(self.period[0]).valid
        if land.urban_codes:
            urban = "urban", "probability", "suitability", "year"
            self._makers |= {name: partial(_urban_map, forecast, name) for name in urban}
        if isinstance(forecast, ClassForecast):
            self.legend = land.legend.of(class_outputs.mapped_codes(land, forecast))
            self._makers["land"] = forecast.land
            self._makers["class_probability"] = partial(_shares, forecast, list(self.legend.names))
        elif forecast.land_cover:
            years = *land.settings.calibration_period, self.period[0]
            self.legend = land.legend.of({c for y in years for c in land.land_map(y).counts})
            self._makers["land"] = forecast.land_cover
        if staged and out and is_tiled(self._valid):  # The tiles go when the command ends.
            self._files = {name: MapFile(f"{name}.tif", staged, out) for name in self}
            self._makers, self._valid = {name: self._files[name].read for name in self}, None

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __getitem__(self, name: str) -> Array:
        if name not in self._made:
            values = self._backend.asarray(self._with_nodata(name, whole))
            self._made[name] = self._masked(name, values) if self._backend.xp is np else values
        return self._made[name]

    def _with_nodata(self, name: str, part: Callable[[Array], Array]) -> Array:
        """The array that `part` takes from a map, as its file has it."""
        made = self._makers[name]()
        if self._files:
            return made
        backend = backend_of(self._valid)
        values = backend.asarray(
            backend.xp.stack(list(map(part, made))) if isinstance(made, list) else part(made)
        )
        kind, nodata = self._storage(name, values.dtype)
        return backend.xp.where(
            part(self._valid), values.astype(kind, copy=False), kind.type(nodata)
        )

    def _masked(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "f":
            return values
        nodata = self._storage(name, values.dtype)[1]
        return np.ma.array(values, mask=values == nodata, fill_value=nodata)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the maps or names their files, and not the models that made them."""
        if self._files:
            return vars(self)
        return vars(self) | {"_made": dict(self), "_makers": dict.fromkeys(self), "_valid": None}

    def _storage(self, name: str, dtype: np.dtype) -> tuple[np.dtype, float]:
        """The type and the nodata value of a map's file."""
        if name == "land":
            return class_type(self.legend.names)
        return np.dtype("u1") if dtype.kind == "b" else dtype, outputs.NODATA[dtype.name]

    def thinned(self, name: str, side: int) -> np.ma.MaskedArray:
        """Every nth cell of a map, on the host, so that it is at most `side` cells long."""
        step = math.ceil(max(self.grid.shape) / side)
        if self._files:
            values = self._files[name].thinned(step)
        elif name in self._made:
            values = self._made[name][::step, ::step]
        else:
            values = self._with_nodata(name, lambda grid: grid[::step, ::step])
        values = to_host(values)
        nodata = self._storage(name, values.dtype)[1]
        return np.ma.array(values, mask=(values == nodata) | (values != values))

    def picture(self, name: str, side: int) -> tuple[np.ndarray, Legend]:
        """The "urban" or the "land" map as RGBA bytes, and what its colours mean."""
        codes, legend = self.thinned(name, side), self.legend
        if name == "urban":
            codes = codes * (2 - (self.thinned("year", side).data == ALREADY_URBAN))
            names = "Not urban", f"Urban in {self.period[0]}", f"New by {self.period[1]}"
            paints = colours.NON_URBAN, colours.URBAN, colours.GROWTH
            legend = Legend(dict(enumerate(names)), dict(enumerate(paints)))
        picture = np.zeros((*codes.shape, 4), np.uint8)
        for code, colour in legend.colours.items():
            picture[(codes == code).filled(False)] = *colours.channels([colour])[0], 255
        return picture, legend

    def to_xarray(self) -> Any:
        import_extra("rioxarray", "xarray", "to_xarray")
        import xarray

        (height, width), place = self.grid.shape, self.grid.transform
        dataset = xarray.Dataset(attrs={"start_year": self.period[0], "end_year": self.period[1]})
        if not place.b and not place.d:  # On a turned grid, x and y vary with both axes.
            dataset.coords["y"] = place.f + place.e * (np.arange(height) + 0.5)
            dataset.coords["x"] = place.c + place.a * (np.arange(width) + 0.5)
        for name, values in self.items():
            about: dict[str, Any] = {"long_name": DESCRIPTIONS[name]}
            about["_FillValue"] = values.dtype.type(self._storage(name, values.dtype)[1])
            if name == "land":  # As the CF conventions name classes.
                words = ("_".join(each.split()) for each in self.legend.names.values())
                about["flag_values"] = np.array(list(self.legend.names), values.dtype)
                about["flag_meanings"] = " ".join(words)
            dataset[name] = ("class", "y", "x")[-values.ndim :], to_host(values), about
        if "class" in dataset.dims:
            dataset.coords["class"] = list(self.legend.names)
            dataset.coords["class_name"] = "class", list(self.legend.names.values())
        if self.grid.crs:
            dataset.rio.write_crs(self.grid.crs, inplace=True)
        return dataset.rio.write_transform(place, inplace=True)


def _urban_map(forecast: Forecast | ClassForecast, name: str) -> Array:
    urban = forecast.urban_view() if isinstance(forecast, ClassForecast) else forecast
    return outputs.forecast_maps(urban)[name]()


def _shares(forecast: ClassForecast, codes: list[int]) -> list[Array]:
    return [forecast.probability(code) for code in codes]
