"""The land maps of a study of all classes, under one numbering, and what may change on them."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.classes import number_classes
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.layer import equals_code
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import over_tiles
from gsvm_gpu.grids.transitions import MAX_LAND_CLASSES, ClassMap, without
from gsvm_gpu.io.study import Study
from gsvm_gpu.io.study.transitions import Pairs, TransitionSettings
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.workflows.landscape.land_maps import LandMap


def extend_codes(known: tuple[int, ...], land: LandMap) -> tuple[int, ...]:
    """The `known` codes, and then the map's others in the order of their first cells."""
    new = [code for code in land.counts if code not in known]
    if len(known) + len(new) > MAX_LAND_CLASSES:
        raise InputError(
            f"With {land.source}, the land maps have {len(known) + len(new):,} classes; "
            f"[transitions] takes up to {MAX_LAND_CLASSES}. Merge some with a recode in land.maps."
        )
    if len(new) > 1:
        values, valid = land.classes.read(slice(None)), land.valid.read(slice(None))

        def in_order(rows: slice) -> list[int]:
            own, has_data = values[rows], valid[rows]
            marks = ((code, (equals_code(own, code) & has_data).ravel()) for code in new)
            firsts = {code: int(cells.argmax()) for code, cells in marks if cells.any()}
            return sorted(firsts, key=firsts.__getitem__)

        return (*known, *dict.fromkeys(chain.from_iterable(over_tiles(in_order, values))))
    return (*known, *new)


def class_map(
    land: LandMap, year: int, codes: tuple[int, ...], _grid: Grid, _backend: Backend
) -> ClassMap:
    numbers = {code: codes.index(code) for code in land.counts}
    index = number_classes(land.classes.read(slice(None)), numbers)
    return ClassMap(year, kept(without(index, ~land.valid.read(slice(None)))), codes)


def between(
    codes: Sequence[int], before: Collection[int] | None, after: Collection[int] | None
) -> np.ndarray:
    """bool [from, to]: the transitions from and to these codes. None stands for every class."""
    rows, columns = ([each is None or code in each for code in codes] for each in (before, after))
    return np.outer(rows, columns) & ~np.eye(len(codes), dtype=bool)


def allowed_transitions(table: TransitionSettings, codes: Sequence[int]) -> np.ndarray:
    def listed(pairs: Pairs) -> np.ndarray:
        return np.any([between(codes, (), ()), *(between(codes, *pair) for pair in pairs)], axis=0)

    allowed = listed(table.allow) if table.allow else between(codes, None, None)
    return allowed & ~listed(table.forbid)


def codes_in_rules(study: Study) -> dict[str, set[int]]:
    """The classes that each rule on transitions names, by its key."""
    found = {
        f"transitions.{key}": {code for before, after in pairs or () for code in (*before, *after)}
        for key, pairs in study.transitions or ()
    }
    for table in "exclude", "incentives":
        for name, spec in getattr(study, table).items():
            found[f"{table}.{name}"] = {*(spec.from_ or ()), *(spec.to or ())}
    return found


def check_rules(study: Study, codes: Sequence[int]) -> None:
    """Refuse a rule for a class that does not exist, which would silently do nothing."""
    for key, named in codes_in_rules(study).items():
        if unknown := sorted(named - {*codes, *study.land.legend.names}):
            raise InputError(
                f"{study.path}: {key} names the class {unknown[0]}, but the land maps have "
                f"{list_codes(sorted(codes))}. Correct it, or add it to land.classes."
            )
