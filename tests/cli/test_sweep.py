import pytest

from gsvm_gpu import batch
from gsvm_gpu.cli import main
from gsvm_gpu.io.folders import lock_directory
from gsvm_gpu.workflows import batch as workflow
from tests.growth.sleuth.scenarios import write_scenario
from tests.small_city import QUICK, small_city
from tests.sweeps import rows

OPTIONS = ["--runs", "3", "--set", "model.samples=150", "--set", "roads.grow=false"]


def gsvm(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments), *OPTIONS])
    return stop.value.code


@pytest.fixture
def studies(tmp_path):
    plain = small_city(tmp_path / "city")
    swept = plain.with_name("swept.toml")
    swept.write_text(plain.read_text() + '\n[sweep]\n"simulate.demand" = [1000, "trend"]\n')
    return plain, swept


def test_sweep_prints_its_settings(studies, tmp_path, capsys):
    assert gsvm("sweep", studies[1], "--out", tmp_path / "out") == 0
    assert "trend" in capsys.readouterr().out
    table = rows(tmp_path / "out/sweep.csv")
    assert [row["simulate.demand"] for row in table] == ["1000"] * 3 + ["trend"] * 3


def test_batch_goes_on_past_bad_studies(studies, tmp_path, capsys):
    bad, out = tmp_path / "study.toml", tmp_path / "out"
    bad.write_text("[land")
    assert gsvm("batch", bad, tmp_path / "absent.toml", *studies, studies[0], "--out", out) == 2
    assert "2 of 5 studies failed" in capsys.readouterr().err
    table = rows(out / "batch.csv")
    assert [row["status"] for row in table] == ["failed"] * 2 + ["done"] * 3
    assert "not valid TOML" in table[0]["error"]
    assert [row["folder"] for row in table[2:]] == ["city-demo_city", "swept", "city-demo_city-2"]
    assert (out / "city-demo_city/urban.tif").exists() and (out / "swept/sweep.csv").exists()


@pytest.mark.parametrize(("seed", "repeats"), [(None, 0), (3, 1)])
def test_a_stopped_batch_skips_what_is_still_valid(studies, tmp_path, monkeypatch, seed, repeats):
    def stop(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workflow, "sweep", stop)
        batch(studies, tmp_path / "out", overrides=QUICK)
    calls, run = [], workflow.run
    monkeypatch.setattr(workflow, "run", lambda *a, **k: calls.append(a) or run(*a, **k))
    outcomes = batch(studies, tmp_path / "out", overrides=QUICK, seed=seed)
    assert len(calls) == repeats and outcomes[0].placed and outcomes[1].settings == 2


def test_a_calibration_refuses_a_folder_in_use(tmp_path, capsys):
    scenario, out = write_scenario(tmp_path), tmp_path / "out"
    with lock_directory(out), pytest.raises(SystemExit, match="2"):
        main(["sleuth", "calibrate", str(scenario), "--out", str(out)])
    assert "Another gsvm process is working in" in capsys.readouterr().err
