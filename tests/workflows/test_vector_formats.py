"""Vector files as people download them give the result of a clean GeoPackage."""

import json
import struct
import zipfile

import numpy as np
import pytest
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS as Projection

from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.layers import read_areas, read_chosen
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.workflows.check import check
from tests.study_files import CRS, SHAPE, TRANSFORM, centre, landscape, save_vector

shapely = pytest.importorskip("shapely")
pyogrio = pytest.importorskip("pyogrio")
ROWS, COLUMNS = np.indices(SHAPE)
GRID = Grid(SHAPE, TRANSFORM, Projection.from_user_input(CRS))
WEST_HALF, EAST_HALF = (
    shapely.box(*centre(59.5, left - 0.5), *centre(-0.5, left + 39.5)) for left in (0, 40)
)


def chosen(path, grid=GRID, **options):
    return read_chosen(LayerSpec(path=path, **options), grid)


def areas(path, **options):
    return read_areas(LayerSpec(path=path, **options), GRID)


def degrees(*cells):
    return np.transpose(
        warp.transform(CRS, "EPSG:4326", *np.transpose([centre(*c) for c in cells]))
    )


def save_geojson(path, shapes, name, values):
    features = [
        {"type": "Feature", "properties": {name: value}, "geometry": shape.__geo_interface__}
        for shape, value in zip(shapes, values, strict=True)
    ]
    crs = {"type": "name", "properties": {"name": CRS}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return path


def save_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, file in members.items():
            archive.write(file, name)
    return path


@pytest.mark.parametrize("suffix", ["shp", "gpkg", "geojson"])
@pytest.mark.parametrize("names", [("data/west", "data/east"), ("2000/parks", "2010/parks")])
def test_layer_picks_among_the_files_of_a_zip(tmp_path, suffix, names):
    for name, shape in zip(names, (WEST_HALF, EAST_HALF), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save_vector(tmp_path / f"{name}.{suffix}", [shape])
    members = {file.relative_to(tmp_path).as_posix(): file for file in tmp_path.glob("*/*")}
    path = save_zip(tmp_path / "region.shp.zip", dict(sorted(members.items())))
    west, east = (name.removeprefix("data/") for name in names)
    np.testing.assert_array_equal(chosen(path, layer=east.upper()), COLUMNS >= 40)
    with pytest.raises(InputError, match=f"layers {', '.join(sorted([west, east]))}; .*layer ="):
        chosen(path)


@pytest.mark.parametrize("name", ["a.kml", "a.kmz", "wow!.KML"])
def test_google_earth_files(tmp_path, name):
    ring = degrees((-0.5, -0.5), (9.5, -0.5), (9.5, 19.5), (-0.5, 19.5), (-0.5, -0.5))
    text = tmp_path / ("doc.kml" if name == "a.kmz" else name)
    text.write_text(
        '<?xml version="1.0" encoding="UTF-8"?><kml xmlns="http://www.opengis.net/kml/2.2">'
        "<Document><name>Plan</name><Folder><name>Parks</name><Placemark><name>Peñón</name>"
        "<Polygon><outerBoundaryIs><LinearRing><coordinates>"
        + " ".join(f"{x},{y},0" for x, y in ring)
        + "</coordinates></LinearRing></outerBoundaryIs></Polygon></Placemark></Folder>"
        "<Folder><name>Empty</name></Folder></Document></kml>",
        encoding="utf-8",
    )
    path = save_zip(tmp_path / name, {"doc.kml": text}) if name == "a.kmz" else text
    cells = chosen(path, field="name", values=["Peñón"])
    np.testing.assert_array_equal(cells, (ROWS < 10) & (COLUMNS < 20))


NODES = [(10, 0), (10, 79), (20, 0), (20, 79), (29.5, -0.5), (29.5, 9.5), (39.5, 9.5), (39.5, -0.5)]
WAYS = [((1, 2), "highway", "primary"), ((3, 4), "waterway", "river")]
WAYS += [((5, 6, 7, 8, 5), "amenity", "school")]


def save_osm(path):
    """With its nodes in reverse order, and the first of them a school."""
    nodes = [
        f'<node id="{number}" lon="{x}" lat="{y}">'
        + '<tag k="amenity" v="school"/>' * (number == 1)
        + "</node>"
        for number, (x, y) in enumerate(degrees(*NODES), 1)
    ]
    ways = [
        f'<way id="{number}">'
        + "".join(f'<nd ref="{ref}"/>' for ref in refs)
        + f'<tag k="{key}" v="{value}"/></way>'
        for number, (refs, key, value) in enumerate(WAYS, 1)
    ]
    path.write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(nodes[::-1] + ways)}</osm>')


def save_pbf(path):
    """The same as protocol buffers, uncompressed."""

    def number(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + number(n >> 7)

    def signed(n):
        return 2 * n if n >= 0 else -2 * n - 1

    def message(*fields):
        return b"".join(
            number(key << 3) + number(value)
            if isinstance(value, int)
            else number(key << 3 | 2) + number(len(value)) + value
            for key, value in fields
        )

    def block(kind, content):
        blob = message((1, content))
        header = message((1, kind), (3, len(blob)))
        return struct.pack(">I", len(header)) + header + blob

    words = ["", *(word for _, *tag in WAYS for word in tag)]

    def tag(key, value):
        return (2, number(words.index(key))), (3, number(words.index(value)))

    nodes = [
        message((1, signed(n)), *tag("amenity", "school") * (n == 1), (8, 2 * y), (9, 2 * x))
        for n, (x, y) in enumerate(np.rint(degrees(*NODES) * 1e7).astype(int).tolist(), 1)
    ]
    steps = [b"".join(number(signed(int(d))) for d in np.diff((0, *way[0]))) for way in WAYS]
    ways = [message((1, n + 1), *tag(*WAYS[n][1:]), (8, steps[n])) for n in range(len(WAYS))]
    content = message(
        (1, message(*((1, word.encode()) for word in words))),
        (2, message(*((1, node) for node in nodes))),
        (2, message(*((3, way) for way in ways))),
    )
    header = block(b"OSMHeader", message((4, b"OsmSchema-V0.6")))
    path.write_bytes(header + block(b"OSMData", content))


def test_openstreetmap_roads_are_its_highways(tmp_path):
    save_pbf(tmp_path / "a.osm.pbf")
    place = landscape(tmp_path, '[roads]\nmaps.2000 = "a.osm.pbf"')
    np.testing.assert_array_equal(place.roads(2000), 3 * (ROWS == 10))
    assert check(tmp_path / "study.toml").roads[2000]["main"] == 80


def test_any_openstreetmap_tag_chooses_points_and_polygons_alike(tmp_path):
    save_osm(path := tmp_path / "a.osm")
    schools = (ROWS // 10 == 3) & (COLUMNS < 10) | (ROWS == 10) & (COLUMNS == 0)
    np.testing.assert_array_equal(chosen(path, field="amenity", values=["school"]), schools)
    with pytest.raises(InputError, match='field = "waterway"'):
        chosen(path)
    with pytest.raises(InputError, match='Did you mean "waterway"'):
        chosen(path, layer="lines", field="waterways")


@pytest.mark.parametrize("name", ["a.kml", "a.kmz", "a.osm", "a.pbf", "a.zip"])
@pytest.mark.parametrize("text", ["", "<html><body>Not found</body></html>", "<kml><Docu"])
def test_a_failed_download_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        chosen(tmp_path / name, field="highway")


@pytest.mark.parametrize(
    "spell", [list, str, json.dumps, lambda kinds: f"({len(kinds)}:{','.join(kinds)})"]
)
def test_a_road_of_several_classes_takes_its_highest(tmp_path, spell):
    kinds = ["primary", *map(spell, (["primary", "trunk"], ["path", "primary"], ["path", "steps"]))]
    shapes = [shapely.LineString([centre(row, 0), centre(row, 79)]) for row in range(5)]
    path = save_geojson(tmp_path / "a.geojson", shapes, "highway", [*kinds, None])
    roads = '[roads]\nmaps.2000 = "a.geojson"\nfield = "highway"\nmain = "trunk"\nfirst = "primary"'
    assert landscape(tmp_path, roads).roads(2000)[:5, 7].tolist() == [2, 3, 2, 0, 0]
    assert chosen(path, field="highway", values=["path"])[:5, 7].tolist() == [0, 0, 1, 1, 0]
    assert areas(path, field="highway").names[:3] == ("path+primary", "path+steps", "primary")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf8", "武昌区"),
        ("latin-1", "Peñón"),
        ("windows-1251", "Москва"),
        ("gbk", "武昌区"),
        ("shift_jis", "東京"),
        ("euc_kr", "서울"),
    ],
)
def test_a_shapefile_that_states_no_encoding(tmp_path, encoding, name):
    path = save_vector(tmp_path / "a.shp", [WEST_HALF, EAST_HALF], name=["x" * 20, "East"])
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(b"x" * 20, name.encode(encoding).ljust(20)))
    path.with_suffix(".cpg").unlink()
    assert areas(path, field="name", encoding=encoding).names == ("East", name)
    assert chosen(path, field="name", values=["East"]).sum() == 2400
    for options in {}, {"values": [name]}:
        with pytest.raises(InputError, match=r'states no encoding.*encoding = "utf-8"'):
            areas(path, field="name", **options)
    with pytest.raises(InputError, match="unknown encoding 'chinese simple'"):
        areas(path, field="name", encoding="chinese simple")


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson", "a.fgb"])
def test_zone_ids_too_large_for_floats_stay_apart(tmp_path, name):
    ids = np.array([2**62 + 1, 2**62 + 2, 0])
    pyogrio.raw.write(
        str(tmp_path / name),
        shapely.to_wkb([WEST_HALF, EAST_HALF, EAST_HALF]),
        [ids],
        ["cell"],
        field_mask=[ids == 0],
        crs=CRS,
        geometry_type="Polygon",
    )
    zones = f'[zones]\npath = "{name}"\nfield = "cell"'
    demand = f"period = [2010, 2020]\ndemand = {{ zones = {{ {ids[0]} = 5, {ids[1]} = 7 }} }}"
    place = landscape(tmp_path, zones, demand)
    assert place.zones.names == (str(ids[0]), str(ids[1]))
    np.testing.assert_array_equal(place.zones.index, 1 + (COLUMNS >= 40))
    assert place.demand().by_zone.sum(axis=1).tolist() == [5, 7]


