import numpy as np
import pytest

from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import Rules
from tests.growth.sleuth.regions import RESTLESS, region

SETS = [(100, 100, 100, 1, 100), (0, 0, 0, 0, 0), (39, 77.5, 20.5, 60, 10)]


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours.history, theirs.history)
    for table in ("mean", "std", "scores"):
        np.testing.assert_equal(getattr(ours, table), getattr(theirs, table))


def both(cpu, cuda, **layers):
    return [Sleuth(**layers, device=device) for device in (cpu, cuda)]


# The last shape is too large for shared memory, and has more turns than one round of plans.
@pytest.mark.parametrize("shape", [(3, 3), (17, 31), (33, 64), (150, 97), (180, 701)])
def test_calibration_gives_the_cpus_bits(cpu, cuda, shape):
    layers = region(shape, years=(2000, 2001, 2003, 2005))
    sets = SETS[:1] if shape[1] > 500 else SETS
    models = both(cpu, cuda, **layers, rules=RESTLESS)
    assert_same(*(m.evaluate(sets, runs=2, seed=2**40 + 7, ft=True, history=True) for m in models))


def test_more_simulations_than_blocks(cpu, cuda):
    models = both(cpu, cuda, **region((12, 12)), rules=RESTLESS)
    assert_same(*(model.evaluate(SETS, runs=15, history=True) for model in models))


@pytest.mark.parametrize("shape", [(41, 70), (180, 701)])
def test_maps_are_the_cpus(cpu, cuda, shape):
    models = both(cpu, cuda, **region(shape), rules=RESTLESS)
    ours, theirs = (model.predict(SETS[0], stop=2009, runs=2) for model in models)
    assert set(np.unique(ours.rule)) == {0, 1, 2, 3, 4}
    for name in ("counts", "step_sum", "rule"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert_same(ours.yearly, theirs.yearly)
    yearly = {}, {}
    for model, times in zip(models, yearly, strict=True):
        model.predict(SETS[2], stop=2009, runs=1, measure=False, on_year=times.__setitem__)
    np.testing.assert_equal(*yearly)


def test_a_checkerboard_fills_the_queue_and_the_labels(cpu, cuda):
    board = np.indices((70, 127)).sum(axis=0) % 2
    stripes = np.indices((70, 127))[0] % 2
    for urban in (board, stripes):
        models = both(cpu, cuda, urban={0: urban, 1: urban, 2: urban})
        assert_same(*(model.evaluate([1, 1, 3, 1, 1], runs=1, history=True) for model in models))


def test_land_on_which_nothing_grows(cpu, cuda):
    layers = region((9, 9)) | {"slope": np.full((9, 9), 50)}
    models = both(cpu, cuda, **layers, rules=Rules(critical_low=1))
    ours, theirs = (model.evaluate(SETS, runs=1, history=True) for model in models)
    assert not theirs.mean["grown"].any()
    assert_same(ours, theirs)
