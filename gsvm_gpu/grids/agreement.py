"""Work on a tile that needs an answer from all the tiles, such as a count or a rank.

It is written as if for one tile, and asks its questions of an `Among`. With many tiles, it stops at
the first open question, and starts again once the tiles have settled that together.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any

from gsvm_gpu.backends import Array
from gsvm_gpu.grids.tiles import is_tiled, tiles_of


class _OpenQuestion(Exception):
    pass


@dataclass
class Among:
    """One tile's way to the others. Every tile must ask the same questions, in the same order."""

    tiles: int = 1
    answers: list[Any] = field(default_factory=list)
    asked: int = 0

    def agree[Own, Answer](
        self, own: Callable[[], Own], settle: Callable[[Iterable[Own]], Answer]
    ) -> Answer:
        """`settle` of what `own` gives in each tile. Both give small things, on the host.

        `settle` may be sent to another process, so it must not refer to a tile's arrays.
        """
        if self.tiles == 1:
            return settle([own()])
        self.asked += 1
        if self.asked > len(self.answers):
            raise _OpenQuestion(own(), settle)
        return self.answers[self.asked - 1]

    def total(self, own: Callable[[], Any]) -> Any:
        return self.agree(own, partial(reduce, add))


ALONE = Among()


def agreed[Result](
    work: Callable[[slice, Among], Result], like: Array
) -> Callable[[slice], Result]:
    """`work` of any tile of `like`, with all its questions answered. Each costs a pass."""
    tiles, answers = tiles_of(like), list[Any]()
    while is_tiled(like):
        ask = partial(_ask, partial(_answered, work, len(tiles), list(answers)))
        (first,) = like.tiling.run(ask, tiles[:1], like.backend)
        if first is None:
            break
        rest = like.tiling.run(ask, tiles[1:], like.backend)
        answers.append(first[1](own for own, _ in chain([first], rest)))
    return partial(_answered, work, len(tiles), answers)


def _answered[Result](
    work: Callable[[slice, Among], Result], tiles: int, answers: list[Any], rows: slice
) -> Result:
    return work(rows, Among(tiles, answers))


def _ask(work: Callable[[slice], Any], rows: slice) -> tuple[Any, ...] | None:
    try:
        work(rows)
    except _OpenQuestion as question:
        return question.args
    return None
