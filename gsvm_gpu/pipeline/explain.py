"""What a report says about a fitted model: its searches, drivers and local coefficients."""

from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.pipeline.estimators import GLOBAL, LOCAL
from gsvm_gpu.pipeline.explanation import LocalCoefficients, search_curve, search_grid
from gsvm_gpu.pipeline.model import TransitionModel, select_columns
from gsvm_gpu.pipeline.scene import Scene

_MAP_SIDE = 400
_MAX_SHUFFLED = 4000


def explain(model: TransitionModel, scene: Scene) -> dict[str, Any]:
    """Host arrays and numbers, under the names that `ReportContent` gives them."""
    curves = [curve for part in model.parts.values() for curve in search_curve(part)]
    return {
        "search_curves": [*curves, *model.searches],
        "search_grids": search_grid(model.parts.get(GLOBAL)),
        "importance": importance(model, scene.backend),
        "importance_label": "Rise in the samples' mean squared error when a driver is shuffled",
        "local_coefficients": _local_coefficients(model, scene) if LOCAL in model.parts else None,
        "local_minus_global": None if model.weight is None else _local_minus_global(model, scene),
    }


def importance(model: TransitionModel, backend: Backend) -> dict[str, float]:
    """For each driver, how much the samples' mean squared error rises when it is shuffled."""
    random = np.random.default_rng(model.seed)
    samples = model.samples[random.permutation(len(model.samples.grew))[:_MAX_SHUFFLED]]
    values, coords, grew = map(backend.asarray, (samples.values, samples.coords, samples.grew))

    def error(shuffled: list[int]) -> float:
        table, order = values.copy(), backend.asarray(random.permutation(len(values)))
        for column in shuffled:
            table[:, column] = values[:, column][order]
        return float(((grew - model.at(backend, table, coords)) ** 2).mean(dtype=np.float64))

    least = error([])
    return {name: error(columns) - least for name, columns in model.columns.by_driver().items()}


def _local_coefficients(model: TransitionModel, scene: Scene) -> LocalCoefficients:
    rows, columns = np.divmod(model.samples.cells, scene.grid.shape[1])
    return LocalCoefficients(
        rows=rows, columns=columns, names=model.columns.names, values=model.parts[LOCAL].coef_
    )


def _local_minus_global(model: TransitionModel, scene: Scene) -> np.ndarray:
    """On every few rows and columns, which is all that a page can show."""
    backend, grid, step = scene.backend, scene.grid, -(-max(scene.grid.shape) // _MAP_SIDE)
    shown = scene.state.valid[::step, ::step] & ~scene.state.urban[::step, ::step]
    rows, columns = backend.xp.nonzero(shown)
    cells = (rows * grid.shape[1] + columns) * step
    inputs = select_columns(scene.drivers, model.columns).at(cells), grid.coordinates(cells)
    difference = backend.xp.full(shown.shape, np.nan, np.float32)
    local, global_ = (model.at(backend, *inputs, role) for role in (LOCAL, GLOBAL))
    difference[rows, columns] = local - global_
    return to_host(difference)
