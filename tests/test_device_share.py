"""The quick mode, and the benchmark that rests on it."""

import numpy as np
import pytest

from bench.device_share import metered
from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.io.results import write_json
from tests.emulator.machine import EmulatorError

MASK = np.random.default_rng(0).random((30, 40)) < 0.05


def test_the_quick_mode_is_strict_and_launches_nothing(quick_emulator, cpu):
    cuda = Backend("cuda")
    found = cuda.filters.distances(cuda.asarray(MASK), 1.0, 1.0)
    assert (quick_emulator.to_host, quick_emulator.launches) == (0, [])
    assert np.array_equal(found.get(), cpu.filters.distances(MASK, 1.0, 1.0))
    with pytest.raises(EmulatorError, match="host array"):
        cuda.filters.distances(MASK, 1.0, 1.0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_work_is_charged_to_where_its_arrays_lie(quick_emulator, tmp_path, device):
    """Which functions are charged, and to what account. How long they take is not tested."""

    def work():
        distances = distance_to(Backend(device).asarray(MASK))
        write_json(tmp_path / "found.json", {"mean": to_host(distances).mean()})

    meter, _ = metered(work)
    on_host = any(name.startswith("backends.cpu") for name in meter.account("other"))
    assert ("drivers.distance.distance_to" in meter.account("device")) == (device == "cuda")
    assert on_host == (device == "cpu")
    assert "io.results.write_json" in meter.account("files") and not meter.account("report")
