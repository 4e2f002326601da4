"""Every public function on arrays, at three sizes and on odd inputs, in seconds.

python -m bench.functions [--threads N] [WORD ...]
"""

import argparse
from functools import cache
from time import perf_counter

import numpy as np

from bench.regions import ODD, SIZES, YEARS
from gsvm_gpu import (
    LGSVM,
    GlobalSVM,
    LocalLogistic,
    LocalSVM,
    MooreAutomaton,
    MooreRule,
    SimWeight,
    Sleuth,
)
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.drivers import classes, decay, distance, interpolation, terrain, transforms, travel
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.pipeline.rules import EarlierPeriod
from gsvm_gpu.suitability.selection import select_forward
from gsvm_gpu.validation import agreement, bootstrap, density, resolution, roc, shapes
from gsvm_gpu.validation.calibration import calibration
from gsvm_gpu.workflows.scoring import score_forecast
from tests.samples import growth_samples

GRIDS = SIZES | {name: region for name, region in ODD.items() if "driver" not in name}
# Samples, drivers and bandwidth.
SAMPLES = {
    "200": (200, 5, 40),
    "2,000": (2000, 5, 40),
    "20,000": (20_000, 5, 40),
    "1 driver": (2000, 1, 40),
    "20 drivers": (2000, 20, 40),
    "k = 10": (2000, 5, 10),
    "k = 1,000": (2000, 5, 1000),
}
CELLS_SCORED = 100_000


def on_grids(region):
    layers, random = region.arrays(), np.random.default_rng(0)
    first, earlier, start, end = (layers[f"urban.{year}"] for year in YEARS)
    land, height, gained = layers["land.2016"], layers["driver_0"], end & ~start
    chance = kernel_density(start, 4)
    made = start | np.roll(gained, 2, axis=1)
    points, values = random.random((500, 2)) * region.shape, random.random(500)
    friction, demand = 1 + layers["slope"], [gained.sum() // 8] * 8
    pair, three = {"observed": end, "simulated": made}, {"first": chance, "second": height}
    automaton = MooreAutomaton(start, ~start, device="cpu")
    runs = automaton.simulate(chance, demand, MooreRule(2, 0.05, 0.5, 3))

    def sleuth():
        urban = dict(zip(YEARS, (first, earlier, start, end), strict=True))
        return Sleuth(urban, roads=layers["roads.2000"], slope=layers["slope"], device="cpu")

    model = sleuth()
    return {
        "distance_to": lambda: distance.distance_to(start),
        "buffer": lambda: distance.buffer(start, 5),
        "fill_gaps": lambda: distance.fill_gaps(height.copy(), start),
        "cost_distance": lambda: travel.cost_distance(start, friction),
        "slope": lambda: terrain.slope(height),
        "kernel_density": lambda: kernel_density(start, 8),
        "density_distance": lambda: decay.density_distance(start, 8),
        "idw": lambda: interpolation.idw(points, values, region.shape),
        "dasymetric": lambda: interpolation.dasymetric(land, values[:10], gained),
        "dummy_code": lambda: classes.dummy_code(land),
        "log": lambda: transforms.log(height),
        "sqrt": lambda: transforms.sqrt(height),
        "agreement": lambda: agreement.agreement(observed=land, simulated=layers["land.2024"]),
        "change_agreement": lambda: agreement.change_agreement(start=start, **pair),
        "auc": lambda: roc.auc(scores=chance, truth=gained, where=~start),
        "delong_test": lambda: roc.delong_test(**three, truth=gained, where=~start),
        "window_fits": lambda: resolution.window_fits(**pair),
        "figure_of_merit_interval": lambda: bootstrap.figure_of_merit_interval(
            first=made, second=start, observed=end, where=~start
        ),
        "auc_interval": lambda: bootstrap.auc_interval(**three, truth=gained, where=~start),
        "growth_shapes": lambda: shapes.growth_shapes(start=start, end=end),
        "calibration": lambda: calibration(probability=chance.clip(0, 1), truth=gained),
        "correlation": lambda: density.correlation(**three),
        "density_change": lambda: density.density_change(earlier=chance, later=friction),
        "score_forecast": lambda: score_forecast(
            start_urban=start,
            observed=end,
            scored=np.ones_like(start),
            forecast=made,
            suitability=chance,
            earlier=EarlierPeriod(earlier, start),
        ),
        "MooreAutomaton": lambda: MooreAutomaton(start, ~start, device="cpu"),
        "  simulate, the paper's rule": lambda: automaton.simulate(chance, demand),
        "  simulate, with parcels": lambda: automaton.simulate(
            chance, demand, MooreRule(2, 0.05, 0.5, 3)
        ),
        "  forecast": lambda: runs.forecast(np.array(demand), chance),
        "Sleuth": sleuth,
        "  evaluate": lambda: model.evaluate([20] * 5),
        "  predict": lambda: model.predict([20] * 5, stop=2044),
    }


def on_samples(size):
    count, drivers, bandwidth = size
    X, y, coords = growth_samples(count, drivers, seed=5)
    cells, _, places = growth_samples(CELLS_SCORED, drivers, seed=6)
    C, work = [0.25, 1, 4], {}
    for model, extras in (
        (GlobalSVM(C, [0.5, 2]), ()),
        (LocalSVM(bandwidth, C), (coords,)),
        (LocalLogistic(bandwidth, C), (coords,)),
        (LGSVM(C, [0.5, 2], bandwidth, local_C=C), (coords,)),
        (SimWeight(bandwidth), ()),
    ):
        name = type(model.set_params(device="cpu")).__name__
        work[f"{name}.fit"] = fit = lambda m=model, e=extras: m.fit(X, y, *e)
        fitted = cache(fit)
        work[f"{name}.predict_proba"] = lambda f=fitted: f().predict_proba(cells, places)
    columns = {str(column): [column] for column in range(drivers)}
    return work | {"select_forward": lambda: select_forward(X, y, columns=columns, device="cpu")}


def seconds(work):
    """The best of three tries, or of two if it is slow. The first may compile."""
    tries = []
    while len(tries) < (3 if sum(tries) < 2 else 2):
        started = perf_counter()
        work()
        tries.append(perf_counter() - started)
    return min(tries)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only names that hold one of these")
    parser.add_argument("--threads", type=int, default=1)
    asked = parser.parse_args()
    with limit_threads(asked.threads):
        for inputs, prepare in (GRIDS, on_grids), (SAMPLES, on_samples):
            columns = [prepare(each) for each in inputs.values()]
            print(" " * 30 + "".join(f"{name:>14}" for name in inputs))
            for name in columns[0]:
                if not asked.words or any(word in name for word in asked.words):
                    row = "".join(f"{seconds(column[name]):14.4f}" for column in columns)
                    print(f"{name:30}{row}", flush=True)


if __name__ == "__main__":
    main()
