import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gsvm_gpu.backends import is_on_gpu, to_host
from gsvm_gpu.growth.roads import FIRST, MAIN, SECOND, RoadWorks, grow_roads, measure_works

SHAPE = (81, 100)
FLAT = np.full(SHAPE, 0.5, np.float32)


def stub():
    roads = np.zeros(SHAPE, np.uint8)
    roads[40, :20] = MAIN
    return roads


def pieces(cells):
    return ndimage.label(cells, np.ones((3, 3)))[1]


def test_on_even_ground_a_road_runs_straight_on():
    roads, done = grow_roads(stub(), FLAT, RoadWorks(extend=45))
    assert done.extend == 45
    assert np.argwhere(roads).tolist() == [[40, column] for column in range(65)]


def test_a_road_bends_toward_potential():
    north = np.linspace(1, 0, SHAPE[0])[:, None] * np.ones(SHAPE)
    for potential, sign in ((north, -1), (north[::-1], 1)):
        roads, _ = grow_roads(stub(), potential, RoadWorks(extend=20))
        assert sign * (np.argwhere(roads > stub())[:, 0].mean() - 40) > 5


def test_a_road_keeps_to_the_valley():
    rows, columns = np.indices(SHAPE)
    off_floor = np.abs(rows - 40 - np.maximum(columns - 19, 0))
    roads, _ = grow_roads(
        stub(), FLAT, RoadWorks(extend=30), elevation=5.0 * off_floor, cell_size=(30, 30)
    )
    assert not off_floor[roads > 0].any()


def test_a_diagonal_wall_stops_a_road():
    wall = np.eye(*SHAPE, k=-10, dtype=bool)
    roads, done = grow_roads(stub(), FLAT, RoadWorks(extend=500), blocked=wall)
    assert not np.triu(roads, k=-10).any()
    assert done.extend < 500


def test_a_road_ends_where_it_meets_another():
    before = stub()
    before[:, 30] = MAIN
    roads, done = grow_roads(before, FLAT, RoadWorks(extend=100))
    assert (done.extend, pieces(roads)) == (10, 1)


def test_promotion_runs_from_the_higher_road_toward_potential_one_level_a_stage():
    before = np.zeros(SHAPE, np.uint8)
    before[40], before[:40, 20], before[:40, 70], before[10, 71:] = MAIN, FIRST, FIRST, SECOND
    east = np.linspace(0, 1, SHAPE[1]) * np.ones(SHAPE)
    roads, done = grow_roads(before, east, RoadWorks(to_main=15, to_first=500))
    assert (roads[25:40, 70] == MAIN).all()
    assert (roads[10, 71:] == FIRST).all()
    assert done == RoadWorks(0, 15, 29) == RoadWorks(0, np.sum(roads - before == 1) - 29, 29)


@given(st.integers(0, 1000), st.integers(0, 120))
def test_new_roads_are_connected_counted_and_off_blocked_land(seed, budget):
    rng = np.random.default_rng(seed)
    potential = np.where(rng.random(SHAPE) < 0.1, np.nan, rng.random(SHAPE))
    blocked = ndimage.gaussian_filter(rng.normal(size=SHAPE), 3) > 0.08
    before = stub()
    roads, done = grow_roads(before, potential, RoadWorks(extend=budget), blocked=blocked)
    new = roads > before
    assert new.sum() == done.extend <= budget
    assert pieces(roads) == 1
    assert not (new & blocked).any()
    np.testing.assert_array_equal(before, stub())


def test_works_are_measured_without_counting_a_redrawn_road():
    before, after = stub(), np.roll(stub(), 1, axis=0)
    before[5, :8], after[5, :8] = FIRST, MAIN
    before[9, :6], after[9, :6] = SECOND, FIRST
    after[70, :11] = MAIN
    assert measure_works(before, after) == RoadWorks(11, 8, 6)


def test_grids_on_a_gpu_give_the_same_roads_there(cuda):
    potential = np.random.default_rng(0).random(SHAPE)
    grids = {"potential": potential, "blocked": potential < 0.1, "elevation": potential / 50}
    expected, works = grow_roads(stub(), works=RoadWorks(extend=30), **grids)
    grids = {name: cuda.asarray(grid) for name, grid in grids.items()}
    roads, done = grow_roads(cuda.asarray(stub()), works=RoadWorks(extend=30), **grids)
    assert is_on_gpu(roads) and done == works == RoadWorks(extend=30)
    np.testing.assert_array_equal(to_host(roads), expected)
    assert measure_works(cuda.asarray(stub()), roads) == measure_works(stub(), expected)
