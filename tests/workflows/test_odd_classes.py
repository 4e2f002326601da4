"""Studies of all classes whose maps are stored or coded in less usual ways."""

import numpy as np
import pytest

from gsvm_gpu import change, run, validate
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.gaps import Meaning, without_gaps
from gsvm_gpu.io.study import load_study
from gsvm_gpu.workflows.landscape import Landscape
from tests.class_studies import YEARS, class_maps, class_study
from tests.small_city import read
from tests.study_files import save_raster

MAPS = class_maps((32, 40))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    study = class_study(folder, maps=MAPS, land='urban = "Built"')
    return run(study, folder / "out", device="cpu", overrides={"simulate.demand": "markov"}).out


def assert_forecast_is_clean(study, clean):
    out = study.parent / "out"
    run(study, out, device="cpu", overrides={"simulate.demand": "markov"})
    assert (out / "land.tif").read_bytes() == (clean / "land.tif").read_bytes()


def test_maps_of_floats_give_the_same_forecast(tmp_path, clean):
    study = class_study(tmp_path, maps=MAPS, land='urban = "Built"')
    for path in (tmp_path / f"{year}.tif" for year in YEARS):
        save_raster(path, read(path).astype(np.float32).filled(np.nan), nodata=np.nan)
    assert_forecast_is_clean(study, clean)


def test_a_large_code_on_the_end_map_alone_changes_nothing(tmp_path, clean):
    study = class_study(tmp_path, maps=MAPS, land='urban = "Built"')
    end = read(tmp_path / "2008.tif").filled(-9999)
    end[10:14, 10:14] = 400
    save_raster(tmp_path / "2008.tif", end, nodata=-9999)
    assert_forecast_is_clean(study, clean)


@pytest.mark.parametrize(
    ("codes", "fault"),
    [((11, 12, 13, 14), "the land maps have 11, 12, 13, 14"), ((1, 2, 3, 4), "Set land.urban")],
)
def test_a_model_that_cannot_serve_is_refused(tmp_path, clean, codes, fault):
    study = class_study(tmp_path, codes, maps=MAPS)
    with pytest.raises(InputError, match=fault):
        run(study, device="cpu", overrides={"model.load": str(clean / "model.npz")})


@pytest.mark.parametrize(("codes", "gaps"), [((1, 1), []), ((1, 2), [0])])
def test_zero_is_a_class_where_there_is_only_one_other(codes, gaps):
    land = np.zeros((30, 30), np.uint8)
    land[5:25, 5:15], land[5:25, 15:25] = codes
    *_, found = without_gaps(land, np.ones(land.shape, bool), Meaning(urban=()))
    assert [gap.value for gap in found] == gaps


def test_a_matrix_of_past_change_serves_as_a_demand(tmp_path):
    study = class_study(tmp_path, maps=MAPS)
    change(study, tmp_path / "past", device="cpu")
    table = {"simulate.demand": "past/change_matrices/2004_2008_cells.csv"}
    given, observed = (Landscape(load_study(study, keys)).demand() for keys in (table, {}))
    assert given.cells.tolist() == observed.cells.tolist()


def test_a_forecast_with_shifted_codes_is_refused_however_much_land_changes(tmp_path):
    start = np.tile(np.uint8([1, 2, 3, 4]), (40, 10))
    end = start.copy()
    end[:8] = start[:8] % 4 + 1
    maps = {"start": start, "observed": end, "simulated": end + 1}
    paths = {name: save_raster(tmp_path / f"{name}.tif", land) for name, land in maps.items()}
    with pytest.raises(InputError, match=r"simulated.tif seems to have another legend"):
        validate(**paths, device="cpu")
