"""Styles of the rasters, and the files of [output], against the maps beside them."""

import csv
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio import features
from rasterio.crs import CRS
from scipy import ndimage
from scipy.spatial.distance import cdist

import gsvm_gpu
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.categories import read_legend
from gsvm_gpu.io.manifest import read_manifest
from gsvm_gpu.io.polygons import number_patches
from gsvm_gpu.io.rasters import read_grid
from gsvm_gpu.io.saved_model import load_models
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.workflows.demo_landscape import Cover
from tests.small_city import QUICK, contents, read, rewrite, small_city

pyogrio, shapely = map(pytest.importorskip, ("pyogrio", "shapely"))

ASKED = {f"output.{key}": True for key in ("years", "animation", "polygons", "local_coefficients")}
PLAIN = QUICK | {"model.kind": "logistic"}
ODD_NAME = 'Wood <b>&"é"森'


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = small_city(tmp_path_factory.mktemp("city"))
    for path in study.parent.glob("land_*.tif"):
        values = read(path).data
        values[:4, :9] = 255
        rewrite(path, values, nodata=255)
    return study


@pytest.fixture(scope="module")
def urban(study):
    changes = QUICK | ASKED | {"simulate.save_runs": 1}
    return gsvm_gpu.run(study, study.parent / "urban", overrides=changes, device="cpu").out


@pytest.fixture(scope="module")
def classes(study):
    changes = {"transitions": {}, f"land.classes.{Cover.FOREST.value}": ODD_NAME}
    changes |= ASKED | {"simulate.runs": 3, "simulate.demand": "observed", "roads.grow": False}
    return gsvm_gpu.run(study, study.parent / "classes", overrides=changes, device="cpu").out


@pytest.fixture(params=["urban", "classes"])
def out(request):
    return request.getfixturevalue(request.param)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_every_raster_is_described_and_has_a_colour_for_each_value(out):
    paths = list(out.rglob("*.tif"))
    assert len(paths) > 12
    for path in paths:
        style, values = ElementTree.parse(path.with_suffix(".qml")), read(path)
        with rasterio.open(path) as raster:
            assert all(raster.descriptions) and all(raster.units), path
            colours = raster.colormap(1) if values.dtype == np.uint8 else None
        if values.dtype.kind == "f":
            stops = [float(each.get("value")) for each in style.iter("item")]
            assert stops == sorted(set(stops)) and len(stops) > 1
            assert stops[0] < 0 or stops[0] <= values.min() <= values.max() <= stops[-1]
            continue
        shown = {int(each.get("value")): each.get("color") for each in style.iter("paletteEntry")}
        assert set(values.compressed()) <= set(shown) == set(read_legend(path).names), path
        assert len(set(shown.values())) == len(shown)
        assert not colours or all(f"#{bytes(colours[c][:3]).hex()}" == shown[c] for c in shown)


def test_a_class_name_stays_text(classes):
    labels = [e.get("label") for e in ElementTree.parse(classes / "land.qml").iter("paletteEntry")]
    assert ODD_NAME in labels


def test_old_urban_land_differs_from_new_and_from_never(study, out):
    start = read(study.parent / "land_2016.tif")
    old, end = start.data == Cover.URBAN, read(out / "urban.tif")
    growth, year = read(out / "growth.tif"), read(out / "year.tif")
    assert set(end.compressed()) == {0, 1} and start.mask.any()
    assert all((each.mask == start.mask).all() for each in (end, growth, year))
    assert (growth == np.select([old & (end == 1), end == 1, old], [1, 2, 3])).all()
    assert ((year == -2) == old).all() and ((year > 0) == (growth == 2)).all()


def test_growth_tif_scores_as_urban_tif_does(study, urban):
    maps = {"start": study.parent / "land_2016.tif", "observed": study.parent / "land_2024.tif"}
    usual, coded = (
        gsvm_gpu.validate(**maps, simulated=urban / name, urban=5).as_json()["hits"]
        for name in ("urban.tif", "growth.tif")
    )
    assert usual == coded > 0


