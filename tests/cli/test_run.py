import subprocess
import sys

import pytest

from gsvm_gpu.cli import main
from tests.small_city import read_json, small_city

QUICK = ["--set", "model.samples=100", "--runs", "4", "--device", "cpu"]


@pytest.fixture
def gsvm(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(each) for each in arguments])
        return stopped.value.code, *capsys.readouterr()

    return call


def test_run_names_its_device_and_report(gsvm, tmp_path):
    study, out = small_city(tmp_path), tmp_path / "out"
    status, said, noted = gsvm(
        "run",
        study,
        "--out",
        out,
        *QUICK,
        "--seed",
        3,
        "--threads",
        1,
        "--set",
        "model.preset=paper",
    )
    assert status == 0 and str(out / "report.html") in said and "Device: cpu (1 thread)" in noted
    settings = read_json(out / "run.json")["settings"]
    assert (settings["simulate"]["seed"], settings["simulate"]["runs"]) == (3, 4)
    assert (settings["model"]["preset"], settings["model"]["samples"]) == ("paper", 100)


@pytest.mark.parametrize(
    ("command", "said"),
    [(["compare", "--model", "logistic"], "nearest_urban"), (["hindcast"], "times the best")],
)
def test_tables_are_printed(gsvm, tmp_path, command, said):
    status, out, _ = gsvm(*command, small_city(tmp_path), "--out", tmp_path / "out", *QUICK)
    assert status == 0 and said in out


@pytest.mark.parametrize(
    ("setting", "message"),
    [("model.bandwith=3", "bandwidth"), ("model.weight=2", "weight"), ("model", "KEY=VALUE")],
)
def test_bad_input_exits_with_2(gsvm, tmp_path, setting, message):
    status, _, error = gsvm("run", small_city(tmp_path), "--out", tmp_path / "o", "--set", setting)
    assert status == 2 and message in error and not (tmp_path / "o").exists()


def test_the_demo_runs_and_keeps_an_edited_study(gsvm, tmp_path):
    status, said, _ = gsvm("demo", "--out", tmp_path, "--device", "cpu")
    assert status == 0 and str(tmp_path / "report.html") in said
    assert read_json(tmp_path / "metrics.json")["auc"] > 0.85
    (study,) = tmp_path.glob("city/*.toml")
    study.write_text("# mine")
    assert gsvm("demo", "--out", tmp_path)[0] == 2 and study.read_text() == "# mine"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from gsvm_gpu.cli import build_app; build_app()", {"numpy", "rich", "pydantic"}),
        ("from gsvm_gpu import LGSVM, SimWeight, MooreAutomaton", {"rasterio", "PIL"}),
    ],
)
def test_heavy_libraries_load_late(code, unwanted):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted & set(loaded)
