"""Scoring a simulated map from files, whatever tool made it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from gsvm_gpu.backends import get_backend
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.errors import InputError, valid_choices
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.io.categories import read_legend
from gsvm_gpu.io.memory import HOST
from gsvm_gpu.io.rasters import read_grid
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.pipeline.class_rules import CodeMap
from gsvm_gpu.pipeline.evaluate import Candidate, Observation, evaluate
from gsvm_gpu.pipeline.evaluate_classes import ClassObservation, evaluate_classes
from gsvm_gpu.pipeline.rules import EarlierPeriod
from gsvm_gpu.progress import stage
from gsvm_gpu.validation.agreement import Agreement, ChangeAgreement
from gsvm_gpu.validation.class_scores import LandScores
from gsvm_gpu.validation.scores import Scores
from gsvm_gpu.workflows import map_files
from gsvm_gpu.workflows.arguments import Folder, Memory, checked
from gsvm_gpu.workflows.context import within_limits
from gsvm_gpu.workflows.display import Summary, html_table
from gsvm_gpu.workflows.landscape.land_maps import zero_is_a_class
from gsvm_gpu.workflows.map_files import File, MapFile, Nodata, file_spec
from gsvm_gpu.workflows.memory import VALIDATING, tiles_if_needed

Classes = int | str | Sequence[int | str]
_SCRATCH_BYTES = 30  # A cell, with every optional map.


@dataclass(frozen=True, repr=False)
class Validation(Summary):
    """`scores` are of urban growth. `land_change` keeps every class apart, if the maps allow."""

    scores: Scores | None
    simulated_urban: tuple[int, ...]  # the codes that were read as urban on the simulated map
    land_change: LandScores | None
    legend: Legend = field(default_factory=Legend)

    @property
    def classes(self) -> Agreement | None:
        return self.land_change.forecast.agreement if self.land_change else None

    @property
    def class_change(self) -> ChangeAgreement | None:
        return self.land_change.forecast.change if self.land_change else None

    def _facts(self) -> dict[str, Any]:
        found = self.as_json()
        return {
            "figure_of_merit": found.get("figure_of_merit"),
            "of_all_classes": (found["land_change"] or {}).get("figure_of_merit"),
        }

    def _html_parts(self) -> list[str]:
        found = self.as_json()
        scores = (found if self.scores else found["land_change"]).items()
        return [html_table([{"score": k, "value": v} for k, v in scores if np.isscalar(v)])]

    def as_json(self) -> dict[str, Any]:
        """Every score, as `gsvm validate --json` prints them."""
        found = self.scores.as_json() if self.scores else {}
        found |= {"simulated_urban": list(self.simulated_urban), "all_classes": None}
        if land := self.land_change:
            found["all_classes"] = asdict(land.forecast.agreement) | asdict(land.forecast.change)
        return found | {"land_change": land.as_json(self.legend) if land else None}


@checked
def validate(
    *,
    start: File,
    observed: File,
    simulated: File,
    urban: Classes = (),
    simulated_urban: Classes = (),
    earlier: File | None = None,
    suitability: File | None = None,
    probability: File | None = None,
    mask: File | None = None,
    nodata: Nodata = None,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
) -> Validation:
    """Score a simulated map on the cells with data on the start and observed maps.

    Parameters
    ----------
    start, observed, simulated : raster files, arrays or DataArrays
        Maps of classes, read on the start map's grid. A cell without data on the simulated map
        counts as unchanged, so a gap cannot hide a miss.
    urban, simulated_urban : class codes, or the names that the rasters give them
        The urban classes of the land maps, and of the simulated map if it has its own. Without
        `urban`, every class is scored, and the three maps must share their codes.
    earlier, suitability, probability : raster files, arrays or DataArrays, optional
        They add the rule of past change and, with `urban`, the AUC and the Brier score.
    mask : raster file, array or DataArray, optional
        Cells where it is 0 are treated as having no data.
    nodata : number or "none", optional
        Replaces the land maps' own nodata, and ends the search for a frame that they leave unsaid.
    seed : int
        Decides the rules' ties and the bootstrap's draws.
    device, threads, memory, scratch : optional
        As for `run`. By default, tiles wait in the system's temporary folder.

    Returns
    -------
    Validation
    """
    backend, layer = get_backend(device), map_files.as_layer
    start, observed = layer(start, "start"), layer(observed, "observed")
    simulated = layer(simulated, "simulated")
    optional = {"earlier": earlier, "suitability": suitability, "probability": probability}
    earlier, suitability, probability, mask = (
        None if each is None else layer(each, name)
        for name, each in (optional | {"mask": mask}).items()
    )
    needs = [(where, VALIDATING) for where in (HOST, backend)]
    with (
        within_limits(memory, scratch),
        limit_threads(threads),
        tiles_if_needed(
            grid := read_grid(file_spec(start)), backend, needs, _SCRATCH_BYTES, [], None
        ),
    ):
        with stage("Reading maps"):
            specs = [file_spec(each, nodata) for each in (start, observed, earlier) if each]
            legend = read_legend(specs[0].path).over(read_legend(specs[1].path))
            urban = _codes("--urban", urban, legend)
            own_legend = read_legend(file_spec(simulated).path).over(legend)
            codes = _codes("--simulated-urban", simulated_urban, own_legend)
            if not urban and (codes or suitability or probability):
                raise InputError(
                    "--simulated-urban, --suitability and --probability describe urban growth. Say "
                    "which classes are urban with --urban, or leave them out to score every class."
                )
            inside = backend.asarray(map_files.read_plain(mask, grid).values != 0) if mask else True
            as_land: dict[str, Any] = {"nodata": nodata, "urban": urban, "masked": bool(mask)}
            as_land["zero_is_a_class"] = zero_is_a_class(specs, grid)
            before = MapFile(start, grid, backend, inside, **as_land)
            after = MapFile(observed, grid, backend, before.valid, **as_land)
            first = MapFile(earlier, grid, backend, before.valid, **as_land) if earlier else None
            scored = after.valid
            result = MapFile(simulated, grid, backend, scored, keep=(*urban, *codes, *before.codes))
            if urban:
                seen = _observe_growth(first, before, after, urban, grid.cell_size)
                grown, codes = map_files.as_urban_forecast(
                    result, seen.start_urban, scored, urban, codes
                )
                ranks, chances = [
                    backend.asarray(map_files.read_surface(path, grid, shares=shares))
                    if path
                    else None
                    for path, shares in ((suitability, False), (probability, True))
                ]
            else:
                for land in filter(None, (after, first)):
                    land.check_legend_is_that_of(before, "Give the land maps the same codes.")
                remedy = (
                    "Give it the land maps' codes, or if it shows urban land only, give --urban."
                )
                result.check_legend_is_that_of(before, remedy, observed=after)
                map_files.note_gaps(result, scored)

        with stage("Scoring"):
            scores = None
            if urban:
                found = evaluate(seen, {"simulated": Candidate(grown, ranks, chances)}, seed=seed)
                scores, land_codes = found.scores("simulated"), {*before.codes, *after.codes}
                if (
                    set(codes) != set(urban)
                    or len(result.codes) <= 2
                    or {*result.codes} - land_codes
                ):
                    return Validation(scores, codes, None, legend)
                del found, seen, grown, ranks, chances
            past = CodeMap(first.values, first.valid) if first else None
            maps = CodeMap(before.values, before.valid), CodeMap(after.values, scored), past
            forecast = {"simulated": map_files.as_class_forecast(result, before.values)}
            by_class = evaluate_classes(
                ClassObservation(*maps, grid.cell_size), forecast, seed=seed
            )
            return Validation(scores, codes, by_class["simulated"], legend)


def _codes(option: str, given: Classes, legend: Legend) -> tuple[int, ...]:
    """Text is one name, or a list of names and codes such as "21,22"."""

    def codes_in(each: int | str) -> list[int]:
        try:
            return legend.codes(each)
        except InputError as error:
            parts = str(each).split("," if "," in str(each) else None)
            if len(parts) < 2 or not ("," in str(each) or "".join(parts).isdigit()):
                raise InputError(
                    f"{option} is {each!r}; expected whole numbers, such as 2 or 21,22, or the "
                    f"rasters' own class names. {valid_choices(each, legend.names.values())}"
                ) from error
            return [code for part in parts for code in codes_in(part)]

    return tuple(code for each in np.ravel(given).tolist() for code in codes_in(each))


def _observe_growth(
    first: MapFile | None,
    before: MapFile,
    after: MapFile,
    urban: tuple[int, ...],
    cell_size: tuple[float, float],
) -> Observation:
    start_urban, end_urban = before.land(urban), after.land(urban)
    if (code := after.code_over(start_urban)) not in (None, *urban):
        raise InputError(
            f"{after.path} has code {code} on nearly all the urban land of {before.path}; expected "
            f"{list_codes(urban)}. Give both maps the same codes, and check their order."
        )
    past = EarlierPeriod(first.land(urban), start_urban, first.valid) if first else None
    return Observation(start_urban, end_urban, after.valid, past, cell_size)
