"""cuML's SVC, which makes the final fit of a global SVM where it is installed and works."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.backends.cuda import runtime

_OLDEST = (26, 10)


def final_svc(samples: int) -> type | None:
    return _load()[0]


def check_final_fit() -> str | None:
    return _load()[1]


@cache
def _load() -> tuple[type | None, str | None]:
    if not find_spec("cuml"):
        return None, None
    cuda = runtime.cupy().cuda
    allocator = cuda.get_allocator()
    try:
        return _tested_svc(), None
    except Exception as error:  # A broken installation fails in many ways.
        reason = f"{type(error).__name__}: {error}"
        return None, f"cuML cannot be used ({reason}). The built-in solver makes the final fit."
    finally:
        # Importing cuML installs its own allocator, whose memory `free_bytes` cannot see.
        cuda.set_allocator(allocator)


def _tested_svc() -> type:
    version = import_module("cuml").__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise ImportError(f"it is release {version}; expected {_OLDEST[0]}.{_OLDEST[1]} or later")
    SVC = import_module("cuml.svm").SVC
    X, signs, weights = map(Backend("cuda").asarray, (np.eye(2), [-1.0, 1.0], [0.5, 0.5]))
    fitted = SVC(C=1.0, gamma=1.0, tol=1e-3).fit(X, signs, sample_weight=weights)
    coefficients = to_host(fitted.dual_coef_).ravel()[to_host(fitted.support_).argsort()]
    found = [*coefficients, to_host(fitted.intercept_).item()]
    if not np.allclose(found, [-0.5, 0.5, 0], atol=1e-2) or to_host(fitted.n_iter_).size != 1:
        raise ArithmeticError("a trial fit gave a wrong answer")
    return SVC
