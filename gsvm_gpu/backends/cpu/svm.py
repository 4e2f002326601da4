"""The SVM primitives on the CPU."""

from gsvm_gpu.backends.cpu.fold_fits import solve_folds
from gsvm_gpu.backends.cpu.large_svc import LargeSVC
from gsvm_gpu.backends.cpu.local_fits import solve_local
from gsvm_gpu.backends.cpu.rbf import rbf_margins
from gsvm_gpu.backends.cpu.sigmoids import fit_sigmoids

__all__ = ["fit_sigmoids", "rbf_margins", "solve_folds", "solve_local"]

# libsvm is the reference, but past this its one fit takes longer than our whole search.
_MAX_FOR_LIBSVM = 5000


def final_svc(samples: int) -> type:
    from sklearn.svm import SVC

    return SVC if samples <= _MAX_FOR_LIBSVM else LargeSVC


def check_final_fit() -> str | None:
    return None
