"""`validate`, `compare` and `hindcast` by tiles, on a small city that is made to seem too large."""

import numpy as np
import pytest

from gsvm_gpu import compare, hindcast, validate
from gsvm_gpu.errors import InputError
from gsvm_gpu.workflows.demo_landscape import Cover
from tests.small_city import QUICK, read, rewrite, small_city
from tests.tiling import leave_no_room, results


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_city(tmp_path_factory.mktemp("city"))


@pytest.fixture(scope="module")
def files(study):
    """Another tool's forecast and its surface, each with a gap."""
    earlier, start, observed = sorted(study.parent.glob("land_*.tif"))[-3:]
    land, chance = read(observed).data.copy(), np.random.default_rng(0).random((70, 90), "f4")
    land[chance < 0.3], land[40:50, :9] = read(start).data[chance < 0.3], 99
    chance[20:25] = -1
    surface = rewrite(study.parent / "surface.tif", chance, start, nodata=-1)
    simulated = rewrite(study.parent / "theirs.tif", land, start, nodata=99)
    maps = {"earlier": earlier, "start": start, "observed": observed, "simulated": simulated}
    return maps | {"suitability": surface, "probability": surface}


def test_validate_gives_the_same_scores(files, tmp_path, monkeypatch):
    expected = validate(**files, urban=int(Cover.URBAN)).as_json()
    leave_no_room(monkeypatch, 4096)
    found = validate(**files, urban=int(Cover.URBAN), memory="1GiB", scratch=tmp_path).as_json()
    assert found == expected and found["land_change"] and found["auc"]
    assert not list(tmp_path.iterdir())


def test_compare_writes_the_same_files(study, files, tmp_path, monkeypatch):
    models = {"ours": "logistic", "theirs": files["simulated"]}
    overrides = QUICK | {"simulate.runs": 2, "model.search_runs": 1, "output.figures": False}
    compare(study, tmp_path / "whole", models, overrides=overrides)
    leave_no_room(monkeypatch, 4096)
    compare(study, tmp_path / "tiled", models, overrides=overrides)
    assert results(tmp_path / "tiled") == results(tmp_path / "whole")


def test_compare_refuses_sleuth_where_it_cannot_fit(study, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.io.memory.room_for_grids", lambda where=None: 0)
    with pytest.raises(InputError, match=r"SLEUTH.* cannot work by tiles. 6,300 cells need about"):
        compare(study, overrides=QUICK)


def test_hindcast_leaves_out_only_sleuth(study, tmp_path, monkeypatch):
    options = {"own_periods": True, "overrides": QUICK}
    expected = hindcast(study, None, ["logistic"], **options).forecasts
    leave_no_room(monkeypatch, 4096)
    monkeypatch.setattr("gsvm_gpu.io.memory.room_for_grids", lambda where=None: 0)
    found = hindcast(study, tmp_path, ["logistic", "sleuth_restricted"], **options)
    assert found.forecasts == expected
    assert any("SLEUTH cannot work by tiles" in note for note in found.notes)
    assert not list(tmp_path.glob(".gsvm-tiles-*"))
