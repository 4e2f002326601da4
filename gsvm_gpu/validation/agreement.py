"""Cell-by-cell agreement of class maps: the kappa family and the figure of merit.

Ratios are formed from exact integers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.validation._maps import aligned, class_maps, ratio
from gsvm_gpu.validation._parts import added, as_rows, chunks, map_chunks, map_parts, shares
from gsvm_gpu.wrong_types import naming_wrong_types

_SMALL_CODES = 101


@dataclass(frozen=True)
class Table:
    """`counts[start, observed, simulated]`, or `[observed, simulated]`, in the order of `codes`."""

    codes: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Agreement:
    """With class shares s and a, Pe = sum s a and Pmax = sum min(s, a)."""

    cells: int
    accuracy: float | None  # Po
    kappa: float | None  # (Po - Pe) / (1 - Pe)
    kappa_histo: float | None  # (Pmax - Pe) / (1 - Pe)
    kappa_location: float | None  # (Po - Pe) / (Pmax - Pe)
    quantity_disagreement: float | None  # 1 - Pmax
    allocation_disagreement: float | None  # Pmax - Po


@dataclass(frozen=True)
class ChangeAgreement:
    """How simulated change since a start map meets observed change."""

    hits: int  # changed in both, to the same class
    misses: int  # changed only in the observed map
    wrong_hits: int  # changed in both, to different classes
    false_alarms: int  # changed only in the simulated map
    correct_rejections: int  # changed in neither
    figure_of_merit: float | None  # hits / (hits + misses + wrong hits + false alarms)
    kappa_simulation: float | None  # kappa, with chance reckoned within each start class


@naming_wrong_types
def cross_table(
    *,
    observed: ArrayLike,
    simulated: ArrayLike,
    start: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Table:
    """Count the cells with each combination of classes.

    Parameters
    ----------
    observed, simulated, start : arrays
        Booleans, or up to 255 whole codes of any size. `start` is optional.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    Table, of NumPy arrays
    """
    maps = {"observed": observed, "simulated": simulated}
    return tabulate(maps if start is None else {"start": start} | maps, where)


def tabulate(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, weights: Array | None = None
) -> Table:
    """`cross_table` with an axis for each map. With `weights`, their sums replace the counts."""
    indexed, inside = aligned(maps, where)
    if (codes := _small_codes(indexed, inside)) is None:
        indexed, inside, codes = class_maps(dict(zip(maps, indexed, strict=True)), inside)
    backend, size = backend_of(inside), len(codes) ** len(indexed)
    indexed, inside = list(map(as_rows, indexed)), as_rows(inside)

    def count(share: slice) -> list[Array]:
        totals = backend.xp.zeros(size + 1, np.int64 if weights is None else np.float64)
        for rows in chunks(inside, share):
            if not (keep := inside[rows]).any():
                continue
            keys = indexed[0][rows].astype(np.uint32)
            for each in indexed[1:]:
                keys *= len(codes)
                keys += each[rows].astype(np.uint32)
            keys += 1
            keys *= keep  # Cells that are left out go to key 0.
            if weights is None:
                backend.measures.add_counts(totals, keys.ravel())
            else:
                totals += backend.xp.bincount(
                    keys.ravel(), as_rows(weights)[rows].ravel(), size + 1
                )
        return [totals]

    (totals,) = added(map_parts(count, shares(inside, size), inside))
    counts = to_host(totals)[1:].reshape((len(codes),) * len(indexed))
    is_used = np.zeros(len(codes), bool)
    for places in counts.nonzero():
        is_used[places] = True
    are_flags = all(each.dtype == bool for each in indexed)
    order = [at for at in np.argsort(codes) if is_used[at] or are_flags]
    return Table(codes[order], counts[np.ix_(*[order] * counts.ndim)])


def _small_codes(maps: list[Array], inside: Array) -> np.ndarray | None:
    """0 and up, if the codes are so small that they can index a table themselves."""
    if all(each.dtype == bool for each in maps):
        return np.arange(2)
    if not inside.size or any(each.dtype.kind not in "iu" for each in maps):
        return None

    def highest(keep: Array, *parts: Array) -> int:
        return max(int((part.view(f"u{part.itemsize}") * keep).max()) for part in parts)

    top = max(map_chunks(highest, inside, *maps))
    return np.arange(top + 1) if top < _SMALL_CODES else None


@naming_wrong_types
def agreement(
    *, observed: ArrayLike, simulated: ArrayLike, where: ArrayLike | None = None
) -> Agreement:
    """Kappa, its two factors, and the two kinds of disagreement.

    Parameters
    ----------
    observed, simulated : arrays
        Booleans, or up to 255 whole class codes.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    Agreement
    """
    table = cross_table(observed=observed, simulated=simulated, where=where)
    return agreement_from_counts(table.counts)


@naming_wrong_types
def agreement_from_counts(counts: ArrayLike) -> Agreement:
    """`agreement` from a square table, `counts[observed, simulated]`.

    Parameters
    ----------
    counts : square array
        The cells with each pair of classes.

    Returns
    -------
    Agreement
    """
    table = _checked(counts, axes=2)
    observed, simulated = table.sum(axis=1).tolist(), table.sum(axis=0).tolist()
    cells, same = sum(observed), int(table.trace())
    chance = _dot(observed, simulated)
    most = sum(map(min, observed, simulated))
    return Agreement(
        cells=cells,
        accuracy=ratio(same, cells),
        kappa=ratio(same * cells - chance, cells**2 - chance),
        kappa_histo=ratio(most * cells - chance, cells**2 - chance),
        kappa_location=ratio(same * cells - chance, most * cells - chance),
        quantity_disagreement=ratio(cells - most, cells),
        allocation_disagreement=ratio(most - same, cells),
    )


@naming_wrong_types
def change_agreement(
    *, start: ArrayLike, observed: ArrayLike, simulated: ArrayLike, where: ArrayLike | None = None
) -> ChangeAgreement:
    """The figure of merit with its parts, and kappa simulation.

    Parameters
    ----------
    start, observed, simulated : arrays
        Booleans, or up to 255 whole class codes.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    ChangeAgreement
    """
    table = cross_table(start=start, observed=observed, simulated=simulated, where=where)
    return change_agreement_from_counts(table.counts)


@naming_wrong_types
def change_agreement_from_counts(counts: ArrayLike) -> ChangeAgreement:
    """`change_agreement` from a cubic table, `counts[start, observed, simulated]`.

    Parameters
    ----------
    counts : array with three equal sides
        The cells with each combination of classes.

    Returns
    -------
    ChangeAgreement
    """
    table = _checked(counts, axes=3)
    cells = int(table.sum())
    same, kept = int(np.einsum("joo->", table)), int(np.einsum("jjj->", table))
    misses = int(np.einsum("joj->", table)) - kept
    false_alarms = int(np.einsum("jjs->", table)) - kept
    chance = sum(
        Fraction(_dot(part.sum(axis=1).tolist(), part.sum(axis=0).tolist()), int(part.sum()))
        for part in table
        if part.any()
    )
    return ChangeAgreement(
        hits=same - kept,
        misses=misses,
        wrong_hits=cells - same - misses - false_alarms,
        false_alarms=false_alarms,
        correct_rejections=kept,
        figure_of_merit=ratio(same - kept, cells - kept),
        kappa_simulation=ratio(same - chance, cells - chance),
    )


def count_scores(hits: int, false_alarms: int, grew: int, stayed: int) -> dict[str, Any]:
    """Scores on non-urban land, of which `grew` cells developed and `stayed` did not."""
    misses = grew - hits
    table = [[stayed - false_alarms, false_alarms], [misses, hits]]
    return {
        "hits": hits,
        "misses": misses,
        "false_alarms": false_alarms,
        "figure_of_merit": ratio(hits, grew + false_alarms),
        "kappa": agreement_from_counts(table).kappa,
    }


def _dot(first: list[int], second: list[int]) -> int:
    """In Python's integers: a product of two counts can pass 64 bits."""
    return sum(a * b for a, b in zip(first, second, strict=True))


def _checked(counts: ArrayLike, axes: int) -> np.ndarray:
    table = to_host(counts)
    if table.ndim != axes or len(set(table.shape)) != 1:
        raise InputError(f"counts has shape {table.shape}; expected {axes} axes of one length.")
    if (wrong := (table < 0) | (table % 1 != 0)).any():
        raise InputError(f"counts holds {table[wrong][0]}; expected whole numbers, 0 or more.")
    return table.astype(np.int64)