def test_yearly_maps_hold_the_growth_up_to_their_year(urban):
    year = read(urban / "year.tif")
    for each in range(2017, 2025):
        expected = np.select([year.mask, year == -2, (year > 0) & (year <= each)], [255, 1, 2])
        np.testing.assert_array_equal(read(urban / f"years/growth_{each}.tif").data, expected)


def test_yearly_maps_of_classes_end_in_the_forecast(classes):
    assert (classes / "years/land_2024.tif").read_bytes() == (classes / "land.tif").read_bytes()
    year, halfway = read(classes / "year.tif"), read(classes / "years/land_2020.tif")
    assert ((halfway == Cover.URBAN) == (year <= 2020))[year.data > 0].all()


@pytest.mark.parametrize(("kind", "name"), [("urban", "growth"), ("classes", "land")])
def test_the_animation_ends_on_the_forecast(kind, name, request):
    out = request.getfixturevalue(kind)
    values, legend = read(out / f"{name}.tif"), read_legend(out / f"{name}.tif")
    with Image.open(out / "animation.gif") as film:
        assert film.n_frames == 9
        film.seek(8)
        pixels = np.array(film.convert("RGB"))
    centres = [16 + (np.arange(n) + 0.5) * 1000 / max(values.shape) for n in values.shape]
    pixels = pixels[np.ix_(*(each.astype(int) for each in centres))]
    for code in np.unique(values.compressed()):
        assert (pixels[values.data == code] == list(bytes.fromhex(legend.colours[code][1:]))).all()


def polygons(out):
    """The fields by name, and a grid of each cell's row in them, counted from 1."""
    about, _, shapes, columns = pyogrio.raw.read(out / "polygons.gpkg")
    shapes = shapely.from_wkb(shapes)
    assert shapely.is_valid(shapes).all()
    with rasterio.open(out / "urban.tif") as raster:
        assert CRS.from_user_input(about["crs"]) == raster.crs
        numbered = zip(shapes, range(1, len(shapes) + 1), strict=True)
        rows = features.rasterize(numbered, raster.shape, transform=raster.transform)
    fields = dict(zip(about["fields"], columns, strict=True))
    assert fields["cells"].tolist() == np.bincount(rows.ravel())[1:].tolist()
    np.testing.assert_allclose(fields["hectares"], shapely.area(shapes) / 1e4)
    return fields, rows


def test_polygons_are_the_patches_of_new_urban_land(urban):
    (fields, rows), year = polygons(urban), read(urban / "year.tif").data
    assert ((rows > 0) == (year > 0)).all() and rows.max() == ndimage.label(year > 0)[1] > 1
    numbers = np.arange(1, rows.max() + 1)
    assert (fields["first_year"] == ndimage.minimum(year, rows, numbers)).all()
    assert (fields["last_year"] == ndimage.maximum(year, rows, numbers)).all()


def test_polygons_of_classes_name_both_sides_of_each_change(study, classes):
    fields, rows = polygons(classes)
    start, end = read(study.parent / "land_2016.tif").data, read(classes / "land.tif").data
    assert ((rows > 0) == (start != end)).all()
    for side, land in ("from", start), ("to", end):
        assert (fields[f"{side}_code"][rows[rows > 0] - 1] == land[rows > 0]).all()
    assert set(fields["from_name"][fields["from_code"] == Cover.FOREST]) == {ODD_NAME}


@pytest.mark.parametrize("seed", range(12))
def test_patches_are_those_that_scipy_finds(seed):
    random = np.random.default_rng(seed)
    kinds = random.integers(0, 3, random.integers(1, 9, 2))
    cells = np.flatnonzero(kinds)
    found = number_patches(cells, kinds.take(cells), kinds.shape[1])
    expected = sum(ndimage.label(kinds == each)[0] * 100**each for each in (1, 2)).take(cells)
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


