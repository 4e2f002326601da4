"""The [roads] table."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ValidationInfo, model_validator

from gsvm_gpu.io.study.layers import Codes, Dated, LayerSpec, Year
from gsvm_gpu.pipeline.settings.section import Amount, Section


def is_openstreetmap(spec: LayerSpec) -> bool:
    return spec.path.suffix.lower() in (".osm", ".pbf")


def _as_roads[Spec: LayerSpec](spec: Spec, info: ValidationInfo) -> Spec:
    """OpenStreetMap's roads are its lines that have a highway tag."""
    if not is_openstreetmap(spec):
        return spec
    field = spec.field or info.data.get("field") or "highway"
    return spec.model_copy(update={"layer": spec.layer or "lines", "field": field})


def _as_road_maps(maps: dict[int, LayerSpec], info: ValidationInfo) -> dict[int, LayerSpec]:
    return {year: _as_roads(spec, info) for year, spec in maps.items()}


class PlannedRoad(LayerSpec):
    year: Year
    level: Literal["main", "first", "second"] = "main"


class RoadGrowthSettings(Section):
    """Metres a year. A rate that is left out is measured between two road maps."""

    extend: Amount | None = None
    to_main: Amount | None = None
    to_first: Amount | None = None


class RoadSettings(Section):
    field: str | None = None  # First, since the layers' defaults read it.
    maps: Annotated[Dated, AfterValidator(_as_road_maps)]
    main: Codes | None = None
    first: Codes | None = None
    second: Codes | None = None
    planned: tuple[Annotated[PlannedRoad, AfterValidator(_as_roads)], ...] = ()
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
