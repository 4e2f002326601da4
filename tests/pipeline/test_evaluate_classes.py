import json
from collections import Counter

import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

from gsvm_gpu.backends import Backend
from gsvm_gpu.cli import main
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.layer import ArrayLayer
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.io.rasters import write_raster
from gsvm_gpu.pipeline.class_rules import CodeMap, class_rules
from gsvm_gpu.pipeline.evaluate_classes import ClassObservation, evaluate_classes
from gsvm_gpu.report.class_page import ClassReport, write_class_report
from gsvm_gpu.workflows.validate import validate
from tests.tiling import tiled, tiles_of, untiled

SHAPE = 40, 50
GRID = Grid(SHAPE, Affine(30, 0, 5e5, 0, -30, 5e6))
LEGEND = Legend({1: "Forest", 2: "Built, dense", 3: "Open water"})


def four_maps(codes, shape=SHAPE):
    """An earlier map, the start, the end and a forecast."""
    rng = np.random.default_rng(1)
    fields = rng.normal(size=(len(codes), *shape))
    draws = [fields + 0.5 * rng.normal(size=fields.shape) for _ in range(4)]
    return [np.array(codes)[ndimage.gaussian_filter(d, (0, 3, 3)).argmax(axis=0)] for d in draws]


def scores_of(maps, valid, backend=None):
    up = (backend or Backend("cpu")).asarray
    earlier, start, end = (CodeMap(up(each), up(valid)) for each in maps[:3])
    return evaluate_classes(ClassObservation(start, end, earlier), {"ours": up(maps[3])})["ours"]


@pytest.mark.parametrize("codes", [(0, 1, 2), (-4, 111, 523, 70_000), range(1, 41)])
def test_scores_agree_with_their_definitions(codes):
    maps, valid = four_maps(codes), ~np.eye(*SHAPE, dtype=bool)
    found = scores_of(maps, valid).as_json()
    start, end, ours = (each[valid] for each in maps[1:])
    real, simulated = end != start, ours != start
    outcomes = {
        "hits": real & (ours == end),
        "wrong_hits": real & simulated & (ours != end),
        "misses": real & ~simulated,
        "false_alarms": simulated & ~real,
    }
    parts = [(found, True)]
    for code, each in found["by_class"].items():
        parts.append((each, (real & (end == int(code))) | (simulated & (ours == int(code)))))
    for scores, cells in parts:
        counts = {name: (outcome & cells).sum() for name, outcome in outcomes.items()}
        assert {name: scores[name] for name in counts} == counts
        total = sum(counts.values())
        assert scores["figure_of_merit"] == (counts["hits"] / total if total else None)
    for rule, lead in found["lead_over"].items():
        gap = found["figure_of_merit"] - found["baselines"][rule]["figure_of_merit"]
        assert lead["figure_of_merit"]["difference"] == pytest.approx(gap)


@pytest.mark.parametrize("shape", [SHAPE, (520, 520)])
def test_each_transition_takes_the_nearest_cells_that_rarer_ones_left(shape):
    start, valid = four_maps((1, 2, 3), shape)[0], np.ones(shape, bool)
    demand = {(1, 2): 150, (1, 3): 90, (2, 1): 30, (3, 300): 5}
    placed = class_rules(CodeMap(np.uint8(start), valid), valid, demand)["nearest_class"]
    changed = placed != start
    assert Counter(zip(start[changed], placed[changed], strict=True)) == demand
    for (source, target), free in {(1, 3): start == 1, (1, 2): placed != 3}.items():
        distance, own = ndimage.distance_transform_edt(start != target), free & (start == source)
        assert distance[own & (placed == target)].max() <= distance[own & (placed != target)].min()


def test_the_rules_place_the_same_cells_by_tiles():
    start, valid = np.uint8(four_maps((1, 2, 3))[0]), ~np.eye(*SHAPE, dtype=bool)
    demand = {(1, 2): 150, (1, 3): 90, (2, 1): 30, (3, 300): 5}
    expected = class_rules(CodeMap(start, valid), valid, demand)["nearest_class"]
    with tiles_of(start.size // 3):
        valid = tiled(valid)
        found = class_rules(CodeMap(tiled(start), valid), valid, demand)["nearest_class"]
        np.testing.assert_array_equal(untiled(found), expected, strict=True)


def test_the_gpu_gives_the_same_scores_and_page(quick_cuda, tmp_path):
    maps, valid = four_maps((1, 2, 3)), ~np.eye(*SHAPE, dtype=bool)
    pages = []
    for backend in Backend("cpu"), quick_cuda:
        scores, up = scores_of(maps, valid, backend), backend.asarray
        start, end = (LandState(0, "", ArrayLayer(up(m)), up(valid), None) for m in maps[1:3])
        row = {"from": 1, "to": 2, "demand": 9, "placed": 7, "observed": 8}
        content = ClassReport(
            **{"title": "", "grid": GRID, "legend": LEGEND, "start": start, "end": end},
            **{"forecast": up(maps[3]), "simulation_period": (2000, 2010), "scores": scores},
            sources_of_spread={"chance": 0.8, "model": 0.2, "demand": 0},
            **{"transitions": [row], "change_probability": up(np.float32(maps[3] / 3))},
        )
        write_class_report(tmp_path / "report.html", content)
        pages.append((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]
    assert "80% comes from chance and 20% from doubt about the fitted model. All runs" in pages[0]
    for text in "Forest to Built, dense", "fell short", "Wrong hit", "Nearest to the class":
        assert text in pages[0]


@pytest.fixture
def files(tmp_path):
    paths = {key: tmp_path / f"{key}.tif" for key in ("earlier", "start", "observed", "simulated")}
    for path, values in zip(paths.values(), four_maps((1, 2, 3)), strict=True):
        write_raster(path, np.uint8(values), GRID, nodata=255, legend=LEGEND)
    return paths


def test_validate_scores_every_class_without_urban(files, capsys):
    expected = scores_of(four_maps((1, 2, 3)), np.ones(SHAPE, bool)).as_json(LEGEND)
    arguments = ["validate", "--device=cpu", *(f"--{key}={path}" for key, path in files.items())]
    printed = []
    for more in [], ["--json"], ["--json", "--urban", "built, dense"], ["--urban", "Forest,3"]:
        with pytest.raises(SystemExit, match="0"):
            main(arguments + more)
        printed.append(capsys.readouterr().out)
    assert "Open water" in printed[0] and f"{expected['figure_of_merit']:.3f}" in printed[0]
    assert [json.loads(text)["land_change"] for text in printed[1:3]] == [expected] * 2
    assert json.loads(printed[2])["simulated_urban"] == [2]


@pytest.mark.parametrize("recode", [(0, 2, 3, 1), (0, 0, 1, 0)])
def test_validate_refuses_a_simulated_map_with_other_codes(files, recode):
    values = np.uint8(recode)[four_maps((1, 2, 3))[1]]
    write_raster(files["simulated"], values, GRID, nodata=255)
    with pytest.raises(InputError, match="another legend"):
        validate(**files, device="cpu")
