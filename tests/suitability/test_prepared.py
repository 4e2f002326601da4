import pickle

import numpy as np
import pytest
from sklearn.base import clone

from gsvm_gpu import GlobalSVM, LocalSVM, SimWeight
from gsvm_gpu.backends import Backend
from tests.samples import growth_samples

each_model = pytest.mark.parametrize(
    "unfitted", [GlobalSVM(1, 4, cv=2), LocalSVM(20, 1), SimWeight(5)], ids=str
)


def fit(model, X, y, coords):
    return model.fit(X, y, coords) if isinstance(model, LocalSVM) else model.fit(X, y)


@each_model
def test_a_second_fit_replaces_the_kept_tables(unfitted):
    X, y, coords = growth_samples(60)
    model = fit(clone(unfitted).set_params(device="cpu"), X, y, coords)
    size, first = len(pickle.dumps(model)), model.predict_proba(X, coords)
    assert len(pickle.dumps(model)) == size
    second = fit(model, X, 1 - y, coords).predict_proba(X, coords)
    expected = fit(clone(model), X, 1 - y, coords).predict_proba(X, coords)
    np.testing.assert_array_equal(second, expected)
    assert abs(second - first).max() > 0.2


@each_model
def test_nothing_crosses_for_a_later_window(emulator, unfitted):
    X, y, coords = growth_samples(60)
    model, cuda = fit(clone(unfitted).set_params(device="cpu"), X, y, coords), Backend("cuda")
    window = cuda.asarray(X), cuda.asarray(coords)
    model.growth_probability(cuda, *window)
    before = emulator.to_device, emulator.to_host
    model.growth_probability(cuda, *window)
    assert (emulator.to_device, emulator.to_host) == before
