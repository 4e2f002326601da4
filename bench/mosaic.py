"""Square studies of any size, pieced together from blocks of Wuhan under GSVM_DATA.

Memory holds one block at a time. Past 100 million cells each layer stays a VRT of a few dozen
GeoTIFFs, as national data is delivered. Up to there it becomes one tiled GeoTIFF.
About a quarter of an uneven region is sea, and 2 to 2.5% of it grows in the forecast period.
Below 9 million cells it has too few blocks to hold those shares.
"""

import os
import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.dtypes import dtype_rev, typename_fwd
from scipy.ndimage import gaussian_filter

YEARS, URBAN, CROPLAND = (2005, 2010, 2013), 4, 3
LAND = {f"land{year}": f"wh{year}_refy.tif" for year in YEARS}
DRIVERS = {"elevation": "wh_df_dem.tif", "population": "wh_Pop.tif"}
MAX_CELLS_IN_ONE_FILE = 100_000_000
BLOCK_SIDE, VARIANTS_IN_A_MOSAIC = 1024, 16
GEOTIFF = {"driver": "GTiff", "tiled": True, "compress": "zstd", "zstd_level": 1}

# Rows outside these shares of the height are sea from side to side.
LAND_BANDS = (0, 0.4), (0.5, 0.97)
# Shares of those bands, from the lowest to the highest values of a smooth random field.
SHARES = {"sea": 0.14, "wilderness": 0.26, "countryside": 0.39, "city": 0.21}
# The rows and columns of Wuhan between which a block's corner lies.
CITY_CORNERS, RURAL_CORNERS = ((450, 900), (850, 1700)), ((1000, 1300), (1350, 1600))
VILLAGE_SIDE, VILLAGE_SHARE = 64, 0.06


@dataclass(frozen=True)
class Piece:
    """Where the top left part of a block goes. `block` is a kind and a number."""

    block: tuple[str, int]
    top: int
    left: int
    height: int
    width: int


def make_study(folder: Path, side: int, mirrored: bool = False) -> Path:
    """Write the layers and return the study file. A finished folder is used as it is."""
    study = folder / "study.toml"
    if study.exists():
        return study
    wuhan, profiles = {}, {}
    for name, file in (LAND | DRIVERS).items():
        with rasterio.open(Path(os.environ["GSVM_DATA"], "wuhan", file)) as source:
            wuhan[name], profiles[name] = source.read(1, masked=True), source.meta
    one_file = side**2 <= MAX_CELLS_IN_ONE_FILE
    if mirrored:
        pieces = _mirrored_pieces(side, len(wuhan["elevation"]))
    else:
        pieces = _uneven_pieces(side, repeat=not one_file)
        # An equal-area projection, since a country is wider than Wuhan's UTM zone.
        transform = Affine(30, 0, -15 * side, 0, -30, 1.8e6 + 15 * side)
        for profile in profiles.values():
            profile.update(crs=CRS.from_epsg(5070), transform=transform)

    (folder / "blocks").mkdir(parents=True, exist_ok=True)
    for block in {piece.block for piece in pieces}:
        for name, values in _block_layers(wuhan, *block).items():
            profile = profiles[name] | GEOTIFF | {"height": len(values), "width": len(values)}
            with rasterio.open(folder / _block_file(name, block), "w", **profile) as target:
                target.write(values.filled(profile["nodata"]), 1)
    for name, profile in profiles.items():
        (vrt := folder / f"{name}.vrt").write_text(_vrt(name, profile, side, pieces))
        if one_file:
            with rasterio.Env(GDAL_CACHEMAX=64 << 20):
                tiff = vrt.with_suffix(".tif")
                rasterio.shutil.copy(vrt, tiff, **GEOTIFF, blockxsize=512, blockysize=512)
            vrt.unlink()
    if one_file:
        shutil.rmtree(folder / "blocks")

    suffix = "tif" if one_file else "vrt"
    lines = [
        f"land.urban = [{URBAN}]",
        *(f"land.maps.{year} = 'land{year}.{suffix}'" for year in YEARS),
        *(f"drivers.{name} = '{name}.{suffix}'" for name in DRIVERS),
        f"calibrate.period = {list(YEARS[:2])}",
        f"simulate.period = {list(YEARS[1:])}",
        "simulate.demand = 'observed'",
    ]
    study.write_text("\n".join(lines) + "\n")
    return study


