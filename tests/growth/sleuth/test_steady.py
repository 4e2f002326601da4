import numpy as np
import pytest

from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import Rules
from tests.growth.sleuth.regions import DEMO_RULES

RADIUS = np.hypot(*(np.indices((90, 90)) - 45))
MAPS = {1980: RADIUS < 25, 1990: RADIUS < 26.2, 2000: RADIUS < 27.4}
RANGES = [range(1, 2), range(1, 2), range(1, 101, 9), range(1, 2), range(1, 2)]


def test_a_slow_city_keeps_its_pace_though_self_modification_collapses():
    model = Sleuth(MAPS, rules=DEMO_RULES, device="cpu")
    calibration = model.calibrate(search="grid", ranges=RANGES, runs=4)
    observed = (MAPS[2000] & ~MAPS[1990]).sum()
    steady = model.predict(calibration.steady, stop=2010, runs=20, self_modify=False)
    carried = model.predict(calibration.carried, stop=2010, runs=20)
    assert steady.yearly.mean["grown"].sum() == pytest.approx(observed, rel=0.2)
    assert carried.yearly.mean["grown"].sum() < observed / 2
    held = Sleuth(MAPS, rules=Rules(DEMO_RULES.critical_slope), device="cpu")
    expected = held.predict(calibration.steady, stop=2010, runs=20)
    np.testing.assert_array_equal(steady.counts, expected.counts)


def test_without_self_modification_the_best_set_is_steady():
    calibration = Sleuth(MAPS, device="cpu").calibrate(search="grid", ranges=RANGES, runs=1)
    assert calibration.steady == calibration.best
