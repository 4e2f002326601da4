"""Each test runs a copy of the package in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gsvm_gpu

LOOP = """
import numpy as np
from gsvm_gpu.progress import Listener, listening
from gsvm_gpu.grids.patches import label_patches

class Printer(Listener):
    announce = staticmethod(print)

with listening(Printer()):
    print(label_patches(np.array([0, 5]), 5)[1], "patch")
"""


@pytest.fixture
def package(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(gsvm_gpu.__file__).parent, tmp_path / "gsvm_gpu", ignore=skipped)


def make_read_only(package):
    """A file in the way stops root too, which permissions would not."""
    for folder in [package, *package.rglob("*/")]:
        if folder.is_dir():
            (folder / "__pycache__").touch()


def run(package, home):
    settings = {
        k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    command, place = [sys.executable, "-c", LOOP], package.parent
    return subprocess.check_output(
        command, cwd=place, env=settings | {"HOME": str(home)}, text=True
    )


def test_a_read_only_install_compiles_once_and_says_so(package, tmp_path):
    make_read_only(package)
    assert "Later runs skip this" in run(package, tmp_path / "home")
    assert run(package, tmp_path / "home") == "1 patch\n"


def test_with_nowhere_to_write_it_still_runs_and_names_the_remedy(package, tmp_path):
    make_read_only(package)
    (tmp_path / "home").touch()
    said = run(package, tmp_path / "home")
    assert "NUMBA_CACHE_DIR" in said and said.endswith("1 patch\n")


def test_an_update_of_a_helper_alone_is_compiled_in(package, tmp_path):
    run(package, tmp_path)
    helper = package / "backends/cpu/union_find.py"
    helper.write_text(helper.read_text().replace("return item", "return item + 1"))
    assert run(package, tmp_path).endswith("2 patch\n")
