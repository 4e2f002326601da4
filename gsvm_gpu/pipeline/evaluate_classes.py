"""From maps of all classes to scores: forecasts beside no change and the simple rules.

The grids lie on one device, where all the work is done. Only tables of counts come to the host.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from gsvm_gpu.backends import Array
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import CellSize
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.pipeline.class_rules import CodeMap, class_rules
from gsvm_gpu.pipeline.region import Region, previous_state
from gsvm_gpu.progress import stage
from gsvm_gpu.validation.agreement import Table, cross_table
from gsvm_gpu.validation.blocks import block_side_for, block_tables
from gsvm_gpu.validation.bootstrap import BlockBootstrap
from gsvm_gpu.validation.class_scores import LandScores, class_map_scores, transitions_in
from gsvm_gpu.validation.scores import NO_CHANGE


@dataclass(frozen=True, eq=False)
class ClassObservation:
    """What happened. `earlier` is a map from before the start, for the past-change rule."""

    start: CodeMap
    end: CodeMap
    earlier: CodeMap | None = None
    cell_size: CellSize = 1.0


def observe_classes(region: Region) -> ClassObservation:
    """What happened in the simulated period. Only scores may read this."""

    def code_map(state: LandState) -> CodeMap:
        return CodeMap(state.classes.read(slice(None)), state.valid)

    start, end = map(region.state, region.settings.period)
    before = previous_state(region, start.year)
    earlier = code_map(before) if before else None
    return ClassObservation(code_map(start), code_map(end), earlier, region.grid.cell_size)


def score_classes(region: Region, forecast: Array) -> LandScores | None:
    """The scores of a grid of codes, if the region has a map of its last year."""
    if region.settings.period[1] not in region.years:
        return None
    with stage("Scoring"):
        seen, seed = observe_classes(region), region.settings.seed
        return evaluate_classes(seen, {"forecast": forecast}, seed=seed)["forecast"]


def evaluate_classes(
    observation: ClassObservation, candidates: Mapping[str, Array], *, seed: int = 0
) -> dict[str, LandScores]:
    """Score forecasts of all classes, on the cells with data at both dates.

    Parameters
    ----------
    observation : ClassObservation
    candidates : mapping of grids of codes
        The rules place as many cells of each transition as the first of them does.
    seed : int
        Decides the rules' ties and the bootstrap's draws.

    Returns
    -------
    dict of LandScores, by the candidates' names
    """
    seen, start, end = observation, observation.start.codes, observation.end.codes
    scored = kept(seen.start.valid & seen.end.valid)
    side, changed = block_side_for(scored), kept(start != end)
    tables, blocks = dict[str, Table](), dict[str, Array]()

    def count(name: str, land: Array) -> None:
        tables[name] = cross_table(start=start, observed=end, simulated=land, where=scored)
        # In the form of one transition: a hit, or any other cell that either map changes.
        either, hit = changed | (land != start), changed & (land == end)
        blocks[name] = block_tables(~scored, either, [hit], scored, side)[0][:, 0]

    for name, land in candidates.items():
        count(name, land)
    first = next(iter(tables.values()))
    demand = transitions_in(Table(first.codes, first.counts.sum(axis=1)))
    rules = class_rules(seen.start, scored, demand, seen.earlier, seen.cell_size, seed)
    baselines = {NO_CHANGE: start, **rules}
    if taken := candidates.keys() & baselines:
        raise InputError(f"{taken.pop()!r} is the name of a baseline. Give the model another.")
    for name, land in baselines.items():
        count(name, land)

    bootstrap = BlockBootstrap(blocks.pop(NO_CHANGE).any(axis=(1, 2)), seed=seed)
    leads = bootstrap.merit_intervals(blocks)
    scores = {name: class_map_scores(table) for name, table in tables.items()}
    observed = transitions_in(Table(first.codes, first.counts.sum(axis=2)))
    return {
        name: LandScores(
            scores[name],
            {each: scores[each] for each in baselines},
            {rule: leads[name, rule] for rule in rules},
            observed,
            side,
        )
        for name in candidates
    }
