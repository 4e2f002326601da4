"""Mangled files end in a sound result or a clear error. GSVM_FUZZ=N tries N of each, not a few."""

import json
import os
import random
import re
from collections import Counter

import numpy as np
import pytest

from gsvm_gpu import run
from gsvm_gpu.cli import main
from gsvm_gpu.errors import GsvmError
from gsvm_gpu.io.study.simulate import SimulateSettings
from gsvm_gpu.pipeline.settings.model import ModelSettings
from tests.growth.sleuth.scenarios import write_scenario
from tests.small_city import QUICK, contents, read, read_json, small_city

TRIES = int(os.environ.get("GSVM_FUZZ", "25"))
VALUES = [
    *("0", "1", "2", "-1", "0.5", "1e-300", "1e300", "nan", "inf", "2008", "2024", "9" * 30),
    *("true", "[]", "[0]", "[1, 2]", "[2016, 2008]", "[[1]]", "{}", "{ a = 1 }", "1979-05-27"),
    *('""', '"x"', '"."', '"\\u0000"', '"park.tif"', '"demo_city.toml"', '"trend"', '"sleuth"', ""),
]


def mangled(text, chance, extra_keys=()):
    lines = text.splitlines()
    at = chance.choice([n for n, line in enumerate(lines) if line.strip() and line[0] != "#"])
    how = chance.random()
    if how < 0.4 and extra_keys:
        table, key = chance.choice(extra_keys)
        lines.insert(lines.index(f"[{table}]") + 1, f"{key} = {chance.choice(VALUES)}")
    elif how < 0.8:
        lines[at] = re.sub(r"=.*", lambda _: f"={chance.choice(VALUES)}", lines[at])
    elif how < 0.9:
        lines[at] = chance.choice(["", *lines])
    else:
        cut = chance.randrange(len(lines[at]))
        lines[at] = lines[at][:cut] + chr(chance.randrange(256)) + lines[at][cut + 1 :]
    return "\n".join(lines)


def retyped(text):
    """The same settings, with comments, other spacing and Windows line ends."""
    lines = [re.sub(r" *= *", "=  ", line, count=1) for line in text.splitlines()]
    return "\r\n# a remark\r\n\r\n".join(lines)


def accepts(capsys, out, *arguments):
    """Whether a command succeeds. If not, it must say why and leave the old results alone."""
    before = contents(out)
    with pytest.raises(SystemExit) as stopped:
        main([str(each) for each in (*arguments, "--out", out, "--device", "cpu")])
    said = capsys.readouterr().err
    if stopped.value.code:
        assert stopped.value.code == 2 and re.search(r"^Error: \S+ \S", said, re.MULTILINE), said
        assert contents(out) == before, said
    return not stopped.value.code


def assert_shares(path):
    shares = read(path).compressed()
    assert shares.size and shares.min() >= 0 and shares.max() <= 1


def assert_sound_forecast(out):
    """The maps agree with each other and with the metrics."""
    metrics, new = read_json(out / "metrics.json"), read(out / "year.tif").filled(0) > 0
    assert new.sum() == metrics["placed"]
    assert metrics["demand"] is None or metrics["placed"] <= metrics["demand"]
    assert read(out / "urban.tif").filled(0)[new].all()
    assert_shares(out / "probability.tif")
    assert np.isfinite(read(out / "suitability.tif").filled(np.nan)[new]).all()


def assert_both_happen(outcomes):
    """Otherwise a program that refuses everything, or checks nothing, would pass."""
    assert min(outcomes[True], outcomes[False]) >= TRIES // 10 + 1, outcomes


def test_study_files(tmp_path, capsys):
    study, out, chance = small_city(tmp_path), tmp_path / "out", random.Random(0)
    text = study.read_text() + "[model]\nsamples = 60\n"
    keys = [("model", key) for key in ModelSettings.model_fields]
    keys += [("simulate", key) for key in SimulateSettings.model_fields]

    def runs(text):
        study.write_bytes(text.encode())
        return accepts(capsys, out, "run", study, "--runs", 2)

    assert runs(text)
    forecast = (out / "year.tif").read_bytes()
    assert runs(retyped(text)) and (out / "year.tif").read_bytes() == forecast
    outcomes = Counter()
    for _ in range(TRIES):
        outcomes[runs(mangled(text, chance, keys))] += 1
        assert_sound_forecast(out)
    assert_both_happen(outcomes)


def test_scenario_files(tmp_path, capsys):
    scenario, out, chance = write_scenario(tmp_path), tmp_path / "out", random.Random(0)
    text = scenario.read_text()

    def runs(text, mode="predict"):
        scenario.write_bytes(text.encode())
        return accepts(capsys, out, "sleuth", mode, scenario)

    assert runs(text)
    forecast = (out / "probability.tif").read_bytes()
    assert runs(retyped(text)) and (out / "probability.tif").read_bytes() == forecast
    outcomes = Counter()
    for _ in range(TRIES):
        outcomes[runs(mangled(text, chance), chance.choice(["test", "predict"]))] += 1
        assert_shares(out / "probability.tif")
        assert read(out / "probability.tif")[read(out / "rule.tif") > 0].filled(1).all()
    assert_both_happen(outcomes)


def test_model_files(tmp_path):
    study, chance, path = small_city(tmp_path), random.Random(0), tmp_path / "mangled.npz"
    first = run(study, tmp_path / "out", device="cpu", overrides=QUICK).out
    out, load = tmp_path / "again", QUICK | {"model.load": str(path)}

    def loads(arrays):
        np.savez(path, **arrays)
        try:
            run(study, out, device="cpu", overrides=load)
        except GsvmError as error:
            assert path.name in str(error)
            return False
        assert_sound_forecast(out)
        assert_shares(out / "suitability.tif")
        return True

    def is_unchanged():
        return (out / "suitability.tif").read_bytes() == (first / "suitability.tif").read_bytes()

    whole, outcomes = dict(np.load(first / "model.npz")), Counter()
    assert loads(whole) and is_unchanged()
    for _ in range(TRIES):
        key, how = chance.choice(sorted(whole)), chance.random()
        if how < 0.35:
            header = json.dumps(json.loads(str(whole["header"])), indent=0)
            spot = chance.choice(list(re.finditer(r'(?<=: )("[^"]*"|[\w.]+)', header)))
            header = header[: spot.start()] + chance.choice(VALUES) + header[spot.end() :]
            outcomes[loads(whole | {"header": header})] += 1
        elif how < 0.65 and whole[key].ndim:
            factor = chance.choice([0, -1, 2, 1e200, np.nan])
            outcomes[loads(whole | {key: whole[key].astype(float) * factor})] += 1
        else:
            # A part that is missing or cut short must never give another forecast unnoticed.
            old = np.atleast_1d(whole[key])
            rest = {name: array for name, array in whole.items() if name != key}
            part = chance.choice([{}, {key: old[:0]}, {key: old[1:]}, {key: "x"}])
            assert not loads(rest | part) or is_unchanged(), key
    assert_both_happen(outcomes)
