from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, confusion_matrix, jaccard_score

from gsvm_gpu.errors import InputError
from gsvm_gpu.validation.agreement import (
    agreement,
    agreement_from_counts,
    change_agreement,
    change_agreement_from_counts,
    cross_table,
)
from tests.validation.known import digits, known_answers, with_fixtures


def test_costanza_pair(call, data):
    case = known_answers(data)["costanza"]
    found = asdict(call(agreement, observed=digits(case["a"]), simulated=digits(case["b"])))
    shared = found.keys() & case.keys()
    assert len(shared) == 5
    assert {key: found[key] for key in shared} == pytest.approx(
        {key: case[key] for key in shared}, abs=1e-6
    )


def test_van_vliet_maps(call, data):
    case = known_answers(data)["van_vliet"]
    for expected in case["simulated"].values():
        maps = {"observed": digits(case["observed"]), "simulated": digits(expected.pop("map"))}
        found = asdict(call(agreement, **maps))
        found |= asdict(call(change_agreement, start=digits(case["start"]), **maps))
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)


@with_fixtures
@given(st.integers(0, 999), st.sampled_from(["int32", "int64", "float64"]))
def test_any_codes_agree_with_scikit_learn(call, seed, dtype):
    rng = np.random.default_rng(seed)
    codes = np.array([-7, 0, 3, 300, 2_000_000_000], dtype)
    observed, simulated = rng.choice(codes, (9, 13)), rng.choice(codes[1:], (9, 13))
    where = rng.random((9, 13)) < 0.8
    table = call(cross_table, observed=observed, simulated=simulated, where=where)
    assert np.array_equal(table.codes, np.union1d(observed[where], simulated[where]))
    assert np.array_equal(table.counts, confusion_matrix(observed[where], simulated[where]))
    found = call(agreement, observed=observed, simulated=simulated, where=where)
    assert found.kappa == pytest.approx(cohen_kappa_score(observed[where], simulated[where]))
    shares = table.counts / where.sum()
    surplus = np.abs(shares.sum(axis=0) - shares.sum(axis=1)).sum() / 2
    swapped = (np.minimum(shares.sum(axis=0), shares.sum(axis=1)) - shares.diagonal()).sum()
    assert (found.quantity_disagreement, found.allocation_disagreement) == pytest.approx(
        (surplus, swapped)
    )


@with_fixtures
@given(st.integers(0, 999))
def test_parts_of_change_match_their_definitions(call, seed):
    start, observed, simulated = np.random.default_rng(seed).integers(0, 4, (3, 200))
    real, made = observed != start, simulated != start
    found = call(change_agreement, start=start, observed=observed, simulated=simulated)
    assert found.hits == (real & (observed == simulated)).sum()
    assert found.wrong_hits == (real & made & (observed != simulated)).sum()
    assert (found.misses, found.false_alarms) == ((real & ~made).sum(), (made & ~real).sum())


def test_growth_on_a_large_map_is_the_jaccard_index(call):
    observed, simulated = np.random.default_rng(0).random((2, 400, 701)) < 0.2
    found = call(
        change_agreement, start=np.zeros_like(observed), observed=observed, simulated=simulated
    )
    flat = observed.ravel(), simulated.ravel()
    assert found.figure_of_merit == pytest.approx(jaccard_score(*flat))
    assert found.kappa_simulation == pytest.approx(cohen_kappa_score(*flat))


def test_counts_past_32_bits_give_the_same_measures():
    counts = np.random.default_rng(0).integers(1, 50, (3, 3, 3))
    small, large = (change_agreement_from_counts(counts * scale) for scale in (1, 2**40))
    assert large.hits == small.hits * 2**40
    assert large.kappa_simulation == small.kappa_simulation
    assert agreement_from_counts(counts[0] * 2**40).kappa == agreement_from_counts(counts[0]).kappa


def test_zero_denominators_are_undefined(call):
    same = np.ones(5, int)
    assert call(agreement, observed=same, simulated=same).kappa is None
    assert call(agreement, observed=same, simulated=same, where=same == 0).accuracy is None
    found = call(change_agreement, start=same, observed=same, simulated=same)
    assert (found.figure_of_merit, found.kappa_simulation) == (None, None)


def test_masked_and_nan_cells_are_left_out(call):
    observed = np.ma.masked_equal([1, 2, 255, 1], 255)
    found = call(agreement, observed=observed, simulated=np.array([1, 2, 1, np.nan]))
    assert (found.cells, found.kappa) == (2, 1)


@pytest.mark.parametrize(
    ("simulated", "message"),
    [(np.ones(3), r"\(300,\).*\(3,\)"), (np.full(300, 0.5), "0.5"), (np.arange(300), "255")],
)
def test_unusable_maps_are_named(call, simulated, message):
    with pytest.raises(InputError, match=message):
        call(agreement, observed=np.ones(300), simulated=simulated)
