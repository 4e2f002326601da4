"""The quick mode, and the benchmark that rests on it."""

import json
from functools import partial

import numpy as np
import pytest

import gsvm_gpu
from bench.device_share import main, metered
from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.io.results import write_json
from tests.emulator.machine import EmulatorError
from tests.small_city import QUICK, small_city

MASK = np.random.default_rng(0).random((30, 40)) < 0.05


def test_the_quick_mode_is_strict_and_launches_nothing(quick_emulator):
    cuda = Backend("cuda")
    found = distance_to(cuda.asarray(MASK))
    assert (quick_emulator.to_host, quick_emulator.launches) == (0, [])
    assert np.array_equal(found.get(), distance_to(MASK))
    with pytest.raises(EmulatorError, match="host array"):
        cuda.filters.fill_gaps(found.view(np.uint32), MASK, 1.0, None)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_work_is_charged_to_where_its_arrays_lie(quick_emulator, tmp_path, device):
    """Which functions are charged, and to what account. How long they take is not tested."""

    def work():
        distances = distance_to(Backend(device).asarray(MASK))
        write_json(tmp_path / "found.json", {"mean": to_host(distances).mean()})

    meter, _ = metered(work)
    on_host = any(name.startswith("backends.cpu") for name in meter.account("other"))
    assert any("distance.distance_to" in name for name in meter.account("device")) == (
        device == "cuda"
    )
    assert on_host == (device == "cpu")
    assert "io.results.write_json" in meter.account("files") and not meter.account("report")


def test_the_last_line_splits_a_whole_run(quick_emulator, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(gsvm_gpu, "run", partial(gsvm_gpu.run, overrides=QUICK))
    main([str(small_city(tmp_path)), "--top", "99"])
    said = capsys.readouterr().out
    seconds = json.loads(said.splitlines()[-1])
    assert list(seconds) == ["device", "files", "report", "other"] and min(seconds.values()) >= 0
    assert all(name in said for name in ("growth.moore.", "io.rasters.", "report.", "pipeline."))