def test_hectares_are_those_on_the_ground_and_need_no_more_of_a_gpu(tmp_path, quick_cuda):
    study, place = small_city(tmp_path), Affine(0.05, 0, 10, 0, -0.05, 60)
    for path in tmp_path.glob("*.tif"):
        rewrite(path, read(path).data, crs=CRS.from_epsg(4326), transform=place)
    changes = PLAIN | ASKED | {"output.years": 2020, "simulate.runs": 2}
    out = gsvm_gpu.run(study, tmp_path / "out", overrides=changes, device="cuda").out
    latitudes = np.radians(60 - 0.05 * (np.nonzero(read(out / "growth.tif") == 2)[0] + 0.5))
    radius = 6_356_752.3 / (1 - 0.00669438 * np.sin(latitudes) ** 2)  # Gaussian, on WGS 84
    expected = ((radius * np.radians(0.05)) ** 2 * np.cos(latitudes)).sum() / 1e4
    (hectares,) = pyogrio.raw.read(out / "polygons.gpkg", columns=["hectares"])[3]
    assert hectares.sum() == pytest.approx(expected, rel=1e-4)


def test_a_forecast_of_no_growth_has_every_file(study, tmp_path):
    gsvm_gpu.run(study, tmp_path, overrides=PLAIN | ASKED | {"simulate.demand": 0}, device="cpu")
    assert pyogrio.read_info(tmp_path / "polygons.gpkg")["features"] == 0
    assert read(tmp_path / "years/growth_2024.tif").max() == 1


def test_a_cell_has_the_coefficients_of_its_nearest_local_model(urban, cpu):
    grid = read_grid(LayerSpec(path=urban / "urban.tif"))
    model = load_models(urban / "model.npz", grid, cpu).transition
    values = read(urban / "coefficients/local_slope.tif")
    stored = np.float32(model.parts["local"].coef_[:, model.columns.names.index("slope")])
    samples = np.transpose(np.unravel_index(model.samples.cells, values.shape))
    distances = cdist(np.argwhere(~values.mask), samples)
    is_nearest = distances == distances.min(axis=1, keepdims=True)
    assert (is_nearest & (values.compressed()[:, None] == stored)).any(axis=1).all()


def test_importance_and_responses_are_tables_of_the_same_drivers(out):
    ranked, curves = table(out / "driver_importance.csv"), table(out / "response_curves.csv")
    sizes = [float(row["importance"]) for row in ranked]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] > 0
    assert "slope" in {row["driver"] for row in curves} <= {row["driver"] for row in ranked}
    assert all(0 <= float(row["suitability"]) <= 1 for row in curves)


def test_a_rerun_clears_what_is_not_asked_for_and_keeps_the_users_styles(study, tmp_path):
    (tmp_path / "urban.qml").write_text("mine")
    gsvm_gpu.run(study, tmp_path, overrides=PLAIN | ASKED | {"output.years": 2020}, device="cpu")
    assert [path.name for path in tmp_path.glob("years/*.tif")] == ["growth_2020.tif"]
    (tmp_path / "year.qml").write_text("mine")
    gsvm_gpu.run(study, tmp_path, overrides=PLAIN, device="cpu")
    assert {(tmp_path / f"{name}.qml").read_text() for name in ("urban", "year")} == {"mine"}
    assert not [*tmp_path.glob("years"), *tmp_path.glob("polygons*"), *tmp_path.glob("*.gif")]
    assert {name for name in read_manifest(tmp_path) if ".qml" in name} == {
        f"{name}.qml" for name in ("growth", "probability", "suitability", "predicted_roads")
    }


@pytest.mark.parametrize("years", [2025, [2020, 2015], "soon", [True], 2020.5])
def test_bad_years_are_refused_before_any_file(study, tmp_path, years):
    with pytest.raises(InputError, match=r"output\.years"):
        gsvm_gpu.run(study, tmp_path, overrides={"output.years": years}, device="cpu")
    assert not contents(tmp_path)
