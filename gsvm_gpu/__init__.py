"""Urban growth forecasts from local and global SVMs and cellular automata.

Start with `run`, which takes a study as a file or as a dict, and returns a `RunResult`. `check`,
`change`, `compare`, `hindcast`, `sweep` and `batch` take studies in the same way. The classes are
the parts of a forecast, for use on arrays: suitability models and cellular automata.
"""

from importlib import import_module
from typing import Any

__version__ = "0.5.0"

# Loaded on first use, so that `gsvm --help` is instant and arrays need no rasterio.
_HOMES = {
    "run": "workflows.run",
    "RunResult": "workflows.result",
    "check": "workflows.check",
    "StudyFacts": "workflows.check",
    "change": "workflows.change",
    "ChangeResult": "workflows.change",
    "compare": "workflows.compare",
    "CompareResult": "workflows.compare",
    "hindcast": "workflows.hindcast",
    "HindcastResult": "workflows.hindcast",
    "sweep": "workflows.sweep",
    "SweepResult": "workflows.sweep",
    "batch": "workflows.batch",
    "Outcome": "workflows.batch",
    "validate": "workflows.validate",
    "Validation": "workflows.validate",
    "GlobalSVM": "suitability.global_svm",
    "LocalSVM": "suitability.local_svm",
    "LGSVM": "suitability.blend",
    "KernelLogistic": "suitability.kernel_logistic",
    "LocalLogistic": "suitability.local_logistic",
    "SimWeight": "suitability.simweight",
    "MooreAutomaton": "growth.moore",
    "MooreRule": "growth.moore",
    "Sleuth": "growth.sleuth.model",
    "LandCover": "growth.sleuth.land_cover",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
