"""`gsvm change`: how the land changed between a study's maps."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from gsvm_gpu.backends import Backend
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.areas import cell_areas
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.transitions import MAX_LAND_CLASSES
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.in_memory import study_source
from gsvm_gpu.io.memory import HOST
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.io.study.land import LandSettings
from gsvm_gpu.io.study.load import parse_study
from gsvm_gpu.io.study.load_land import load_land
from gsvm_gpu.pipeline.change_tables import ChangeTables, Row, change_tables
from gsvm_gpu.pipeline.past_change import IntervalChange, interval_change
from gsvm_gpu.progress import stage
from gsvm_gpu.report.change_page import ChangePage, write_change_page
from gsvm_gpu.report.class_maps import ClassAtlas
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.context import execution_context
from gsvm_gpu.workflows.destination import as_folder, results_folder, written_file
from gsvm_gpu.workflows.display import Summary, html_table
from gsvm_gpu.workflows.landscape import constraints, land_maps, legends
from gsvm_gpu.workflows.memory import tiles_if_needed
from gsvm_gpu.workflows.page_facts import context_of_maps, title_from_name

_PAGE = "change.html"
_TABLES = "intervals", "classes", "transitions", "intensity"
_MANY_MAPS = 6  # With more, the page draws them smaller.
_WHOLE, _SCRATCH = 24, 10  # Bytes a cell: in memory, or else on disk.


@dataclass(frozen=True, repr=False)
class ChangeResult(Summary, ChangeTables):
    """How the land changed between its maps.

    `intervals`, `classes`, `transitions` and `intensity` hold the rows of the four CSV files.
    """

    matrices: dict[tuple[int, int], IntervalChange]
    """The cells and hectares that went from each class to each other, by the interval's years."""
    legend: Legend
    """The names and colours of the classes."""
    out: Path | None
    """The folder with the files, or None if no files were asked for."""

    @property
    def report(self) -> Path:
        """The path of change.html. It exists only if `out` was given."""
        return written_file(self.out, _PAGE)

    def _facts(self) -> dict[str, Any]:
        return {"years": sorted(set().union(*self.matrices)), "out": self.out}

    def _html_parts(self) -> list[str]:
        return [html_table(self.intervals), html_table(self.transitions)]


@checked
def change(
    study: StudySource,
    out: Folder | None = None,
    *,
    years: Sequence[int] = (),
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
) -> ChangeResult:
    """Describe the change between each land map and the next.

    Parameters
    ----------
    study : path or mapping
        As for `run`, but only its [land] table is needed. An interval counts the cells with data
        on both of its maps.
    out : path, optional
        The folder for the CSV files and change.html. By default, no file is written.
    years : sequence of int, optional
        The maps to use. By default, all.
    device, threads, memory, scratch : optional
        As for `run`.

    Returns
    -------
    ChangeResult
    """
    study, out = study_source(study), as_folder(out)
    land = load_land(study, years)
    dates = sorted(set(years) or land.maps)
    names = [_PAGE, *(f"change_{table}.csv" for table in _TABLES)]
    names += [
        _matrix_name(each, unit) for each in pairwise(dates) for unit in ("cells", "hectares")
    ]
    inputs, legend = [study, *data_files([land])], land.legend
    with (
        execution_context(device, threads, None, memory, scratch) as (backend, log),
        ExitStack() as stack,
    ):
        grid = land_maps.study_grid(next(iter(land.maps.values())))
        needs = [(HOST, _WHOLE), (backend, _WHOLE)]
        stack.enter_context(tiles_if_needed(grid, backend, needs, _SCRATCH, inputs, out))
        folder = stack.enter_context(results_folder(out, "change", names, inputs=inputs))
        atlas = ClassAtlas(grid, legend, 1000 if len(dates) <= _MANY_MAPS else 500)
        areas = cell_areas(grid, backend)
        area = float(grid.cell_area) if areas is None else areas
        changes, thumbnails, held = [], {}, []
        with stage("Comparing the maps", len(dates)) as advance:
            for year, read in zip(dates, _read_maps(land, dates, grid, backend), strict=True):
                held.append(land_maps.land_state(read, year))
                if folder:
                    thumbnails[year] = atlas.thumbnail(held[-1])
                if folder and year == dates[0]:
                    atlas.context = context_of_maps(study, held[0], legend, grid, backend)
                if len(held) == 3:  # The third map says how much is reversed.
                    changes.append(interval_change(held, area))
                    del held[0]
                advance(1)
            changes.append(interval_change(held, area))
        tables = change_tables(changes, legend)
        if folder:
            with stage("Writing the tables and the page"):
                _write_tables(folder, tables, changes, legend)
                given = parse_study(study)
                title, output = (
                    str(given.get("title") or title_from_name(study)),
                    given.get("output"),
                )
                figures = isinstance(output, dict) and output.get("figures") is True
                page = ChangePage(title, tables, legend, atlas, thumbnails, log.notes, figures)
                write_change_page(folder / _PAGE, page)
    matrices = {each.years: each for each in changes}
    return ChangeResult(**vars(tables), matrices=matrices, legend=legend, out=out)


def _read_maps(
    land: LandSettings, years: list[int], grid: Grid, backend: Backend
) -> Iterator[land_maps.LandMap]:
    """One at a time, each checked against the one before."""
    mask = constraints.read_mask(land.mask, grid, backend) if land.mask else None
    series, named = [land.maps[year] for year in years], tuple(land.classes)
    codes, previous = set[int](), None
    for year, spec in zip(years, series, strict=True):
        built = (land.built, year) if land.built else None
        read = land_maps.read_land_map(spec, land.urban, named, built, mask, grid, backend, series)
        codes |= read.counts.keys()
        if len(codes) > MAX_LAND_CLASSES:
            raise InputError(
                f"{spec.path} brings the number of classes to {len(codes):,}; expected at most "
                f"{MAX_LAND_CLASSES}. If it is a classified map, merge classes with a recode."
            )
        if previous:
            earlier_spec, earlier = previous
            if spec.recode != {}:
                legends.check_legends(earlier, read, open_classes=True)
            for own, maps in (spec, (read, earlier)), (earlier_spec, (earlier, read)):
                is_class = 0 in (*land.urban, *named, *(own.recode or {}).values())
                if own.nodata is None and not is_class:
                    legends.check_zeros(*maps)
        previous = spec, read
        yield read


def _matrix_name(years: tuple[int, int], unit: str) -> str:
    return f"change_matrices/{years[0]}_{years[1]}_{unit}.csv"


def _write_tables(
    folder: Path, tables: ChangeTables, changes: list[IntervalChange], legend: Legend
) -> None:
    for name in _TABLES:
        write_csv(folder / f"change_{name}.csv", getattr(tables, name))
    for each in changes:
        names = list(map(legend.name, each.codes))
        for unit, matrix in vars(each.matrix).items():
            corner = "from" if unit == "cells" else "from (ha)"
            rows: list[Row] = [
                {corner: name, **dict(zip(names, row, strict=True))}
                for name, row in zip(names, matrix.round(6).tolist(), strict=True)
            ]
            path = folder / _matrix_name(each.years, unit)
            path.parent.mkdir(exist_ok=True)
            write_csv(path, rows)
