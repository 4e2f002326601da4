"""The [calibrate] and [simulate] tables."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from gsvm_gpu.io.sheets import SUFFIXES
from gsvm_gpu.io.study.layers import Codes, InputPath, Year
from gsvm_gpu.pipeline.settings.section import Amount, OneOrMore, Positive, Section, Whole

MAX_YEARS = 250
PEOPLE_IN = {"people": 1.0, "thousands": 1e3, "millions": 1e6}
SQUARE_METRES_IN = {"m2": 1.0, "ha": 1e4, "km2": 1e6, "acres": 4046.8564224, "mi2": 1609.344**2}
Unit = Literal["cells", "m2", "ha", "km2", "acres", "mi2", "people", "thousands", "millions"]


def _runs_forward(period: tuple[int, int]) -> tuple[int, int]:
    if not 0 < period[1] - period[0] <= MAX_YEARS:
        raise ValueError(f"expected [start, end], with the end 1 to {MAX_YEARS} years later")
    return period


Period = Annotated[tuple[Year, Year], AfterValidator(_runs_forward)]
ByYear = Annotated[dict[Year, Amount], Field(min_length=1)]
Series = Annotated[
    Annotated[ByYear, Tag("by year")] | Annotated[InputPath, Tag("a file")],
    Discriminator(lambda given: "by year" if isinstance(given, dict) else "a file"),
]


class DemandSpec(Section):
    """Demand from exactly one of a `table` of new land, a `population` series, and `zones`."""

    table: Series | None = None
    population: Series | None = None
    zones: Annotated[dict[str, Amount], Field(min_length=1)] | None = None
    sheet: Annotated[tuple[str, ...], OneOrMore] | None = None
    rows: dict[str, Codes] | None = None
    column: str | None = None
    zone_column: str | None = None
    unit: Unit | None = None
    cumulative: bool | None = None
    people_per_hectare: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, given: Any) -> Any:
        by_year = isinstance(given, dict) and given and all(str(key)[:1].isdigit() for key in given)
        return {"table": given} if by_year or isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.table, self.population, self.zones].count(None) != 2:
            raise ValueError("expected exactly one of table, population and zones")
        if self.people_per_hectare and not self.population:
            raise ValueError("people_per_hectare applies only to a population series")
        if self.population and (self.unit in SQUARE_METRES_IN or self.cumulative is False):
            raise ValueError(
                "a population series counts all people, so it takes no unit of land and no "
                f"cumulative = false; its units are {', '.join(PEOPLE_IN)}"
            )
        if not self.population and self.unit in PEOPLE_IN:
            raise ValueError(f'unit = "{self.unit}" applies only to a population series')
        has_file = isinstance(self.table or self.population, Path)
        if not has_file and (self.sheet or self.rows or self.zone_column):
            raise ValueError("sheet, rows and zone_column apply only to a file")
        return self


def _is_no_file(given: Any) -> Any:
    if isinstance(given, str) and not given.strip().isalpha():
        raise ValueError(
            'expected a whole number, "observed", "trend", or a file ending in '
            + ", ".join(SUFFIXES)
        )
    return given


def _kind_of_demand(given: Any) -> str:
    if isinstance(given, str) and not given.isdigit():
        return "a table" if given.lower().endswith(SUFFIXES) else "a rule"
    return "a table" if isinstance(given, dict | DemandSpec) else "a number"


DemandSetting = Annotated[
    Annotated[Whole, Field(ge=0, le=10**15), Tag("a number")]
    | Annotated[Literal["observed", "trend"], BeforeValidator(_is_no_file), Tag("a rule")]
    | Annotated[DemandSpec, Tag("a table")],
    Discriminator(_kind_of_demand),
]


class CalibrateSettings(Section):
    period: Period


class SimulateSettings(Section):
    period: Period
    demand: DemandSetting | None = None
    per_zone: bool = False
    runs: Annotated[Whole, Field(ge=1, le=1_000_000)] = 100
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    automaton: Literal["moore", "sleuth"] = "moore"
    save_runs: Annotated[Whole, Field(ge=0)] = 0
    update_every: Annotated[Whole, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _has_demand(self) -> Self:
        if self.demand is None and self.automaton != "sleuth":
            raise ValueError(
                'demand is missing; expected a number of cells, "observed", "trend" or a table'
            )
        return self
