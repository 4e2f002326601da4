"""The inner loop of a forest of decision trees."""

from typing import NamedTuple, Protocol

from gsvm_gpu.backends.protocol import Array


class Trees(NamedTuple):
    """The nodes of all trees, in one list."""

    roots: Array
    """uint32: the first node of each tree."""
    links: Array
    """uint32 (nodes, 4): the column that a node tests, its left and right child, and its vote.

    A leaf has the children 0. Any other node has the vote 0.
    """
    limits: Array
    """float32: the most that a row may have in that column to go left."""


class ForestPrimitives(Protocol):
    def sum_votes(self, X: Array, trees: Trees) -> Array:
        """uint32: the sum of the trees' votes for each row of C-contiguous float32 `X`."""
