"""Scoring a simulated map from files, whatever tool made it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from gsvm_gpu.backends import Array, Backend, get_backend
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.drivers.classes import count_classes, has_code
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.io.memory import check_memory
from gsvm_gpu.io.rasters import Aligned, read_grid, read_raster
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.pipeline.evaluate import Candidate, Observation, evaluate
from gsvm_gpu.pipeline.rules import EarlierPeriod
from gsvm_gpu.progress import note, stage
from gsvm_gpu.validation.agreement import (
    Agreement,
    ChangeAgreement,
    agreement_from_counts,
    change_agreement_from_counts,
    cross_table,
)
from gsvm_gpu.validation.scores import Scores
from gsvm_gpu.workflows import memory

# Cities do not vanish: a code that covers this much of the old city is that map's urban code.
_NEARLY_ALL = 0.9
File = str | Path
Nodata = float | Literal["none"] | None


@dataclass(frozen=True)
class Validation:
    """`classes` and `class_change` keep every class apart, if the three maps share their codes."""

    scores: Scores
    simulated_urban: tuple[int, ...]  # the codes that were read as urban on the simulated map
    classes: Agreement | None
    class_change: ChangeAgreement | None

    def as_json(self) -> dict[str, Any]:
        by_class = None
        if self.classes and self.class_change:
            by_class = asdict(self.classes) | asdict(self.class_change)
        extras = {"simulated_urban": list(self.simulated_urban), "all_classes": by_class}
        return self.scores.as_json() | extras


class _ClassMap:
    """A file of class codes, on the device. It is valid where it has data inside `mask`."""

    def __init__(
        self,
        path: File,
        grid: Grid,
        backend: Backend,
        mask: Array,
        nodata: Nodata = None,
        **meaning: Any,
    ) -> None:
        layer = read_raster(_spec(path, nodata), grid, **meaning)
        self.path, self.nodata = Path(path), layer.nodata
        self.values = backend.asarray(layer.values)
        self.valid = backend.asarray(layer.valid) & mask
        try:
            self.codes = list(count_classes(self.values, self.valid))
        except InputError as error:
            raise InputError(f"{path}: {error}. Is it a map of classes?") from error
        if not self.codes:
            raise InputError(f"{path} has no data on the cells that are to be scored.")

    def marks(self, codes: Sequence[int]) -> Array:
        return has_code(self.values, [code for code in codes if code in self.codes]) & self.valid

    def code_over(self, city: Array) -> int | None:
        """The code that nearly all of `city` has on this map, if there is one."""
        counts = count_classes(self.values, city & self.valid)
        return next((c for c, n in counts.items() if n > _NEARLY_ALL * sum(counts.values())), None)

    def check_has(self, codes: Sequence[int], option: str) -> None:
        if not set(codes) & set(self.codes):
            raise InputError(
                f"{self.path} has no urban cell: the urban codes are {list_codes(codes)}, "
                f"and the map has {list_codes(self.codes)}. Give the right code with {option}."
            )

    def land(self, urban: Sequence[int]) -> Array:
        """The urban cells of an observed map."""
        self.check_has(urban, "--urban")
        if set(self.codes) <= set(urban) and self.nodata is not None:
            raise InputError(
                f"{self.path} has no open land: every cell with data is urban. Its nodata value is "
                f"{self.nodata:.10g}; if that is a class too, give --nodata none."
            )
        return self.marks(urban)


def validate(
    *,
    start: File,
    observed: File,
    simulated: File,
    urban: int | Sequence[int],
    simulated_urban: Sequence[int] = (),
    earlier: File | None = None,
    suitability: File | None = None,
    probability: File | None = None,
    mask: File | None = None,
    nodata: Nodata = None,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
) -> Validation:
    """Score a simulated map on the cells with data on the start and observed maps.

    Parameters
    ----------
    start, observed, simulated : raster files
        Maps of classes, read on the start map's grid. A cell without data on the simulated map
        counts as unchanged, so a gap cannot hide a miss.
    urban, simulated_urban : class codes
        The urban codes of the land maps, and of the simulated map if it has its own.
    earlier, suitability, probability : raster files, optional
        They add the past-growth rule, the AUC and the Brier score.
    mask : raster file, optional
        Cells where it is 0 are treated as having no data.
    nodata : number or "none", optional
        Replaces the land maps' own nodata, and ends the search for a frame that they leave unsaid.
    seed : int
        Decides the rules' ties and the bootstrap's draws.
    device : "auto", "cpu" or "cuda"
    threads : int, optional

    Returns
    -------
    Validation
    """
    urban, backend = tuple(np.ravel(urban).tolist()), get_backend(device)
    with limit_threads(threads), stage("Reading maps"):
        grid = read_grid(_spec(start))
        check_memory(Path(start), grid, memory.VALIDATING)
        inside = backend.asarray(_read(mask, grid).values != 0) if mask else True
        as_land: dict[str, Any] = {"nodata": nodata, "urban": urban, "masked": bool(mask)}
        before = _ClassMap(start, grid, backend, inside, **as_land)
        after = _ClassMap(observed, grid, backend, before.valid, **as_land)
        scored = after.valid
        keep = *urban, *simulated_urban, *before.codes
        result = _ClassMap(simulated, grid, backend, scored, keep=keep)
        start_urban, end_urban = before.land(urban), after.land(urban)
        if (code := after.code_over(start_urban)) not in (None, *urban):
            raise InputError(
                f"{observed} has code {code} on nearly all the urban land of {start}; expected "
                f"{list_codes(urban)}. Give both maps the same codes, and check their order."
            )
        codes = tuple(simulated_urban) or _urban_codes(result, start_urban, urban)
        result.check_has(codes, "--simulated-urban")
        past = None
        if earlier:
            first = _ClassMap(earlier, grid, backend, before.valid, **as_land)
            past = EarlierPeriod(first.land(urban), start_urban, first.valid)
        candidate = Candidate(
            _as_forecast(result, codes, start_urban & scored, scored),
            backend.asarray(_surface(suitability, grid)) if suitability else None,
            backend.asarray(_surface(probability, grid, shares=True)) if probability else None,
        )

    with limit_threads(threads), stage("Scoring"):
        seen = Observation(start_urban, end_urban, scored, past, grid.cell_size)
        scores = evaluate(seen, {"simulated": candidate}, seed=seed).scores("simulated")
        land_codes = {*before.codes, *after.codes}
        if set(codes) != set(urban) or len(result.codes) <= 2 or {*result.codes} - land_codes:
            return Validation(scores, codes, None, None)
        counts = cross_table(
            start=before.values,
            observed=after.values,
            simulated=backend.xp.where(result.valid, result.values, before.values),
            where=scored,
        ).counts
        classes = agreement_from_counts(counts.sum(axis=0))
        return Validation(scores, codes, classes, change_agreement_from_counts(counts))


def _urban_codes(result: _ClassMap, start_urban: Array, urban: tuple[int, ...]) -> tuple[int, ...]:
    """The land maps' codes, or 1 on a map of 0 and 1 whose 1 covers the old city."""
    code = result.code_over(start_urban)
    if code == 1 and set(result.codes) <= {0, 1}:
        if urban != (1,):
            note(f"{result.path.name} holds only 0 and 1, so 1 is read as urban.")
        return (1,)
    if code not in (None, *urban):
        raise InputError(
            f"{result.path} has code {code} on nearly all the land that was urban at the start; "
            f"expected {list_codes(urban)}. Its codes are {list_codes(result.codes)}. Say "
            f"which of them mean urban with --simulated-urban."
        )
    return urban


