"""The stack of a study's drivers at any date, with each layer made once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gsvm_gpu.backends.cpu.threads import overlapped
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.drivers.transforms import TRANSFORMS
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import as_grid, as_mask
from gsvm_gpu.grids.layer import Dummy, Layer
from gsvm_gpu.io.layers import read_areas
from gsvm_gpu.io.scratch import Bits, spill_to_disk
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.drivers import DriverSpec
from gsvm_gpu.io.study.study import COVER, DISTANCE_TO_ROADS, DISTANCE_TO_URBAN
from gsvm_gpu.io.tables import match_key
from gsvm_gpu.progress import note, stage
from gsvm_gpu.workflows.derive import Scene, derive, fill

if TYPE_CHECKING:
    from gsvm_gpu.workflows.landscape import Landscape

MAX_DUMMIES = 32


@dataclass(frozen=True, eq=False)
class Made:
    """One declared driver: its layer, or one for each class, and the cells that were filled."""

    layers: dict[str, Layer]
    filled: Bits | None


class StudyDrivers:
    def __init__(self, landscape: "Landscape") -> None:
        self._landscape = landscape
        study = landscape.study
        self.specs = dict(study.drivers)
        if study.roads and not any(spec.of == "roads" for spec in self.specs.values()):
            self.specs.setdefault(DISTANCE_TO_ROADS, DriverSpec(of="roads", derive="distance"))
        self.specs[DISTANCE_TO_URBAN] = DriverSpec(of="urban", derive="distance")

    def stack(self, year: int, urban: np.ndarray | None, roads: np.ndarray | None) -> DriverStack:
        landscape, grid = self._landscape, self._landscape.grid
        observed = urban is None and roads is None
        latest = year if observed else min(year, landscape.study.simulate.period[0])
        base = max((date for date in landscape.years if date <= latest), default=year)
        scene = Scene(
            grid,
            landscape.exists(base),
            landscape.urban(base) if urban is None else as_mask(urban, "urban", grid.shape),
            landscape.land_map(base).classes,
            landscape.study.land.urban,
            landscape.roads(year) if roads is None else as_grid(roads, "roads", grid.shape),
        )

        def prepare(name: str) -> tuple[Made, np.ndarray | None]:
            spec = self.specs[name]
            file = spec.source(landscape.known_in(year))
            make = partial(self._make, name, file, scene)
            key = "driver", name, file, year if spec.changes else None
            made = landscape.once(key, None, make) if observed or not spec.changes else make()
            advance(1)
            return made, self._gaps(name, made.filled, scene, base) if made.filled else None

        with stage("Preparing drivers", len(self.specs)) as advance:
            prepared = overlapped(prepare, self.specs, grid.size)
        layers: dict[str, Layer] = {}
        filled: dict[str, np.ndarray] = {}
        for made, gaps in prepared:
            _add(layers, made.layers)
            if gaps is not None and gaps.size:
                filled |= dict.fromkeys(made.layers, gaps)
        _add(layers, self._cover(scene.classes))
        return DriverStack(grid.shape, layers, filled)

    def _make(self, name: str, file: LayerSpec | None, scene: Scene) -> Made:
        spec = self.specs[name]
        valid: np.ndarray | None
        if spec.categorical:
            assert file
            layers, valid = self._dummies(name, file)
        else:
            values, valid = derive(spec, file, scene)
            if spec.transform:
                values = TRANSFORMS[spec.transform](values)
            layers = {name: Bits(values) if values.dtype == bool else spill_to_disk(values)}
        return Made(layers, None if valid is None or valid.all() else Bits(~valid))

    def _gaps(self, name: str, filled: Bits, scene: Scene, year: int) -> np.ndarray:
        gaps = np.flatnonzero(filled.read() & scene.exists)
        if gaps.size == np.count_nonzero(scene.exists):
            raise InputError(
                f"{self._landscape.study.path}: the driver {name} has no data on any cell of the "
                f"{year} land map. Check its extent and nodata value."
            )
        if gaps.size:
            note(f"{name}: {gaps.size:,} cells of {year} lack data; they are filled, not sampled.")
        return gaps

    def _dummies(self, name: str, file: LayerSpec) -> tuple[dict[str, Layer], np.ndarray]:
        """The classes are those on the calibration's first date, whichever date is asked first."""
        landscape = self._landscape
        areas = read_areas(file, landscape.grid)

        def labels() -> list[str]:
            first = landscape.study.calibrate.period[0]
            first_file = self.specs[name].source(landscape.known_in(first))
            assert first_file
            known = areas if first_file == file else read_areas(first_file, landscape.grid)
            counts = count_classes(known.index, landscape.exists(first))
            counts.pop(0, None)
            return [known.names[number - 1] for number in _commonest(name, counts)]

        classes = landscape.once(("classes", name), None, labels)
        valid = areas.index > 0
        fill(file, areas.index, valid, landscape.grid)
        numbers = {match_key(label): number for number, label in enumerate(areas.names, 1)}
        index = spill_to_disk(areas.index)
        return {
            f"{name}_{label}": Dummy(index, numbers.get(match_key(label), 0)) for label in classes
        }, valid

    def _cover(self, classes: Layer) -> dict[str, Layer]:
        """A map with one open class has no cover: its dummy would be 1 on every candidate."""
        study = self._landscape.study
        counts = self._landscape.land_map(study.calibrate.period[0]).counts
        counts = {code: cells for code, cells in counts.items() if code not in study.land.urban}
        codes = _commonest(COVER, counts) if len(counts) > 1 else []
        return {f"{COVER}_{code}": Dummy(classes, code) for code in codes}


def _commonest(name: str, counts: Mapping[int, int]) -> list[int]:
    if len(counts) > MAX_DUMMIES:
        note(f"{name}: the {MAX_DUMMIES} commonest of {len(counts):,} classes are drivers.")
    return sorted(sorted(counts, key=lambda code: -counts[code])[:MAX_DUMMIES])


def _add(layers: dict[str, Layer], more: dict[str, Layer]) -> None:
    if twice := sorted(layers.keys() & more.keys()):
        raise InputError(f"Two drivers are called {twice[0]}. Rename yours under [drivers].")
    layers |= more
