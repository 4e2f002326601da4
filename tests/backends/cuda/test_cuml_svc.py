"""The final fit through a stand-in for cuML, with the signatures and attributes of its 26.10."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import svm

from gsvm_gpu import GlobalSVM
from gsvm_gpu.backends import Backend, is_on_gpu, to_host
from gsvm_gpu.backends.cuda import cuml_svc, runtime
from tests.samples import growth_samples


class SVC:
    """libsvm does the arithmetic. As in cuML, results lie where the input did, in sample order."""

    fitted = ()

    def __init__(
        self,
        *,
        C=1.0,
        kernel="rbf",
        degree=3,
        gamma="scale",
        coef0=0.0,
        tol=1e-3,
        cache_size=1024.0,
        max_iter=-1,
        nochange_steps=1000,
        verbose=False,
        output_type=None,
        random_state=None,
        class_weight=None,
        decision_function_shape="ovo",
    ):
        self._libsvm = svm.SVC(C=C, kernel=kernel, gamma=gamma, tol=tol, max_iter=max_iter)

    def fit(self, X, y, sample_weight=None):
        found = self._libsvm.fit(to_host(X), to_host(y), to_host(sample_weight))
        order, place = found.support_.argsort(), Backend("cuda" if is_on_gpu(X) else "cpu").asarray
        self.support_ = place(found.support_[order], np.int32)
        self.dual_coef_, self.intercept_ = (
            place(found.dual_coef_[:, order]),
            place(found.intercept_),
        )
        self.n_iter_ = np.array(found.n_iter_, np.int32)
        SVC.fitted += (len(X),)
        return self


class CrashingSVC(SVC):
    def fit(self, X, y, sample_weight=None):
        raise RuntimeError("no kernel image is available")


class UnweightedSVC(SVC):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, np.ones(len(X)))


@pytest.fixture
def install(emulator, monkeypatch):
    """Install a cuML whose import replaces CuPy's allocator, as the real one's does."""
    cuda, allocators = runtime.cupy().cuda, ["CuPy's pool"]
    monkeypatch.setattr(cuda, "get_allocator", lambda: allocators[-1])
    monkeypatch.setattr(cuda, "set_allocator", allocators.append, raising=False)
    monkeypatch.setattr(SVC, "fitted", ())

    def install(version, solver):
        def import_module(name):
            allocators.append("RMM")
            if solver is None:
                raise ImportError("libcuml.so: cannot open shared object file")
            return {
                "cuml": SimpleNamespace(__version__=version),
                "cuml.svm": SimpleNamespace(SVC=solver),
            }[name]

        monkeypatch.setattr(cuml_svc, "find_spec", lambda name: name == "cuml")
        monkeypatch.setattr(cuml_svc, "import_module", import_module)

    cuml_svc._load.cache_clear()
    yield install
    cuml_svc._load.cache_clear()
    assert allocators[-1] == "CuPy's pool"


def assert_fits_as_libsvm():
    X, y, _ = growth_samples(60)
    weights = np.arange(60) % 3
    model = GlobalSVM(4, 2, cv=2, device="cuda").fit(X, y, weights)
    expected = svm.SVC(C=4, gamma=2, tol=1e-8).fit(X, y, weights).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=5e-3)
    assert model.dual_coef_.shape == (1, len(model.support_)) and weights[model.support_].all()


@pytest.mark.parametrize("version", ["26.10.00", "27.02.00a12"])
def test_a_working_cuml_makes_the_final_fit(install, version):
    install(version, SVC)
    assert Backend("cuda").svm.check_final_fit() is None
    assert_fits_as_libsvm()
    assert SVC.fitted == (2, 40)


@pytest.mark.parametrize(
    ("version", "solver", "reason"),
    [
        ("26.08.00", SVC, "release 26.08.00; expected 26.10"),
        ("0.0.0a0", SVC, "expected 26.10"),
        ("26.10.00", None, "libcuml.so"),
        ("26.10.00", CrashingSVC, "no kernel image"),
        ("26.10.00", UnweightedSVC, "wrong answer"),
    ],
)
def test_an_unusable_cuml_is_named_and_replaced(install, version, solver, reason):
    install(version, solver)
    assert reason in Backend("cuda").svm.check_final_fit()
    assert_fits_as_libsvm()
    assert 40 not in SVC.fitted


def test_without_cuml_the_final_fit_stays_on_the_gpu(install, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", None)
    assert Backend("cuda").svm.check_final_fit() is None
    assert Backend("cuda").svm.final_svc(10) is None
    assert_fits_as_libsvm()
