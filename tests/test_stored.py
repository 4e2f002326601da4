"""Files that release 0.1.0 wrote for the small city. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

from gsvm_gpu import run
from gsvm_gpu.io.sleuth.logs import read_calibration
from tests.small_city import QUICK, read, small_city

STORED = Path(__file__).parent / "stored"


def test_a_model_gives_the_surface_that_it_gave(tmp_path):
    loading = QUICK | {"model": {"load": str(STORED / "model.npz")}}
    result = run(small_city(tmp_path), tmp_path / "out", device="cpu", overrides=loading)
    surface, expected = (read(of / "suitability.tif").data for of in (result.out, STORED))
    np.testing.assert_allclose(surface, expected, atol=1e-3)


def test_a_calibration_gives_its_coefficients():
    stored = json.loads((STORED / "calibration.json").read_text())
    assert read_calibration(STORED)._asdict() == pytest.approx(stored["carried"])
