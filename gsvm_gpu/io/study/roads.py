"""The [roads] table."""

from typing import Literal, Self

from pydantic import model_validator

from gsvm_gpu.io.study.layers import Codes, Dated, LayerSpec, Year
from gsvm_gpu.pipeline.settings.section import Amount, Section


def is_openstreetmap(spec: LayerSpec) -> bool:
    return spec.path.suffix.lower() in (".osm", ".pbf")


def as_roads(spec: LayerSpec, field: str | None = None) -> LayerSpec:
    """A road layer with its defaults. OpenStreetMap's roads are its lines with a highway tag."""
    if is_openstreetmap(spec):
        spec, field = spec.model_copy(update={"layer": spec.layer or "lines"}), field or "highway"
    return spec.model_copy(update={"field": spec.field or field}) if spec.is_vector else spec


class PlannedRoad(LayerSpec):
    year: Year
    level: Literal["main", "first", "second"] = "main"


class RoadGrowthSettings(Section):
    """Metres a year. A rate that is left out is measured between two road maps."""

    extend: Amount | None = None
    to_main: Amount | None = None
    to_first: Amount | None = None


class RoadSettings(Section):
    maps: Dated
    field: str | None = None
    main: Codes | None = None
    first: Codes | None = None
    second: Codes | None = None
    planned: tuple[PlannedRoad, ...] = ()
    grow: bool = False
    elevation: LayerSpec | None = None
    rates: RoadGrowthSettings = RoadGrowthSettings()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        codes = [
            code for level in (self.main, self.first, self.second) for code in set(level or ())
        ]
        if len(codes) > len(set(codes)):
            raise ValueError("main, first and second share a value; give each value one level")
        if self.rates != RoadGrowthSettings() and "grow" not in self.model_fields_set:
            raise ValueError("rates are given but roads do not grow; add grow = true")
        return self
