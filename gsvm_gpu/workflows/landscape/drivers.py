"""A study's drivers, one at a time and as a stack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.drivers.transforms import TRANSFORMS
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import LandState, count_cells
from gsvm_gpu.grids.layer import Dummy, Layer
from gsvm_gpu.grids.tiles import cellwise, is_tiled
from gsvm_gpu.io.scratch import spill_to_disk
from gsvm_gpu.io.study import LayerSpec, Study
from gsvm_gpu.io.study.drivers import DriverSpec
from gsvm_gpu.io.tables import match_key
from gsvm_gpu.pipeline.settings import COVER, DISTANCE_TO_URBAN
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape.constraints import read_zones
from gsvm_gpu.workflows.landscape.derive import Sources, derive
from gsvm_gpu.workflows.landscape.land_maps import LandMap
from gsvm_gpu.workflows.landscape.surfaces import fill

MAX_DUMMIES = 32
_JOINS = {
    "distance": np.minimum,
    "cost_distance": np.minimum,
    "buffer": np.maximum,
    "density": np.add,
}
_STRAY_SHARE = 0.05  # Of the land: what two clips by one boundary may differ by.
_TO_URBAN, _TO_ROADS = (DriverSpec(of=of, derive="distance") for of in ("urban", "roads"))


@dataclass(frozen=True, eq=False)
class Driver:
    """One declared driver: its layer, or one for each class, and the cells that had no data."""

    layers: dict[str, Layer]
    filled: Layer | None
    gaps_may_be_zero: bool = False
    doubtful_frame: float | None = None


def all_drivers(study: Study) -> dict[str, DriverSpec]:
    """The study's own drivers, then the distances to roads and to urban land."""
    specs = dict(study.drivers)
    if study.roads and not any(spec.of == "roads" for spec in specs.values()):
        specs.setdefault("distance_to_roads", _TO_ROADS)
    return specs | {DISTANCE_TO_URBAN: _TO_URBAN} if study.land.urban else specs


def make_driver(
    name: str,
    spec: DriverSpec,
    file: LayerSpec | None,
    sources: Sources | None,
    lands: Sequence[LandMap],
    grid: Grid,
    backend: Backend,
) -> Driver:
    """Given `lands`, the driver is needed only where they have data."""
    needed = [land.valid for land in lands]
    values, valid, doubtful_frame = derive(spec, file, sources, grid, backend, needed)
    for place in spec.planned:
        planned = derive(spec, place, sources, grid, backend).values
        values = cellwise(_JOINS[spec.derive or ""], values, planned)
    if spec.transform:
        values = cellwise(TRANSFORMS[spec.transform], values)
    may_be_zero = spec.reads_amounts and not spec.gaps
    return Driver({name: spill_to_disk(values)}, _gaps(valid), may_be_zero, doubtful_frame)


def make_dummies(
    name: str, file: LayerSpec, first_file: LayerSpec, first: LandMap, grid: Grid, backend: Backend
) -> Driver:
    """A dummy for each class that `first_file` has on the land of the `first` calibration map."""
    areas = read_zones(file, grid, backend)
    known = areas if first_file == file else read_zones(first_file, grid, backend)
    counts = count_classes(known.index, first.valid.read(slice(None)))
    counts.pop(0, None)
    labels = [known.names[number - 1] for number in _commonest(name, counts)]
    valid = areas.index > 0
    numbers = {match_key(label): number for number, label in enumerate(areas.names, 1)}
    index = spill_to_disk(fill(file, areas.index, valid, grid))
    layers = {f"{name}_{label}": Dummy(index, numbers.get(match_key(label), 0)) for label in labels}
    return Driver(dict(layers), _gaps(valid))


def stack_drivers(
    drivers: Mapping[str, Driver],
    state: LandState,
    cover: Mapping[int, int],
    grid: Grid,
    backend: Backend,
) -> DriverStack:
    """The drivers, then a dummy for each class that `cover` counts the cells of."""
    codes = _commonest(COVER, cover) if len(cover) > 1 else []  # A lone class would say nothing.
    dummies = Driver({f"{COVER}_{code}": Dummy(state.classes, code) for code in codes}, None)
    layers, filled = dict[str, Layer](), dict[str, Array]()
    for name, driver in [*drivers.items(), (COVER, dummies)]:
        if twice := sorted(layers.keys() & driver.layers.keys()):
            raise InputError(f"Two drivers are called {twice[0]}. Rename yours under [drivers].")
        layers |= driver.layers
        if not driver.filled:
            continue
        gaps = driver.filled.read(slice(None)) & state.valid
        if not (count := count_cells(gaps)):
            continue
        share = count / count_cells(state.valid)
        if share == 1:
            raise InputError(
                f"The driver {name} has no data on any cell of {state.source}. Check its extent "
                "and nodata value."
            )
        if driver.gaps_may_be_zero and share > 0.5:
            raise InputError(
                f"The driver {name} has no data on {share:.0%} of the land. If that means that "
                f'there is none, add gaps = "zero" to drivers.{name}. If it is unknown, add '
                'gaps = "nearest".'
            )
        if (value := driver.doubtful_frame) is not None and share > _STRAY_SHARE:
            raise InputError(
                f"The driver {name} has a frame of {value} that covers {share:.0%} of the land. If "
                f"it marks missing data, add nodata = {value} to drivers.{name}. If it is a value, "
                'add the true nodata, or nodata = "none".'
            )
        cells = gaps if is_tiled(gaps) else backend.xp.flatnonzero(gaps)  # Whichever is smaller.
        filled |= dict.fromkeys(driver.layers, cells)
        note(
            f"{count:,} cells of {state.year} have no value in {name}. They take the nearest "
            "value, and are left out of training."
        )
    return DriverStack(grid.shape, layers, filled, backend=backend, like=state.valid)


def _gaps(valid: Array | None) -> Layer | None:
    return None if valid is None or valid.all() else spill_to_disk(~valid)


def _commonest(name: str, counts: Mapping[int, int]) -> list[int]:
    if len(counts) > MAX_DUMMIES:
        note(
            f"The driver {name} has {len(counts):,} classes, and only the {MAX_DUMMIES} commonest "
            "are used. To use the rest, merge some classes."
        )
    return sorted(sorted(counts, key=lambda code: -counts[code])[:MAX_DUMMIES])
