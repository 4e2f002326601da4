"""Against tables from the original C program."""

import csv
from itertools import groupby

import numpy as np
import pytest

from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import RULE_NAMES, Coefficients, Rules
from tests.growth.sleuth.regions import DEMO_RULES, real_region

RULE_COLUMNS = (
    "critical_slope critical_low critical_high boom bust slope_sensitivity road_grav_sensitivity"
)


def z_scores(data, name, runs):
    layers = real_region(data, name)
    with (data / "sleuth" / "reference" / f"{name}.csv").open() as file:
        table = list(csv.DictReader(file))
    for _, group in groupby(table, key=lambda row: row["set"]):
        rows = list(group)
        rules = Rules(*(float(rows[0][column]) for column in RULE_COLUMNS.split()))
        coefficients = [float(rows[0][column]) for column in Coefficients._fields]
        result = Sleuth(**layers, rules=rules).evaluate(coefficients, runs=runs, history=True)
        totals = result.history[0, :, :, :4].cumsum(axis=1)
        for slot, row in enumerate(rows):
            ours = {
                measure: (result.mean[measure][0, slot], result.std[measure][0, slot])
                for measure in ("urban", "edges", "clusters", *RULE_NAMES)
            }
            so_far = totals[:, int(row["year"]) - min(layers["urban"]) - 1]
            for rule, values in zip(RULE_NAMES, so_far.T, strict=True):
                ours[f"cum_{rule}"] = values.mean(), values.std(ddof=1)
            for measure, (mean, std) in ours.items():
                error = np.sqrt(std**2 / runs + float(row[f"{measure}_std"]) ** 2 / int(row["n"]))
                yield (mean - float(row[f"{measure}_mean"])) / max(error, 1e-9)


@pytest.mark.parametrize(("name", "runs", "means"), [("demo200", 400, 396), ("wb_100", 40, 66)])
def test_every_mean_is_the_originals(data, name, runs, means):
    z = np.array(list(z_scores(data, name, runs)))
    assert len(z) == means
    assert np.abs(z).max() < 4.5


def test_scores_are_the_originals_within_monte_carlo_error(data):
    table = np.loadtxt(data / "sleuth" / "reference" / "control_stats.log", skiprows=2)
    names = "product compare pop edges clusters size lee_sallee slope percent_urban xmean ymean rad"
    model = Sleuth(**real_region(data, "demo200"), rules=DEMO_RULES)
    repeats = [model.evaluate(table[:, -5:], runs=400, seed=seed).scores for seed in range(8)]
    ours = np.array([[scores[name] for name in names.split()] for scores in repeats])
    gap = np.abs(ours.mean(axis=0).T - table[:, 1:13])
    # Eight repeats give a rough deviation, and the table has five decimals.
    assert (gap < 6 * ours.std(axis=0, ddof=1).T + 1e-5).all()
