"""Files that name a server, here the test's own, must be refused without a connection."""

import json
import re
import socket
import zipfile

import numpy as np
import pytest

from gsvm_gpu.errors import InputError
from tests.study_files import SHAPE, driver, landscape, save_raster


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def vrt(source):
    return (
        '<VRTDataset rasterXSize="80" rasterYSize="60"><VRTRasterBand dataType="Byte" band="1">'
        f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )


def files_naming(url):
    tiles = f"<GDAL_WMTS><GetCapabilitiesUrl>{url}</GetCapabilitiesUrl></GDAL_WMTS>"
    layer = (
        f'<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>{url}</SrcDataSource>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    crs = {"type": "link", "properties": {"href": url}}
    return [
        {"a.vrt": vrt(url)},
        {"a.tif": vrt(f"/vsicurl/{url}")},
        {"a.xml": tiles},
        {"a.vrt": vrt("b.vrt"), "b.vrt": vrt("c.xml"), "c.xml": tiles},
        {"a.vrt": vrt("2000.tif"), "a.vrt.msk": tiles},
        {"a.vrt": vrt("a.vrt")},
        {"a.gpkg": layer},
        {"a.json": layer},
        {"a.zip": layer},
        {"a.geojson": json.dumps({"type": "FeatureCollection", "crs": crs, "features": []})},
    ]


@pytest.mark.parametrize("case", range(10))
def test_files_that_name_a_server_are_refused(tmp_path, url, case):
    files = files_naming(url)[case]
    for name, text in files.items():
        if name.endswith(".zip"):
            with zipfile.ZipFile(tmp_path / name, "w") as archive:
                archive.writestr("a.shp", text)
        else:
            (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="|".join(map(re.escape, files))):
        landscape(tmp_path, f'[drivers]\na = "{next(iter(files))}"').drivers(2000)


@pytest.mark.parametrize("entry", ['"{}"', '"/vsicurl/{}"', '{{ path = "2000.tif", crs = "{}" }}'])
def test_the_study_file_takes_no_address(tmp_path, url, entry):
    with pytest.raises(InputError, match=r"drivers\.a"):
        landscape(tmp_path, f"[drivers]\na = {entry.format(url)}")


def test_a_vrt_of_local_files_is_read(tmp_path):
    save_raster(tmp_path / "b.tif", np.full(SHAPE, 7, np.uint8))
    (tmp_path / "a.vrt").write_text(vrt("b.tif"))
    assert (driver(landscape(tmp_path, '[drivers]\na = "a.vrt"').drivers(2000), "a") == 7).all()
