"""Lists that belong to the tiles of a grid, such as some of their cells."""

from collections.abc import Callable, Sequence

from gsvm_gpu.backends import Array
from gsvm_gpu.grids.stored import shelved
from gsvm_gpu.grids.tiles import is_tiled, tile_at


class TileLists:
    """The arrays that `work` gives for each tile of `like`. If that is tiled, they wait on disk."""

    def __init__(
        self, work: Callable[[slice], Sequence[Array]], like: Array, *, lasting: bool = False
    ) -> None:
        if is_tiled(like):
            self._shelf, self._like = shelved(work, like, lasting=lasting), like
        else:
            self._arrays, self._like = work(slice(0, len(like))), None

    def get(self, rows: slice, number: int) -> Array:
        """One array of the tile that has these rows."""
        if self._like is None:
            return self._arrays[number]
        (found,) = self._shelf.get(tile_at(self._like, rows.start), number + 1, number)
        return self._like.backend.asarray(found)
