"""The local models' coefficients as rasters."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cpu.threads import overlapped
from gsvm_gpu.drivers.distance import filled
from gsvm_gpu.grids.tiles import by_rows, cellwise
from gsvm_gpu.io.geotiff import write_raster
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.estimators import LOCAL
from gsvm_gpu.pipeline.model import TransitionModel
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.map_styles import coefficient_style

_LONGEST_NAME = 60


def _local_models(forecast: Forecast | ClassForecast) -> Iterator[tuple[str, TransitionModel]]:
    """Each model that has local parts, with the start of its files' names."""
    if isinstance(forecast, ClassForecast):
        for (source, target), each in forecast.fitted.models.items():
            if LOCAL in each.parts:
                yield f"{'any' if source is None else source}_to_{target}", each
    elif (model := forecast.fitted.transition) and LOCAL in model.parts:
        yield "local", model


def write_coefficients(folder: Path, land: Landscape, forecast: Forecast | ClassForecast) -> None:
    """Write a map for each driver. A cell takes the value of its nearest local model."""
    models, grid = dict(_local_models(forecast)), land.grid
    if not models:
        note(
            "output.local_coefficients: no maps were written, since this study's model has no "
            'local part. model.kind = "lgsvm" has one.'
        )
    valid = land.backend.download_mask(land.state(forecast.start.year).valid)
    for prefix, model in models.items():
        nearest = _nearest_samples(model.samples.cells, valid, grid.relative_cell_size)
        table = model.parts[LOCAL].coef_.T.astype(np.float32)
        names = _file_names(prefix, model.columns.names)

        def write(job: tuple[str, str, np.ndarray], nearest: Array = nearest) -> None:
            name, driver, coefficients = job
            path, style = folder / name, coefficient_style(driver, coefficients)
            path.parent.mkdir(exist_ok=True)
            values = cellwise(coefficients.__getitem__, nearest)
            write_raster(path, values, grid, nodata=np.nan, style=style, valid=valid)

        overlapped(write, list(zip(names, model.columns.names, table, strict=True)), grid.size)


def _nearest_samples(cells: np.ndarray, like: Array, cell_size: tuple[float, float]) -> Array:
    """A grid of the number of the sample that lies nearest on the ground."""
    width, order = like.shape[1], np.argsort(cells, kind="stable")
    rising = cells[order].astype(np.int64)

    def mark(rows: slice) -> np.ndarray:
        numbers = np.full((rows.stop - rows.start, width), -1, np.int32)
        own = slice(*rising.searchsorted([rows.start * width, rows.stop * width]))
        numbers.reshape(-1)[rising[own] - rows.start * width] = order[own]
        return numbers

    numbers = by_rows(mark, like, np.int32)
    return filled(numbers, numbers >= 0, cell_size)


def _file_names(prefix: str, drivers: Sequence[str]) -> list[str]:
    """Names that are safe on any system. Those that would be alike are numbered."""
    words = [re.sub(r"\W+", "_", each).strip("_").lower()[:_LONGEST_NAME] for each in drivers]
    return [
        f"coefficients/{prefix}_{word}{f'-{place}' * (words.count(word) > 1)}.tif"
        for place, word in enumerate(words, 1)
    ]