def grid_at(longitude, latitude, crs):
    side = 0.002 if crs == "EPSG:4326" else 200
    (x,), (y,) = warp.transform("EPSG:4326", crs, [longitude], [latitude])
    corner = Affine(side, 0, x - 40 * side, 0, -side, y + 30 * side)
    return Grid(SHAPE, corner, Projection.from_user_input(crs))


PLACES = [
    (15, 36, "EPSG:32633"),
    (-74, 41, "EPSG:32618"),
    (0, 51, "EPSG:32631"),
    (180, -17, "EPSG:32760"),
    (151, -34, "ESRI:54009"),
    (-74, 41, "EPSG:4326"),
    (286, 41, "EPSG:4326"),
]


@pytest.mark.parametrize(("longitude", "latitude", "crs"), PLACES)
@pytest.mark.parametrize("first_longitude", [-180, 0])
def test_a_sea_round_the_world_covers_the_cells_that_lie_in_it(
    tmp_path, longitude, latitude, crs, first_longitude
):
    grid = grid_at(longitude, latitude, crs)
    east, north = np.array([longitude, latitude]) + np.random.default_rng(0).uniform(0.01, 0.03, 2)
    land = [
        shapely.box(east - 20 + turn, north - 20, east + turn, north) for turn in (-360, 0, 360)
    ]
    sea = shapely.box(first_longitude, -90, first_longitude + 360, 90) - shapely.union_all(land)
    path = save_vector(tmp_path / "sea.gpkg", [sea], "EPSG:4326")
    centres = grid.locate(COLUMNS.ravel() + 0.5, ROWS.ravel() + 0.5)
    x, y = np.array(warp.transform(crs, "EPSG:4326", *centres))
    expected = ((x - east + 180) % 360 > 180) | (y > north)
    np.testing.assert_array_equal(chosen(path, grid).ravel(), expected)


