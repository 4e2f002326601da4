"""`gsvm doctor`: does each device here give the right answers?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.svm import SVC

from gsvm_gpu.backends import to_host
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import Coefficients
from gsvm_gpu.suitability.global_svm import GlobalSVM
from gsvm_gpu.suitability.local_svm import LocalSVM
from gsvm_gpu.suitability.simweight import SimWeight

_FITTED_TOLERANCE = 0.02


@dataclass(frozen=True)
class Check:
    name: str
    difference: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance


def self_test(device: str) -> Iterator[Check]:
    """The CPU against libsvm, and then, if `device` is another, that device against the CPU."""
    random = np.random.default_rng(0)
    X, coords = random.random((120, 4)), random.random((120, 2))
    y = X[:, 0] + 0.3 * random.normal(size=len(X)) > coords[:, 0]
    urban, surface = random.random((31, 45)) < 0.05, random.random((31, 45))

    ours = GlobalSVM(1, 4, cv=2, device="cpu").fit(X, y).decision_function(X)
    libsvm = SVC(C=1, gamma=4).fit(X, y).decision_function(X)
    yield Check("Global SVM, cpu against libsvm", np.abs(ours - libsvm).max(), 1e-4)
    if device == "cpu":
        return

    def answers(on: str) -> Iterator[tuple[str, np.ndarray, float]]:
        global_ = GlobalSVM([1, 4], 4, cv=2, device=on).fit(X, y)
        yield "Global SVM", global_.predict_proba(X), _FITTED_TOLERANCE
        local = LocalSVM(30, 4, device=on).fit(X, y, coords)
        yield "Local SVM", local.predict_proba(X, coords + 0.01), _FITTED_TOLERANCE
        yield "SimWeight", SimWeight(10, device=on).fit(X, y).predict_proba(X + 0.01), 1e-5
        moore = MooreAutomaton(urban, ~urban, device=on)
        rule = MooreRule(2, 0.1, 0.5, 2)
        yield "Moore automaton", moore.simulate(surface, [40, 40], rule, runs=3).probability(), 0
        sleuth = Sleuth({2000: urban}, device=on)
        grown = sleuth.predict(Coefficients(20, 20, 20, 20, 20), stop=2004, runs=2, seed=0)
        yield "SLEUTH", grown.counts.astype(float), 0

    for (name, theirs, tolerance), (_, expected, _) in zip(
        answers(device), answers("cpu"), strict=True
    ):
        difference = np.abs(to_host(theirs) - expected).max()
        yield Check(f"{name}, {device} against cpu", difference, tolerance)