def _as_forecast(
    result: _ClassMap, codes: tuple[int, ...], start_urban: Array, scored: Array
) -> Array:
    forecast, gaps = result.marks(codes), scored & ~result.valid
    if gaps.any():
        forecast |= start_urban & gaps
        note(
            f"{result.path.name} has no data on {count_cells(gaps):,} scored cells; they count "
            f"as unchanged. Use --mask to score a smaller area."
        )
    if not (forecast & start_urban).any():
        note(f"{result.path.name} marks new urban land only, so the start map's is added to it.")
        return forecast | start_urban
    if lost := count_cells(start_urban & ~forecast):
        note(f"{result.path.name} loses {lost:,} cells that were urban at the start.")
    return forecast


def _surface(path: File, grid: Grid, *, shares: bool = False) -> Array:
    layer = _read(path, grid, continuous=True)
    values = layer.values.astype(np.float32, copy=False)
    if shares and not 0 <= values.min() <= values.max() <= 1:
        raise InputError(
            f"{path} runs from {values.min()!s} to {values.max()!s}; expected probabilities from 0 "
            f"to 1. Rescale it, or pass it as --suitability."
        )
    if not shares:
        values[~layer.valid] = np.nan
    return values


def _read(path: File, grid: Grid, *, continuous: bool = False) -> Aligned:
    return read_raster(_spec(path), grid, continuous=continuous, keep=(0,))


def _spec(path: File, nodata: Nodata = None) -> LayerSpec:
    if not Path(path).exists():
        raise InputError(f"There is no file {path}.")
    try:
        return LayerSpec(path=Path(path), nodata=nodata)
    except ValidationError:
        raise InputError(f'nodata is {nodata!r}; expected a number or "none".') from None