@pytest.mark.parametrize(("longitude", "latitude", "crs"), PLACES)
def test_longitudes_may_run_from_0_to_360(tmp_path, longitude, latitude, crs):
    grid, found = grid_at(longitude, latitude, crs), []
    corners = np.random.default_rng(1).normal((longitude, latitude), 0.03, (6, 3, 2))
    for first in (longitude - 180, -180, 0):
        corners[..., 0] = (corners[..., 0] - first) % 360 + first
        path = save_vector(tmp_path / f"{len(found)}.gpkg", shapely.polygons(corners), "EPSG:4326")
        found.append(chosen(path, grid))
    assert found[0].sum() > 100
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)


@pytest.mark.parametrize(("longitude", "latitude", "crs"), [PLACES[0], (179.99, -17, "EPSG:32760")])
def test_a_sea_in_web_mercator(tmp_path, longitude, latitude, crs):
    grid, edge = grid_at(longitude, latitude, crs), 20_037_508.34
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:3857", [longitude], [latitude])
    sea = shapely.box(-edge, -edge, edge, edge) - shapely.box(x - 2e6, y - 2e6, x, y)
    centres = warp.transform(
        crs, "EPSG:3857", *grid.locate(COLUMNS.ravel() + 0.5, ROWS.ravel() + 0.5)
    )
    found = chosen(save_vector(tmp_path / "sea.gpkg", [sea], "EPSG:3857"), grid)
    np.testing.assert_array_equal(found.ravel(), shapely.contains_xy(sea, *centres))


@pytest.mark.parametrize("crs", ["ESRI:54009", "ESRI:54030"], ids=["Mollweide", "Robinson"])
@pytest.mark.parametrize(
    ("transform", "grid_crs"),
    [(Affine(6e4, 0, -2.4e6, 0, -6e4, 3.3e6), 5070), (Affine(0.1, 0, 177, 0, -0.1, -15), 4326)],
    ids=["continent", "date line"],
)
def test_a_sea_may_overhang_a_rounded_map_of_the_world(tmp_path, crs, transform, grid_crs):
    grid = Grid(SHAPE, transform, Projection.from_epsg(grid_crs))
    shore = shapely.get_coordinates(shapely.segmentize(shapely.box(5, 5, 20, 55), 1))
    island = shapely.Polygon(np.transpose(warp.transform(grid.crs, crs, *grid.locate(*shore.T))))
    sea = shapely.box(-2e7, -1e7, 2e7, 1e7).difference(island)
    expected = np.ones(SHAPE, bool)
    expected[5:55, 5:20] = False
    path = save_vector(tmp_path / "sea.gpkg", [sea], crs)
    np.testing.assert_array_equal(chosen(path, grid), expected)
