"""model.npz: a JSON header and plain arrays, with a version and no pickle."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.errors import InputError

FORMAT_VERSION = 1
_MAX_BYTES = 2**31
_LARGEST = float(np.finfo(np.float32).max)


def write_model_file(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    np.savez(path, format_version=FORMAT_VERSION, header=json.dumps(header), **arrays)


def read_model_file(path: Path) -> tuple[str, dict[str, np.ndarray]]:
    """The header as JSON text, and the arrays, each of them finite float64."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise ValueError("it unpacks to over 2 GiB")
        with np.load(path, allow_pickle=False) as stored:
            version = int(stored["format_version"])
            if version != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}; this release reads {FORMAT_VERSION}. "
                    "Upgrade gsvm-gpu."
                )
            names = set(stored.files) - {"format_version", "header"}
            arrays = {name: stored[name].astype(np.float64) for name in names}
            if not all((np.abs(array) <= _LARGEST).all() for array in arrays.values()):
                raise ValueError("it holds NaN or absurd numbers")
            return str(stored["header"]), arrays
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds of error on damaged files.
        raise damaged(path, error) from error


def damaged(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is not a whole model file ({cause}); expected the model.npz of a `gsvm run`."
    )
