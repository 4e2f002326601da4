"""Noticing that two land maps give the same land different codes, or mark its outside apart."""

from collections.abc import Collection

import numpy as np

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.workflows.landscape.land_maps import LandMap

_NEARLY_ALL = 0.9
_FEWEST_CELLS = 20


def check_legends(earlier: LandMap, later: LandMap, open_classes: bool) -> None:
    """Raise InputError if the maps differ as no real change would make them.

    Without `open_classes`, only what is urban has to agree. Judged on the maps' samples.
    """
    shared = ~np.ma.getmaskarray(earlier.sample) & ~np.ma.getmaskarray(later.sample)
    before, after = earlier.sample.data[shared], later.sample.data[shared]
    found = _urban_change(before, after, earlier.urban_codes)
    if open_classes and not found:
        stayed_open = ~np.isin([before, after], earlier.urban_codes).any(axis=0)
        found = _open_change(before[stayed_open], after[stayed_open], earlier.counts)
    if found:
        old, new = found
        raise InputError(
            f"{later.source} seems to have another legend than {earlier.source}: most land of "
            f"code {old} there has code {new} here. Their codes are {list_codes(later.counts)} and "
            f"{list_codes(earlier.counts)}, and land.urban is {list(earlier.urban_codes)}. Check "
            f"the maps' years, or translate this one's codes in land.maps, as in "
            f'{{ path = "...", recode = {{ {new} = {old} }} }}. If the change is real, write '
            "recode = {}."
        )


def check_frame(earlier: LandMap, start: LandMap) -> None:
    """Raise InputError if the `start` map is all 0 where nodata surrounds the `earlier` one.

    On a map of 0 and 1 alone, nothing else tells a frame from open land.
    """
    outside = np.ma.getmaskarray(earlier.sample)
    edge = np.concatenate([*outside[[0, -1]], *outside.T[[0, -1]]])
    if edge.mean() >= 0.25 and (start.sample[outside] == 0).filled(False).mean() > 0.999:
        raise InputError(
            f"{start.source} has 0 wherever {earlier.source} has no data, so 0 may mark the "
            "outside of the region as well as a class. Say where the region ends with land.mask, "
            "or if all of it may be built on, state the true nodata under [land], or "
            'nodata = "none".'
        )


def _urban_change(
    before: np.ndarray, after: np.ndarray, urban: tuple[int, ...]
) -> tuple[int, int] | None:
    """Cities do not vanish, nor does one of their main classes, nor is a large class all built."""
    was_urban, is_urban = np.isin(before, urban), np.isin(after, urban)
    fewest = max(_FEWEST_CELLS, 0.1 * was_urban.sum())
    for cells, kept in (was_urban, 1 / 3), *((before == code, 1 - _NEARLY_ALL) for code in urban):
        if cells.sum() >= fewest and is_urban[cells].mean() < kept:
            lost = cells & ~is_urban
            return _commonest(before[lost]), _commonest(after[lost])
    codes, sizes = np.unique(before[~was_urban], return_counts=True)
    for code in codes[sizes >= max(_FEWEST_CELLS, was_urban.sum() / 2)] if len(codes) > 1 else ():
        if is_urban[before == code].mean() > 0.98:
            return int(code), _commonest(after[before == code])
    return None


def _open_change(
    before: np.ndarray, after: np.ndarray, known: Collection[int]
) -> tuple[int, int] | None:
    """Most land has a code that is new, or a class has taken another's very outline."""
    if len(np.unique(before)) < 2 or len(np.unique(after)) < 2:  # Urban or not, and no more.
        return None
    if (is_new := ~np.isin(after, list(known))).mean() > 0.5:
        new = _commonest(after[is_new])
        return _commonest(before[after == new]), new
    for old in np.unique(before)[np.unique(before, return_counts=True)[1] >= _FEWEST_CELLS]:
        new = _commonest(after[before == old])
        was, now = before == old, after == new
        if new != old and (was & now).sum() > _NEARLY_ALL * max(was.sum(), now.sum()):
            return int(old), new
    return None


def _commonest(codes: np.ndarray) -> int:
    found, counts = np.unique(codes, return_counts=True)
    return int(found[counts.argmax()])
