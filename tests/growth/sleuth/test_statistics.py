"""Means over many runs, against arithmetic and against the rules played with ordinary dice.

The engine saves draws: one word gives a direction and decides several tests at once. Nothing here
shares those draws, so a dependence between them, or a chance that is a little off, would show.
"""

import math
import random

import numpy as np
import pytest
from scipy import ndimage, stats

from gsvm_gpu.growth.sleuth.model import Sleuth
from tests.growth.sleuth.by_the_book import Run
from tests.growth.sleuth.regions import RESTLESS, region

MAX_Z = 4
RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])


def chance_of(slope, excluded, resistance):
    return np.maximum(1 - slope / 21, 0) ** (resistance / 50) * np.maximum(99 - excluded, 0) / 100


def z_score(values, expected):
    return (np.mean(values) - expected) / stats.sem(values)


def test_centres_and_their_neighbours_are_as_many_as_expected():
    shape, slope, excluded, (diffusion, breed, resistance) = (300, 400), 7, 30, (10.2, 60.9, 80)
    layers = {"slope": np.full(shape, slope), "excluded": np.full(shape, excluded)}
    model = Sleuth({0: np.zeros(shape)}, **layers, device="cpu")
    forecast = model.predict(
        (diffusion, breed, 1, resistance, 1), stop=1, runs=10_000, measure=False
    )
    chance, turns = chance_of(slope, excluded, resistance), 1 + int(0.005 * diffusion * 500)
    # Under a thousandth of the attempts meet a cell of another turn, so that is left out.
    centres = turns * chance * (298 * 398) / (300 * 400)
    # Eight attempts, until two succeed. After the first success, one neighbour in 8 is taken.
    step = [[1 - chance, chance, 0], [0, 1 - chance * 7 / 8, chance * 7 / 8], [0, 0, 1]]
    neighbours = centres * int(breed) / 101 * np.linalg.matrix_power(step, 8)[0] @ [0, 1, 2]
    for won, expected in zip(
        forecast.yearly.history[0, :, 0].T, (centres, neighbours), strict=False
    ):
        assert abs(z_score(won, expected)) < MAX_Z < abs(z_score(won, expected * 1.03))


def test_edge_growth_reaches_each_cell_as_often_as_expected():
    layers, runs, resistance = region((60, 70), years=[0]), 20_000, 40
    urban, interior = layers["urban"][0], np.pad(np.ones((58, 68), bool), 1)
    model = Sleuth({0: urban}, slope=layers["slope"], excluded=layers["excluded"], device="cpu")
    counts = model.predict((1, 1, 29.5, resistance, 1), stop=1, runs=runs, measure=False).counts

    def around(cells):
        return ndimage.convolve(cells.astype(int), RING, mode="constant")

    sources = urban & interior & (around(urban) >= 2) & (around(urban) <= 7)
    chance = chance_of(layers["slope"], layers["excluded"], resistance) * ~urban
    assert not counts[chance == 0].any()

    def p_value(firing):
        missed = (1 - firing * chance / 8) ** around(sources) * (1 - chance * interior / urban.size)
        expected, often = runs * (1 - missed), runs * (1 - missed) > 50
        z = (counts - expected)[often] / np.sqrt(expected * missed)[often]
        return min(stats.chi2.sf(z @ z, len(z)), 2 * stats.norm.sf(abs(z.sum()) / len(z) ** 0.5))

    assert p_value(30 / 101) > 1e-4 > p_value(30 / 100)


def test_road_trips_settle_as_many_cells_as_expected():
    """Trips start all along a long town, and so hardly ever meet on the road beside it."""
    rows, breed = np.indices((12, 6000))[0], 9.5
    layers = {"roads": rows == 8, "excluded": np.full(rows.shape, 30)}
    model = Sleuth({0: (rows == 1) | (rows == 2)}, **layers, device="cpu")
    forecast = model.predict((1, breed, 30, 1, 1), stop=1, runs=4000, measure=False)
    chance = chance_of(0, 30, 1)
    # A settled cell makes three attempts on its eight neighbours.
    expected = (1 + int(breed)) * chance * (1 + 8 * (1 - (1 - chance / 8) ** 3))
    won = forecast.yearly.history[0, :, 0, 3]
    assert abs(z_score(won, expected)) < MAX_Z < abs(z_score(won, expected * 1.03))


class DiceRun(Run):
    """Every test has a throw of its own, as in the original program."""

    dice = random.Random()

    def draws(self, item, *streams):
        return [self.dice.getrandbits(32) for _ in range(4 * len(streams))]

    def attempt(self, cell, draw, rule, firing=1):
        flatness = max(1 - self.layers["slope"][cell] / self.rules.critical_slope, 0)
        built = (
            cell not in self.old
            and cell not in self.new
            and (rule != 3 or self.dice.randrange(101) < self.coefficients[2])
            and self.dice.random() < flatness ** (self.coefficients[3] / 50)
            and self.dice.randrange(100) > self.layers["excluded"][cell]
        )
        if built:
            self.new[cell] = rule
        return built


def test_years_of_all_four_rules_agree_with_ordinary_dice():
    layers, coefficients, years = region((22, 26)), (40, 60, 25, 30, 60), 5
    DiceRun.dice.seed(0)
    runs = [DiceRun(layers, RESTLESS, coefficients, 0, 0) for _ in range(150)]
    theirs = np.array([[run.year(year) for year in range(years)] for run in runs]).cumsum(axis=1)
    model = Sleuth(**layers, rules=RESTLESS, device="cpu")
    forecast = model.predict(coefficients, start=2000, stop=2000 + years, runs=3000, measure=False)
    # Running totals, by year, of the cells that each rule wins and of the modified coefficients.
    ours = forecast.yearly.history[0].cumsum(axis=1)
    error = ours.std(axis=0) * math.sqrt(1 / len(ours) + 1 / len(theirs))
    assert theirs[:, -1, :4].mean(axis=0).min() > 2
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= MAX_Z * error + 1e-9).all()


def test_scores_are_correlations_with_the_observed_maps():
    layers = region((30, 70), years=(2000, 2001, 2003, 2004, 2007))
    result = Sleuth(**layers, device="cpu").evaluate([20] * 5, runs=5)
    maps = list(layers["urban"].values())[1:]
    observed = {
        ("pop", "urban"): [each.sum() for each in maps],
        ("edges", "edges"): [np.sum(m & ~ndimage.binary_erosion(m, border_value=1)) for m in maps],
        ("clusters", "clusters"): [ndimage.label(each[1:-1, 1:-1])[1] for each in maps],
        ("slope", "slope"): [layers["slope"][each].mean() for each in maps],
        ("xmean", "xmean"): [np.nonzero(each)[1].mean() for each in maps],
        ("ymean", "ymean"): [np.nonzero(each)[0].mean() for each in maps],
    }
    for (score, measure), values in observed.items():
        expected = stats.pearsonr(values, result.mean[measure][0]).statistic ** 2
        assert result.scores[score][0] == pytest.approx(expected)
    sizes = sorted([maps[-1].sum(), result.mean["urban"][0, -1]])
    assert result.scores["compare"][0] == pytest.approx(sizes[0] / sizes[1])
