import numpy as np
import pytest

from gsvm_gpu import LocalSVM
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.neighbourhoods import DEFAULT_BANDWIDTH, check_bandwidth


def test_a_bandwidth_too_wide_to_fit_is_refused_with_the_widest_allowed():
    X = np.random.default_rng(0).random((4251, 2))
    with pytest.raises(InputError, match="is 4,096; with 4,251 samples the limit is 1,533"):
        LocalSVM(4096, device="cpu").fit(X, X[:, 0] < 0.5, X)


@pytest.mark.parametrize(
    ("bandwidth", "samples", "svm", "widest"),
    [
        (DEFAULT_BANDWIDTH, 200_000, True, 320),
        (1024, 200_000, True, 1024),
        (1533, 4251, True, 1533),
        (9999, 2000, True, 1999),
        (4096, 4251, False, 4096),
    ],
)
def test_usable_bandwidths_pass(bandwidth, samples, svm, widest):
    assert check_bandwidth(bandwidth, samples, svm=svm)[-1] == widest
