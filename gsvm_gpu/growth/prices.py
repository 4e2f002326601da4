"""Finding the prices of one step of one run, over all the tiles of a region.

Under a band of prices, a tile can tell what most of its cells do, and has doubts about the rest.
If a group's doubts are few, they are settled exactly. If not, a sample of them narrows the band.
A price that ends at the edge of its band widens it. See backends/protocol/competition.py.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.protocol.competition import LEVELS_PER_UNIT, PRICE_LIMIT, TIE_BITS, Market

type Wholes = NDArray[np.int64]

_UNIT = LEVELS_PER_UNIT << TIE_BITS
_LEAST_SAMPLE, _LEAST_DOUBTS = 32, 256
"""For each of a group's transitions."""
_DEVIATIONS, _USUAL_ROUNDS = 4, 4


class Groups(NamedTuple):
    """What is known of each quota's group: the cells of one class in one zone of the region."""

    first: Wholes
    """The group's first quota, which stands for it."""
    transitions: Wholes
    cells: Wholes

    def quotas(self, first: int) -> slice:
        return slice(first, first + int(self.transitions[first]))


@dataclass(eq=False)
class Search:
    """Its arrays are by quota."""

    groups: Groups
    owed: Wholes
    prices: Wholes
    lows: Wholes
    highs: Wholes
    strides: Wholes
    """Above 0 while a group has no band. One in so many of its cells is then in doubt."""
    is_open: NDArray[np.bool_]
    failures: Wholes
    rounds: int = 0

    @classmethod
    def begin(cls, groups: Groups, owed: Wholes, known: list[Wholes]) -> "Search":
        """`known` has the prices that other runs found in this step."""
        wants = np.bincount(groups.first, owed, len(owed))[groups.first]
        sample = np.maximum(groups.cells ** (2 / 3), _LEAST_SAMPLE * groups.transitions)
        strides = np.maximum(groups.cells // sample, 1).astype(np.int64)
        prices, widths = np.full_like(owed, PRICE_LIMIT), np.full_like(owed, 2 * PRICE_LIMIT)
        if len(known) > 1:
            prices = np.sort(known, axis=0)[len(known) // 2]
            spread = _DEVIATIONS * (np.array(known) - prices).std(axis=0, ddof=1)
            widths = np.minimum(spread + 2 * _UNIT / np.sqrt(owed + 1), widths).astype(np.int64)
            strides[:] = 0
        bands = (np.clip(prices + side * widths, -PRICE_LIMIT, PRICE_LIMIT) for side in (-1, 1))
        prices, lows, highs = (np.where(owed, each, PRICE_LIMIT) for each in (prices, *bands))
        is_open = (wants > 0) & (groups.cells > 0)
        return cls(groups, owed.copy(), prices, lows, highs, strides, is_open, np.zeros_like(owed))

    def bands(self) -> tuple[Wholes, Wholes]:
        """No cell can afford a group that needs no survey."""
        is_surveyed = self.is_open & (self.strides == 0)
        lows, highs = np.where(is_surveyed, [self.lows, self.highs], PRICE_LIMIT)
        return lows, highs

    def most_doubts(self, budget: int) -> Wholes:
        """How many of a group's doubts are looked at. It grows, so that every search ends."""
        most = np.maximum(budget, _LEAST_DOUBTS * self.groups.transitions)
        return most << max(0, self.rounds - _USUAL_ROUNDS)

    def settle(
        self, first: int, scores: Wholes, sure: Wholes, share: float
    ) -> NDArray[np.uint8] | None:
        """The node of each of a group's doubts, or None if that takes another round.

        `scores` are those of a `share` of the doubts, and `sure` counts other cells by quota.
        """
        own = self.groups.quotas(first)
        stay, share = own.stop - first, share / max(self.strides[first], 1)
        scores = np.ascontiguousarray(scores[:, : stay + 1])
        market = Market(*np.zeros((5, stay + 1), np.int64))
        for row, values in zip(market, (self.prices, self.lows, self.highs), strict=False):
            row[:stay] = values[own]
        holders = (scores - market.prices).argmax(axis=1).astype(np.uint8)
        market.excess[:] = np.bincount(holders, minlength=stay + 1)
        market.excess[:stay] -= np.ceil((self.owed[own] - sure[own]) * share).astype(np.int64)
        market.excess[stay] = -market.excess[:stay].sum()
        Backend("cpu").competition.settle(market, scores, holders)
        self.prices[own], self.strides[own] = market.prices[:stay], 0
        sides = np.sign(market.spilled) * ((market.spilled > 0) | (market.prices > -PRICE_LIMIT))
        if sides.any():
            self._widen(first, sides[:stay])
        elif share < 1:
            self._narrow(first, market.prices, scores, holders)
        else:
            self.owed[own], self.is_open[own] = -market.spilled[:stay], False
            return holders
        return None

    def _widen(self, first: int, sides: Wholes) -> None:
        """Prices push each other along, so after some failures all the bands grow."""
        self.failures[first] += 1
        failures = int(self.failures[first])
        for quota, side in enumerate(sides.tolist(), first):
            low, high = int(self.lows[quota]), int(self.highs[quota])
            reach = min(high - low + 1, _UNIT << 4 * failures) << 2 * failures
            if self.owed[quota] and (side < 0 or failures > 2):
                self.lows[quota] = max(low - reach, -PRICE_LIMIT)
            if side > 0 or failures > 2:
                self.highs[quota] = min(high + reach, PRICE_LIMIT)

    def _narrow(
        self, first: int, prices: Wholes, scores: Wholes, holders: NDArray[np.uint8]
    ) -> None:
        """Each band keeps as many sampled cells on each side as chance could have put there."""
        self.failures[first] = 0
        net = np.ascontiguousarray((scores - prices).T)
        held = holders, np.arange(len(holders))
        best = net[held]
        net[held] = -2 * PRICE_LIMIT
        second = net.max(axis=0)
        for node in np.flatnonzero(self.owed[self.groups.quotas(first)]).tolist():
            is_held, quota = holders == node, first + node
            leads, lags = (best - second)[is_held], (best - net[node])[~is_held]
            rank = int((_DEVIATIONS + self.rounds) * (math.sqrt(len(leads)) + 1))
            if rank < len(leads):
                high = prices[node] + np.partition(leads, rank)[rank]
                self.highs[quota] = min(self.highs[quota], high)
            if rank < len(lags):
                low = prices[node] - np.partition(lags, rank)[rank]
                self.lows[quota] = max(self.lows[quota], low)
