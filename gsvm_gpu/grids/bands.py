"""Passes over bands of rows that the caller chooses, such as the rows of a picture's pixels."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.grids.tiles import is_tiled, tile_at


def over_bands[Result](
    work: Callable[[slice], Result], bands: Iterable[slice], like: Array
) -> Iterator[Result]:
    """As `over_tiles`. Bands that start in the same tile are worked on together."""
    if not is_tiled(like):
        return iter(map_threads(work, bands))
    groups = [list(some) for _, some in groupby(bands, lambda rows: tile_at(like, rows.start))]
    found = like.tiling.run(lambda some: list(map(work, some)), groups, like.backend)
    return chain.from_iterable(found)
