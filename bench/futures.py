"""Time and peak memory of GRASS r.futures on a region of `bench.large`. Linux only.

python -m bench.futures MILLIONS_OF_CELLS FOLDER [--memory GB ...] [--mirrored]

GSVM_GRASS names the `grass` program of an installation that has the r.futures addon. The maps are
imported and prepared once, and kept beside the region. Then comes one run over the study's years
for each `--memory`, in which 0 means no cap.

FUTURES also needs three tables: demand, patch sizes and a regression. They are made here and are
not timed, which favours it. Its subregions are squares of a county's size, each with its observed
demand.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from bench.large import GIB, add_region_arguments, in_child, region_asked_for
from bench.mosaic import DRIVERS, LAND, URBAN, YEARS, layer_file

COUNTY_SIDE = 1000
RADIUS, GAMMA = 8, 1.5  # The defaults of r.futures.devpressure.
INPUTS = f"""
developed=urban subregions=counties development_pressure=pressure predictors={",".join(DRIVERS)}
devpot_params=potential.csv demand=demand.csv patch_sizes=patches.txt output=grown --overwrite
"""
# But for the radius, as in the example of the addon's manual.
SETTINGS = f"""
development_pressure_approach=gravity n_dev_neighbourhood={RADIUS} gamma={GAMMA} scaling_factor=1
discount_factor=0.1 compactness_mean=0.4 compactness_range=0.05 num_neighbors=4
seed_search=probability random_seed=1
"""


def counties(study):
    """Each subregion's number, which counts from 1 along the rows, and its masked layers."""
    with ExitStack() as stack:
        files = [stack.enter_context(rasterio.open(layer_file(study, n))) for n in LAND | DRIVERS]
        corners = product(range(0, files[0].width, COUNTY_SIDE), repeat=2)
        for number, (top, left) in enumerate(corners, 1):
            window = Window(left, top, COUNTY_SIDE, COUNTY_SIDE)
            yield number, [file.read(1, window=window, masked=True) for file in files]


def change(before, after):
    """The cells that became urban, and those that could have but did not."""
    developable = (before != URBAN).filled(False) & ~np.ma.getmaskarray(after)
    return developable & (after.data == URBAN), developable & (after.data != URBAN)


def write_tables(study, folder):
    """Write demand.csv, patches.txt and potential.csv. Returns the demand in cells."""
    from scipy.ndimage import label
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    random, demand, patches, samples = np.random.default_rng(7), {}, [], []
    down, across = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1].reshape(2, -1)
    distance = np.hypot(down, across)
    gravity = np.where((distance > 0) & (distance <= RADIUS), distance.clip(1) ** -GAMMA, 0)
    for number, (earlier, start, end, *drivers) in counties(study):
        if not start.count():
            continue
        demand[number] = change(start, end)[0].sum()
        gained, stayed = change(earlier, start)
        patches += np.bincount(label(gained)[0][gained])[1:].tolist()
        urban = np.pad((earlier == URBAN).filled(False), RADIUS)
        for grew, cells, share in (1, gained, 0.05), (0, stayed, 0.001):
            cells = np.flatnonzero(cells)
            cells = random.choice(cells, round(share * len(cells)), replace=False)
            rows, columns = np.divmod(cells, start.shape[1])
            around = urban[rows[:, None] + RADIUS + down, columns[:, None] + RADIUS + across]
            values = [driver[rows, columns].filled(0) for driver in drivers]
            samples.append(np.column_stack([np.full(len(cells), grew), around @ gravity, *values]))

    grew, *columns = np.concatenate(samples).T
    columns = np.column_stack(columns)
    fit = LogisticRegression(class_weight="balanced").fit(scale(columns), grew)
    slopes = fit.coef_[0] / columns.std(0)
    coefficients = [fit.intercept_[0] - slopes @ columns.mean(0), *slopes]
    years = range(YEARS[1] + 1, YEARS[2] + 1)
    yearly = [
        [year, *((cells + step) // len(years) for cells in demand.values())]
        for step, year in enumerate(years)
    ]
    tables = {
        "demand.csv": [["year", *demand], *yearly],
        "patches.txt": [[size] for size in patches],
        "potential.csv": [
            ["ID", "Intercept", "pressure", *DRIVERS],
            *([number, *coefficients] for number in demand),
        ],
    }
    for name, rows in tables.items():
        (folder / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return sum(demand.values())


@dataclass(frozen=True)
class Project:
    """A GRASS project and its tables in `folder`, for a region of so many `cells`."""

    grass: str
    folder: Path
    cells: int

    def run(self, *command, title=None):
        """Returns the output. With a title, prints the time and the largest process's peak."""
        started, path = time.perf_counter(), self.folder / "log"
        with path.open("w") as log:
            command = [self.grass, "project/PERMANENT", "--exec", *command]
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        seconds, peak = time.perf_counter() - started, usage.ru_maxrss * 1024
        if status:
            raise SystemExit(f"{command[3]} failed after {seconds:.0f} s:\n{path.read_text()}")
        if title:
            times = f"{seconds:8.1f} s{usage.ru_utime + usage.ru_stime:8.1f} CPU s"
            memory = f"{peak / GIB:8.2f} GiB{peak / self.cells:6.1f} bytes a cell"
            print(f"{title:28}{times}{memory}", flush=True)
        return path.read_text()

    def prepare(self, study):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        demand, start = in_child(write_tables, study, self.folder), f"land{YEARS[1]}"
        create = [self.grass, "-c", layer_file(study, start), "-e", self.folder / "project"]
        subprocess.run(create, check=True, capture_output=True)
        for name in start, *DRIVERS:
            path = layer_file(study, name)
            self.run("r.in.gdal", f"input={path}", f"output={name}", title=f"Import {name}")
        across = math.ceil(math.isqrt(self.cells) / COUNTY_SIDE)
        county = f"(row() - 1) / {COUNTY_SIDE} * {across} + (col() - 1) / {COUNTY_SIDE} + 1"
        maps = f"urban = {start} == {URBAN}; counties = if(isnull({start}), null(), {county})"
        self.run("r.mapcalc", f"expression={maps}", title="Urban land and subregions")
        pressure = "-n", "input=urban", "output=pressure", f"size={RADIUS}", f"gamma={GAMMA}"
        self.run("r.futures.devpressure", *pressure, title="Development pressure")
        (self.folder / "prepared").write_text(f"{demand:,}")

    def simulate(self, memory):
        title = f"One run, memory={memory:g}" if memory else "One run, all in memory"
        options = [*INPUTS.split(), *SETTINGS.split(), *[f"memory={memory}"] * bool(memory)]
        self.run("r.futures.simulation", *options, title=title)
        counts = self.run("r.stats", "-cn", "input=grown", "--quiet")
        grown = sum(map(int, re.findall(r"^[1-9]\d* (\d+)$", counts, re.MULTILINE)))
        print(f"  {grown:,} cells grew, of {(self.folder / 'prepared').read_text()} asked for")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_region_arguments(parser)
    parser.add_argument("--memory", type=float, nargs="*", default=[0, 1], metavar="GB")
    asked = parser.parse_args()
    if not (grass := shutil.which(os.environ.get("GSVM_GRASS", ""))):
        parser.error("set GSVM_GRASS to the `grass` program")
    study, cells = region_asked_for(asked)
    print(f"{study}: {cells:,} cells", flush=True)
    project = Project(str(Path(grass).absolute()), study.parent / "futures", cells)
    if not (project.folder / "prepared").exists():
        project.prepare(study)
    for memory in asked.memory:
        project.simulate(memory)


if __name__ == "__main__":
    main()
