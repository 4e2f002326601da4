"""Generated regions of any shape, on which nothing was tuned, as arrays and as files.

python -m bench.regions NAME FOLDER writes one, with its study.toml.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.rasters import write_raster
from gsvm_gpu.io.sleuth.scenario import COEFFICIENT_KEYS

YEARS = (2000, 2008, 2016, 2024)
URBAN = 9


@dataclass(frozen=True)
class Region:
    """`urban_share` holds at the first date. Each period adds a fifth of the smaller class."""

    shape: tuple[int, int]
    drivers: int = 4
    urban_share: float = 0.08

    def arrays(self):
        random = np.random.default_rng(7)

        def field(sigma):
            values = kernel_density(random.standard_normal(self.shape, np.float32), sigma)
            return values / values.std()

        layers = {f"driver_{n}": field(10 + 5 * n) for n in range(self.drivers)}
        appeal = sum(layers.values()) / self.drivers**0.5 + field(25) + 0.4 * field(2)
        cover = np.digitize(field(6), [-0.5, 0.8]).astype(np.uint8) + 1
        urban, step = np.zeros(self.shape, bool), min(self.urban_share, 1 - self.urban_share) / 5
        for number, year in enumerate(YEARS):
            keys = np.where(urban, np.inf, appeal + 0.3 * field(1.5))
            least = np.quantile(keys, 1 - self.urban_share - number * step, method="lower")
            urban = keys >= least
            layers[f"land.{year}"] = np.where(urban, np.uint8(URBAN), cover)
            layers[f"urban.{year}"] = urban
        side = field(40) > 0
        layers["roads.2000"] = side ^ np.roll(side, 1, 0) | side ^ np.roll(side, 1, 1)
        layers["slope"] = np.abs(6 * field(8))
        layers["excluded"] = (field(12) > 2) * np.uint8(100)
        return layers

    def write(self, folder: Path):
        """The layers, study.toml and a SLEUTH scenario."""
        folder.mkdir(parents=True, exist_ok=True)
        grid = Grid(self.shape, Affine(30, 0, 4e5, 0, -30, 5e6), CRS.from_epsg(32633))
        for name, values in self.arrays().items():
            write_raster(folder / f"x.{name}.tif", values, grid, nodata=None)
        study = [
            f"land.urban = [{URBAN}]",
            *(f"land.maps.{year} = 'x.land.{year}.tif'" for year in YEARS),
            *(f"drivers.d{n} = 'x.driver_{n}.tif'" for n in range(self.drivers)),
            "exclude.park = 'x.excluded.tif'",
            "sleuth.slope = 'x.slope.tif'",
            "calibrate.period = [2008, 2016]",
            "simulate = { period = [2016, 2024], demand = 'observed' }",
            "sweep = { 'model.past_growth' = [0.2, 0.4], 'model.alpha' = [1, 2] }",
        ]
        (folder / "study.toml").write_text("\n".join(study))
        parts = {"START": 10, "STEP": 40, "STOP": 50}
        scenario = [
            *_SCENARIO.split(),
            *(f"URBAN_DATA=x.urban.{year}.tif" for year in YEARS),
            *(f"CALIBRATION_{k}_{part}={v}" for k in COEFFICIENT_KEYS for part, v in parts.items()),
            *(f"PREDICTION_{key}_BEST_FIT=20" for key in COEFFICIENT_KEYS),
        ]
        (folder / "scenario").write_text("\n".join(scenario))


_SCENARIO = """
INPUT_DIR=. OUTPUT_DIR=out RANDOM_SEED=1 MONTE_CARLO_ITERATIONS=10
ROAD_DATA=x.roads.2000.tif SLOPE_DATA=x.slope.tif EXCLUDED_DATA=x.excluded.tif
PREDICTION_START_DATE=2024 PREDICTION_STOP_DATE=2044
ROAD_GRAV_SENSITIVITY=0.01 SLOPE_SENSITIVITY=0.1 CRITICAL_LOW=0.97 CRITICAL_HIGH=1.3
CRITICAL_SLOPE=15 BOOM=1.01 BUST=0.9
"""

SIZES = {
    "tiny": Region((64, 64)),
    "middling": Region((640, 640)),
    "large": Region((2024, 2024)),
}
ODD = {
    "1 driver": Region((640, 640), drivers=1),
    "20 drivers": Region((640, 640), drivers=20),
    "wide": Region((16, 25_600)),
    "tall": Region((25_600, 16)),
    "nearly empty": Region((640, 640), urban_share=0.002),
    "nearly full": Region((640, 640), urban_share=0.98),
}
CITIES = {
    "wuhan-sized": Region((2931, 2931), drivers=2),
    "huge": Region((8064, 8064)),
}

if __name__ == "__main__":
    regions = SIZES | ODD | CITIES
    parser = argparse.ArgumentParser(description="Write a generated region and its study.toml.")
    parser.add_argument("name", choices=regions)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    regions[options.name].write(options.folder)
