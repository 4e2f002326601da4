"""Transitions compete over a tiled region exactly as over a whole one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gsvm_gpu.backends import Backend
from gsvm_gpu.grids.transitions import Surfaces, surfaces_by_tile
from gsvm_gpu.growth.deadlines import EarlyCounts
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.growth.tiled_competition import automaton_for
from tests.class_worlds import random_world
from tests.tiling import tiled, tiles_of, untiled

RULES = (
    MooreRule(),
    MooreRule(alpha=2, strength=0.3, reach=0.5, parcel=3),
    MooreRule(alpha=0, strength=0, reach=1),
)


def in_rows(surfaces, width, rows):
    first, stop = rows.start * width, rows.stop * width
    inside = {source: (own >= first) & (own < stop) for source, own in surfaces.cells.items()}
    cells = {source: own[inside[source]] - first for source, own in surfaces.cells.items()}
    both = zip(surfaces.pairs, surfaces.scores, strict=True)
    return Surfaces(surfaces.pairs, cells, [own[inside[source]] for (source, _), own in both])


def results(backend, world, rule, runs, as_grid):
    """After the first step, a third of the options close."""
    start, surfaces, zone, demand = world
    start, zone = as_grid(backend.asarray(start)), as_grid(backend.asarray(zone, np.uint16))
    closed = [np.where(np.arange(len(own)) % 3, own, -np.inf) for own in surfaces.scores]
    stages = [
        surfaces_by_tile(partial(in_rows, each, start.shape[1]), each.pairs, start)
        for each in (surfaces, replace(surfaces, scores=closed))
    ]
    automaton, later = (
        automaton_for(start, stages, zone, backend),
        {1: 1} if len(demand) > 2 else {},
    )
    early, stage_of_step = EarlyCounts(backend, automaton.size, later), np.arange(len(demand)) > 0
    options = {"runs": runs, "first_run": 7, "seed": 3, "keep": 1, "watch": early.watch}
    ensemble = automaton.simulate(
        demand, rule, stage_of_step=stage_of_step * bool(later), **options
    )
    changes = automaton.forecast(ensemble, demand, later, early)
    grids = (
        automaton.change_step(automaton.changes(ensemble.saved_runs[0])),
        automaton.probability(ensemble, 0),
        automaton.gains(ensemble, [1]).probability(),
        automaton.land(changes),
        automaton.change_step(changes),
    )
    return [*map(untiled, grids), automaton.placed(changes)]


def assert_tiles_agree(backend, world, rule, cells, runs=2):
    expected = results(Backend("cpu"), world, rule, runs, np.asarray)
    with tiles_of(cells):
        found = results(backend, world, rule, runs, tiled)
    for own, whole in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, whole, strict=True)


@pytest.mark.parametrize(
    ("options", "rule", "cells", "runs"),
    [
        pytest.param({"shape": (6, 5), "steps": 2}, 0, 1, 1, id="tiles of one row"),
        pytest.param({"shape": (13, 9), "steps": 3, "zones": 2}, 1, 45, 2, id="late stage"),
        pytest.param(
            {"shape": (9, 9), "steps": 2, "share": 0.8, "forbidden": 0.6}, 1, 45, 1, id="scarce"
        ),
        pytest.param(
            {"shape": (90, 90), "classes": 2, "share": 0.1}, 1, 4500, 6, id="learnt prices"
        ),
        pytest.param({"shape": (150, 150), "share": 0.9}, 2, 4500, 1, id="many doubts"),
        pytest.param({"shape": (5, 5), "classes": 1}, 0, 10, 1, id="no transitions"),
    ],
)
def test_runs_and_consensus_do_not_depend_on_the_tiles(cpu, options, rule, cells, runs):
    assert_tiles_agree(cpu, random_world(5, **options), RULES[rule], cells, runs)
