"""Settling contested cells by shortest paths: the twin of `settle` in kernels/competition.cu.

The nodes of a graph are a group's transitions, and last of all staying. Each contested cell is held
by the node that suits it best at the current prices. An edge costs the least that a cell would lose
by moving along it. Moving cells along a shortest path, from a node with too many to one with too
few, and raising prices by the distances, keeps every cell with its best node.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import item
from gsvm_gpu.backends.protocol.competition import Market

Wholes = NDArray[np.int64]

NO_SCORE = -(2**61)
_FAR = 2**62
_MOST_LOSS = 2**60
"""A move that loses more than this is forbidden."""


class _Moves(NamedTuple):
    """The cheapest move along each edge. It is kept by chunk of cells, so a move rereads few."""

    scores: Wholes
    holders: NDArray[np.uint8]
    chunk_size: int
    losses: Wholes
    """(nodes, nodes, chunks)."""
    movers: Wholes
    """As `losses`: the cell that would lose that."""
    costs: Wholes
    """(nodes, nodes): the least loss in any chunk."""
    best_chunk: Wholes


@inlined
def _offer(moves: _Moves, cell: int) -> None:
    """Enter the moves that a cell could make from its holder."""
    holder, chunk = moves.holders[cell], np.uint64(cell // moves.chunk_size)
    row = cell * len(moves.costs)
    for node in range(len(moves.costs)):
        loss = item(moves.scores, row + holder) - item(moves.scores, row + node)
        if node != holder and loss < moves.losses[holder, node, chunk]:
            moves.losses[holder, node, chunk], moves.movers[holder, node, chunk] = loss, cell
            if loss < moves.costs[holder, node]:
                moves.costs[holder, node], moves.best_chunk[holder, node] = loss, chunk


@inlined
def _withdraw(moves: _Moves, cell: int, giver: int, node: int) -> None:
    """Find the cheapest move along an edge again, if it was that of a cell that has left."""
    chunk, nodes, line = cell // moves.chunk_size, len(moves.costs), moves.losses[giver, node]
    if line[chunk] > _MOST_LOSS or moves.movers[giver, node, chunk] != cell:
        return
    least, found, first = _FAR, 0, chunk * moves.chunk_size
    for at in range(first, min(first + moves.chunk_size, len(moves.holders))):
        loss = item(moves.scores, at * nodes + giver) - item(moves.scores, at * nodes + node)
        loss = loss if item(moves.holders, at) == giver else _FAR
        found, least = at if loss < least else found, min(loss, least)
    line[chunk], moves.movers[giver, node, chunk] = least, found
    if moves.best_chunk[giver, node] == chunk:
        least = _FAR
        for at in range(len(line)):
            found, least = at if line[at] < least else found, min(line[at], least)
        moves.costs[giver, node], moves.best_chunk[giver, node] = least, found


@inlined
def _shortest_path(market: Market, costs: Wholes, paths: Wholes) -> int:
    """Fill in each node's distance, the node before it and whether it is done. Give the end."""
    distances, before, done, stay = paths[0], paths[1], paths[2], len(costs) - 1
    for node in range(stay + 1):
        distances[node] = 0 if market.excess[node] > 0 else _FAR
        before[node], done[node] = -1, 0
    while True:
        nearest = -1
        for node in range(stay + 1):
            if not done[node] and (nearest < 0 or distances[node] < distances[nearest]):
                nearest = node
        if market.excess[nearest] < 0:
            return nearest
        done[nearest] = 1
        for node in range(stay + 1):
            cost = min(costs[nearest, node], _write_off_cost(market, nearest, node))
            distance = distances[nearest] + cost + market.prices[node] - market.prices[nearest]
            if cost < _MOST_LOSS and distance < distances[node]:
                distances[node], before[node] = distance, nearest


@inlined
def _write_off_cost(market: Market, giver: int, taker: int) -> int:
    """The cost of moving an imaginary cell to or from staying. It holds prices in their bands."""
    stay = len(market.prices) - 1
    if taker == stay:
        return market.lows[giver] if market.spilled[giver] < 0 else market.highs[giver]
    if giver == stay:
        return -(market.highs[taker] if market.spilled[taker] > 0 else market.lows[taker])
    return _FAR


@inlined
def _move_along(market: Market, moves: _Moves, before: Wholes, end: int, cells: Wholes) -> None:
    """Move a cell along each edge of the path to `end`. Imaginary cells may move many at a time."""
    amount, taker = -market.excess[end], end
    while before[taker] >= 0:
        giver, cells[taker] = before[taker], -1
        undone = market.spilled[taker] - market.spilled[giver]
        if moves.costs[giver, taker] < _write_off_cost(market, giver, taker):
            amount, cells[taker] = 1, moves.movers[giver, taker, moves.best_chunk[giver, taker]]
        elif undone > 0:
            amount = min(amount, undone)
        taker = giver
    amount = min(amount, market.excess[taker])
    market.excess[taker] -= amount
    market.excess[end] += amount
    taker = end
    while before[taker] >= 0:
        giver, cell = before[taker], cells[taker]
        if cell < 0:
            market.spilled[giver] += amount
            market.spilled[taker] -= amount
            market.spilled[-1] = 0
        else:
            moves.holders[cell] = taker
            for node in range(len(cells)):
                _withdraw(moves, cell, giver, node)
            _offer(moves, cell)
        taker = giver


@compiled
def settle(market: Market, scores: Wholes, holders: NDArray[np.uint8]) -> None:
    """Change `holders` and prices until no node has an excess. `scores` is by cell and node."""
    nodes, size = len(market.prices), int(np.sqrt(len(holders) / 2)) + 8
    by_chunk = np.empty((2, nodes, nodes, len(holders) // size + 1), np.int64)
    by_edge, paths = np.empty((2, nodes, nodes), np.int64), np.empty((3, nodes), np.int64)
    moves = _Moves(scores, holders, size, by_chunk[0], by_chunk[1], by_edge[0], by_edge[1])
    moves.losses.fill(_FAR)
    moves.costs.fill(_FAR)
    for cell in range(len(holders)):
        _offer(moves, cell)
    for node in range(nodes):
        while market.excess[node] > 0:
            end = _shortest_path(market, moves.costs, paths)
            reach, of_staying = paths[0, end], min(paths[0, -1], paths[0, end])
            for each in range(nodes):
                market.prices[each] += of_staying - min(paths[0, each], reach)
            _move_along(market, moves, paths[1], end, paths[2])
