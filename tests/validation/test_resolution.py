import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from gsvm_gpu.errors import InputError
from gsvm_gpu.validation.resolution import null_resolution, window_fits
from tests.validation.known import digits, known_answers, with_fixtures


def plain_fit(a, b, where, side, sliding):
    starts = [range(max(n - side, 0) + 1) if sliding else range(0, n, side) for n in a.shape]
    shared = cells = 0
    for row in starts[0]:
        for column in starts[1]:
            window = np.s_[row : row + side, column : column + side]
            counts = [np.bincount(m[window][where[window]], minlength=4) for m in (a, b)]
            shared += np.minimum(*counts).sum()
            cells += where[window].sum()
    return shared / cells


@pytest.mark.parametrize("kind", ["sliding", "blocks"])
def test_costanza_pair(call, data, kind):
    case = known_answers(data)["costanza"]
    found = call(
        window_fits,
        observed=digits(case["a"]),
        simulated=digits(case["b"]),
        sliding=kind == "sliding",
    )
    assert found.fits == pytest.approx(case[kind]["fit_by_window"], abs=1e-6)
    assert found.ft() == pytest.approx(case[kind]["ft"], abs=1e-8)


@with_fixtures
@given(st.integers(1, 4), st.sampled_from([(1, 9), (7, 5), (270, 3), (4, 33)]), st.booleans())
def test_fits_agree_with_counting_each_window(call, classes, shape, sliding):
    rng = np.random.default_rng(classes)
    a, b = rng.integers(0, classes, (2, *shape))
    where = rng.random(shape) < 0.8
    found = call(
        window_fits, observed=a, simulated=b, where=where, windows=[1, 3, 6], sliding=sliding
    )
    assert found.fits == pytest.approx([plain_fit(a, b, where, w, sliding) for w in (1, 3, 6)])


def test_a_near_miss_passes_no_change_once_a_block_holds_both_cells(call):
    start, observed, simulated = np.zeros((3, 12, 12), bool)
    observed[0, 0] = simulated[0, 3] = True
    fits = [
        call(window_fits, observed=observed, simulated=m, sliding=False) for m in (simulated, start)
    ]
    assert null_resolution(simulated=fits[0], no_change=fits[1]) == 4
    assert null_resolution(simulated=fits[1], no_change=fits[1]) is None
    assert fits[0].ft(largest=3) == pytest.approx(1 - 2 / 144)


def test_no_valid_cell_is_undefined(call):
    empty = np.zeros((3, 3), bool)
    assert call(window_fits, observed=empty, simulated=empty, where=empty).ft() is None


def test_a_window_of_zero_is_refused(call):
    with pytest.raises(InputError, match="windows is"):
        call(window_fits, observed=[[1]], simulated=[[1]], windows=[0, 1])


@pytest.mark.parametrize("sliding", [True, False])
@pytest.mark.parametrize("sides", [(2, 181), (7, 200)])
def test_large_windows_across_bands_and_empty_margins(call, monkeypatch, sides, sliding):
    monkeypatch.setattr("gsvm_gpu.validation.resolution._BAND_CELLS", 1)
    a, b = np.random.default_rng(0).random((2, 830, 450)) < np.reshape([0.97, 0.03], (2, 1, 1))
    where = np.zeros_like(a)
    where[3:, 5:230] = True
    found = call(window_fits, observed=a, simulated=b, where=where, windows=sides, sliding=sliding)
    for side, fit in zip(sides, found.fits, strict=True):
        sums = np.array([a & where, b & where, where], np.int64)
        for axis in 1, 2:
            if sliding:
                sums = sliding_window_view(sums, side, axis).sum(axis=-1)
            else:
                sums = np.add.reduceat(sums, range(0, sums.shape[axis], side), axis)
        assert fit == pytest.approx(1 - np.abs(sums[0] - sums[1]).sum() / sums[2].sum(), abs=1e-12)
