"""What SLEUTH's excluded and slope layers mean, and the layers that are mistaken for them."""

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError

CLOSED = 100
STEEPEST = 255
_FRAME = 255
_CLASS_CODES = 10
_STEEP_FOR_A_TOWN = 20
# Slopes in percent, and the largest share of a region that real terrain has above each.
_CLIFF_SHARES = {100: 0.25, 200: 0.02}


def exclusion_levels(excluded: Array) -> Array:
    """From 0 (open) to 100 or more (closed). A mask, or shares from 0 to 1, is scaled to that."""
    if not _is_mask(excluded):
        return excluded
    return backend_of(excluded).xp.minimum(excluded, np.uint8(1)) * np.uint8(CLOSED)


def close_unbuildable(
    cells: Array, excluded: Array | None, slope: Array | None, critical: float
) -> None:
    """Clear those of `cells` that no rule can win, since they are excluded or too steep."""
    xp = backend_of(cells).xp
    if excluded is not None:
        cells &= xp.rint(exclusion_levels(excluded)) < CLOSED - 1
    if slope is not None:
        cells &= xp.rint(slope) < critical


def check_exclusion(excluded: Array, urban: Array, name: str, key: str) -> None:
    """Refuse a layer that does not say which cells are closed.

    `name` is the layer's, for the message, and `key` is the setting that lists the closed values.
    """
    low, high = (to_host(each)[()] for each in (excluded.min(), excluded.max()))
    if _is_mask(excluded):
        if (share := _share((excluded > 0.5) & (excluded != _FRAME), urban)) > 0.5:
            raise InputError(
                f"{name} runs from 0 to 1, and {share:.0%} of the urban land lies on 1, so 1 may "
                f"mean open. Say which value is closed, 0 or 1, in {key}."
            )
    elif low < high < _CLASS_CODES:
        raise InputError(
            f"{name} runs from {low!s} to {high!s}, which would close nothing; expected 0 (open) "
            f"to 100 (closed). If these are classes, list those that are closed in {key}."
        )
    if high == _FRAME and _share(closed := excluded == _FRAME, urban) > 0.5:
        beside_town = urban[:, :-1] & ~urban[:, 1:]
        if (share := _share(closed[:, 1:], beside_town)) > 0.8:
            raise InputError(
                f"{name} would close the town and {share:.0%} of the land beside it, so {high!s} "
                f"may mean open, or no data. List the values that are closed in {key}."
            )


def check_slope(slope: Array, urban: Array, critical: float, name: str, setting: str) -> None:
    """Refuse what looks like heights. `setting` is how the user says that it is a slope."""
    steep, known = max(critical, _STEEP_FOR_A_TOWN), slope != _FRAME
    signs = [(f"the urban land has {steep:g} or more", _share(slope >= steep, urban), 0.5)]
    signs += [
        (f"the cells have over {cliff}", _share(slope > cliff, known), most)
        for cliff, most in _CLIFF_SHARES.items()
    ]
    for sign, share, most in signs:
        if share > most:
            raise InputError(
                f"{name} looks like heights, not a slope in percent: {share:.0%} of {sign}. Make "
                f"a slope from it, as with `gdaldem slope -p`. If it is one, say so: {setting}."
            )


def _is_mask(excluded: Array) -> bool:
    """A layer that is 1 everywhere is not one: the original's own data have 1 for open land."""
    if excluded.dtype == bool:
        return True
    return bool(excluded.min() < 1 and not ((excluded > 1) & (excluded != _FRAME)).any())


def _share(cells: Array, among: Array) -> float:
    count = backend_of(cells).xp.count_nonzero
    return int(count(cells & among)) / max(int(count(among)), 1)
