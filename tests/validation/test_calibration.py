import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from gsvm_gpu.errors import InputError
from gsvm_gpu.validation.calibration import calibration


def test_agrees_with_scikit_learn(call):
    rng = np.random.default_rng(0)
    probability = rng.normal(0.2, 0.5, 200_000).clip(0, 1)
    truth, where = rng.random((2, 200_000)) < [probability * 0.7 + 0.05, np.full(200_000, 0.9)]
    found = call(calibration, probability=probability, truth=truth, where=where)
    brier = brier_score_loss(truth[where], probability[where])
    share, mean = calibration_curve(truth[where], probability[where], n_bins=10, strategy="uniform")
    assert (found.brier, found.brier_skill) == pytest.approx(
        (brier, 1 - brier / truth[where].var())
    )
    assert found.observed_share == pytest.approx(share, abs=1e-4)
    assert found.mean_probability == pytest.approx(mean, abs=1e-4)


def test_a_share_of_runs_on_an_edge_goes_in_the_upper_bin(call):
    found = call(calibration, probability=np.float32([0.7, 0.9, 1]), truth=[1, 1, 1])
    assert found.cells[6:] == (0, 1, 0, 2)
    assert (found.observed_share[0], found.brier_skill) == (None, None)


def test_percentages_are_refused(call):
    with pytest.raises(InputError, match="holds 90"):
        call(calibration, probability=np.array([0, 90]), truth=[0, 1])
