"""The SVM primitives on the CPU."""

from gsvm_gpu.backends.cpu.fold_fits import solve_folds
from gsvm_gpu.backends.cpu.local_fits import solve_local
from gsvm_gpu.backends.cpu.rbf import rbf_margins
from gsvm_gpu.backends.cpu.reduced_set import shorten_rbf
from gsvm_gpu.backends.cpu.sigmoids import fit_sigmoids

__all__ = ["fit_sigmoids", "rbf_margins", "shorten_rbf", "solve_folds", "solve_local"]

# libsvm is the reference, but on 4,000 samples it takes five times as long as our solver.
_MAX_FOR_LIBSVM = 1000


def final_svc(samples: int) -> type | None:
    from sklearn.svm import SVC

    return SVC if samples <= _MAX_FOR_LIBSVM else None


def check_final_fit() -> str | None:
    return None
