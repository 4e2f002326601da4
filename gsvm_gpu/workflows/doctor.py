"""`gsvm doctor`: does each device here give the right answers?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.svm import SVC

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.errors import DeviceError
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import Coefficients
from gsvm_gpu.suitability.global_svm import GlobalSVM
from gsvm_gpu.suitability.local_svm import LocalSVM
from gsvm_gpu.suitability.simweight import SimWeight
from gsvm_gpu.validation.roc import auc

_FITTED_TOLERANCE = 0.02
# These two sizes make the launches that take the most shared memory.
_WIDE_COLUMNS = 63
_GRID_SHAPE = (1006, 127)


@dataclass(frozen=True)
class Check:
    """One comparison. `fault` is the device's error, if it gave no answer."""

    name: str
    difference: float
    tolerance: float
    fault: str = ""

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance

    def __str__(self) -> str:
        outcome = self.fault or f"off by {self.difference:.1g} (limit {self.tolerance:g})"
        return f"{'ok' if self.passed else 'FAILED'}: {self.name}: {outcome}"


def cuml_state(backend: Backend) -> str:
    """Whether cuML will make the global SVM's final fit on this GPU, and if not, why."""
    if problem := backend.svm.check_final_fit():
        return problem
    if backend.svm.final_svc(0):
        return "cuML works, and makes the final fit."
    return "cuML is not installed. The built-in solver makes the final fit."


def self_test(backend: Backend) -> Iterator[Check]:
    """The CPU against libsvm, and then, if `backend` is another, that device against the CPU."""
    random, cpu = np.random.default_rng(0), Backend("cpu")
    wide, coords = random.random((120, _WIDE_COLUMNS)), random.random((120, 2))
    X, y = wide[:, :4], wide[:, 0] + 0.3 * random.normal(size=len(wide)) > coords[:, 0]
    urban, surface = random.random(_GRID_SHAPE) < 0.01, random.random(_GRID_SHAPE)

    ours = GlobalSVM(1, 4, cv=2, device="cpu").fit(X, y).decision_function(X)
    libsvm = SVC(C=1, gamma=4).fit(X, y).decision_function(X)
    yield Check("Global SVM, cpu against libsvm", np.abs(ours - libsvm).max(), 1e-4)
    if backend == cpu:
        return

    def drivers(on: Backend) -> Array:
        return kernel_density(distance_to(on.asarray(urban)), 3)

    def global_svm(on: Backend) -> Array:
        return GlobalSVM([1, 4], 0.2, cv=2, device=on.name).fit(wide, y).predict_proba(wide)

    def local_svm(on: Backend) -> Array:
        return LocalSVM(30, 4, device=on.name).fit(X, y, coords).predict_proba(X, coords + 0.01)

    def simweight(on: Backend) -> Array:
        return SimWeight(10, device=on.name).fit(X, y).predict_proba(X + 0.01)

    def moore(on: Backend) -> Array:
        automaton, rule = MooreAutomaton(urban, ~urban, device=on.name), MooreRule(2, 0.1, 0.5, 2)
        return automaton.simulate(surface, [40, 40], rule, runs=3).probability()

    def sleuth(on: Backend) -> Array:
        model, coefficients = Sleuth({2000: urban}, device=on.name), Coefficients(*[20] * 5)
        return model.simulate(coefficients, stop=2003, runs=range(2)).ensemble.probability()

    def measures(on: Backend) -> Array:
        return auc(scores=on.asarray(surface), truth=on.asarray(urban))

    cases: list[tuple[str, Callable[[Backend], Array], float]] = [
        ("Drivers", drivers, 1e-4),
        (f"Global SVM of {_WIDE_COLUMNS} columns", global_svm, _FITTED_TOLERANCE),
        ("Local SVM", local_svm, _FITTED_TOLERANCE),
        ("SimWeight", simweight, 1e-5),
        ("Moore automaton", moore, 0),
        ("SLEUTH", sleuth, 0),
        ("AUC", measures, 1e-9),
    ]
    for name, answer, tolerance in cases:
        expected, difference, fault = answer(cpu), np.inf, ""
        try:
            with backend.errors_explained():
                difference = np.abs(to_host(answer(backend)) - expected).max()
        except DeviceError as error:
            fault = str(error)
        yield Check(f"{name}, {backend.name} against cpu", difference, tolerance, fault)
