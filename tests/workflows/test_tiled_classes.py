"""A study of all classes gives the same files by tiles as whole."""

import gc

import pytest

from gsvm_gpu import run
from gsvm_gpu.pipeline import class_model
from gsvm_gpu.pipeline.class_simulation import ClassSimulation
from tests.class_studies import class_maps, class_study
from tests.tiling import leave_no_room, results, tiles_of
from tests.workflows.test_large_regions import differing, press_ctrl_c

STEERED = {
    "land.urban": "Farm",
    "zones": "zones.tif",
    "simulate": {
        "period": [2004, 2008],
        "demand": {"totals": {"Farm": "+60 cells"}},
        "update_every": 2,
        "per_zone": True,
        "runs": 2,
        "save_runs": 1,
    },
    "exclude.east": {"path": "east.tif", "from": "Forest", "from_year": 2007},
    "incentives.east": {"path": "east.tif", "factor": 2},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    maps = class_maps((37, 40), classes=2)
    return class_study(tmp_path_factory.mktemp("classes"), (1, 2), maps=maps)


def test_stages_and_late_policies_give_the_same_files(study, tmp_path, quick_cuda):
    run(study, tmp_path / "whole", overrides=STEERED, device="cuda")
    with tiles_of(40 * 19):
        run(study, tmp_path / "tiled", overrides=STEERED, device="cuda")
    assert not differing(results(tmp_path / "tiled"), results(tmp_path / "whole"))


def test_a_stopped_run_resumes_from_its_surfaces(study, tmp_path, monkeypatch):
    leave_no_room(monkeypatch, 1024)
    monkeypatch.setattr(ClassSimulation, "forecast", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        run(study, tmp_path)
    gc.collect()
    monkeypatch.setattr(class_model, "_log_odds", lambda *_: pytest.fail("It was mapped again."))
    with pytest.raises(KeyboardInterrupt):
        run(study, tmp_path)