def layer_file(study: Path, name: str) -> Path:
    """The GeoTIFF or VRT of a layer in LAND or DRIVERS."""
    tiff = study.with_name(f"{name}.tif")
    return tiff if tiff.exists() else tiff.with_suffix(".vrt")


def _spans(start, stop, step):
    return [(first, min(step, stop - first)) for first in range(start, stop, step)]


def _mirrored_pieces(side, wuhan_side):
    spans = enumerate(_spans(0, side, wuhan_side))
    return [
        Piece(("mirrored", row % 2 * 2 + column % 2), top, left, height, width)
        for (row, (top, height)), (column, (left, width)) in product(list(spans), repeat=2)
    ]


def _uneven_pieces(side, repeat):
    """Each kind covers its share of the area at any size, so that sizes can be compared."""
    random, columns = np.random.default_rng(7), _spans(0, side, BLOCK_SIDE)
    bands = [(round(start * side), round(stop * side)) for start, stop in LAND_BANDS]
    rows = [span for band in bands for span in _spans(*band, BLOCK_SIDE)]
    places = [(top, left, height, width) for (top, height), (left, width) in product(rows, columns)]
    field = gaussian_filter(random.standard_normal((len(rows), len(columns))), 0.8)
    places = [places[index] for index in np.argsort(field, axis=None)]
    areas = np.array([height * width for *_, height, width in places])
    middles = (areas.cumsum() - areas / 2) / areas.sum()
    kinds = np.array(list(SHARES))[np.searchsorted(np.cumsum(list(SHARES.values())), middles)]
    numbers = random.permutation(len(places)) % (VARIANTS_IN_A_MOSAIC if repeat else len(places))
    return [
        Piece((kind, number), *place)
        for kind, number, place in zip(kinds.tolist(), numbers.tolist(), places, strict=True)
        if kind != "sea"
    ]


def _block_layers(wuhan, kind, number):
    """Masked arrays by layer. A city grows by a tenth of its cells, and wilderness not at all."""
    if kind == "mirrored":
        flips = np.s_[:: -1 if number & 2 else 1, :: -1 if number & 1 else 1]
        return {name: values[flips] for name, values in wuhan.items()}
    random, is_city = np.random.default_rng([list(SHARES).index(kind), number]), kind == "city"
    top, left = (random.integers(*span) for span in (CITY_CORNERS if is_city else RURAL_CORNERS))
    window, turns = np.s_[top : top + BLOCK_SIDE, left : left + BLOCK_SIDE], random.integers(8)
    layers = {
        name: np.rot90(values[window].T if turns > 3 else values[window], turns).copy()
        for name, values in wuhan.items()
    }
    if not is_city:
        share = VILLAGE_SHARE if kind == "countryside" else 0
        villages = random.random((BLOCK_SIDE // VILLAGE_SIDE,) * 2) < share
        villages = villages.repeat(VILLAGE_SIDE, 0).repeat(VILLAGE_SIDE, 1)
        for name in LAND:
            codes = layers[name].data
            codes[(codes == URBAN) & ~villages] = CROPLAND
    relief, people = {"city": (1, 1), "countryside": (1.5, 0.4), "wilderness": (4, 0.05)}[kind]
    for name, factor in ("elevation", relief), ("population", people):
        values = layers[name]
        changed = values.filled(0) * (factor * random.uniform(0.7, 1.3)) + random.uniform(0, 20)
        values.data[:] = changed
    return layers


def _block_file(name, block):
    return "blocks/{}-{}-{}.tif".format(name, *block)


def _vrt(name, profile, side, pieces):
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{_block_file(name, piece.block)}'
        "</SourceFilename><SourceBand>1</SourceBand>"
        f'<SrcRect xOff="0" yOff="0" xSize="{piece.width}" ySize="{piece.height}"/>'
        f'<DstRect xOff="{piece.left}" yOff="{piece.top}" '
        f'xSize="{piece.width}" ySize="{piece.height}"/></SimpleSource>\n'
        for piece in sorted(pieces, key=lambda piece: (piece.top, piece.left))
    )
    return (
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">\n'
        f"<SRS>{profile['crs'].to_wkt()}</SRS>\n"
        f"<GeoTransform>{', '.join(map(str, profile['transform'].to_gdal()))}</GeoTransform>\n"
        f'<VRTRasterBand dataType="{typename_fwd[dtype_rev[profile["dtype"]]]}" band="1">\n'
        f"<NoDataValue>{profile['nodata']:.0f}</NoDataValue>\n"
        f"{sources}</VRTRasterBand></VRTDataset>\n"
    )
