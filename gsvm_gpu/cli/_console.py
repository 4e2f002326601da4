"""Progress bars and notes on standard error, and tables. Import late: Rich is slow to load."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from gsvm_gpu.progress import Advance, Listener, listening
from gsvm_gpu.report.wording import number


class _Terminal(Listener):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._said: set[str] = set()

    @contextmanager
    def stage(self, name: str, total: float | None) -> Iterator[Advance]:
        task = self._bars.add_task(name, total=total)
        try:
            yield lambda done: self._bars.advance(task, done)
        finally:
            self._bars.remove_task(task)

    def tile_pass(self, tiles: int) -> AbstractContextManager[Advance]:
        return self.stage(f"  {tiles:,} tiles", tiles)

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._bars.console.print(message, soft_wrap=True)

    announce = note


@contextmanager
def showing_progress() -> Iterator[None]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    with bars, listening(_Terminal(bars)):
        yield


def table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Plain columns that a pipe never wraps or cuts. Those with numbers stand to the right."""
    lines = [columns, *([number(cell) for cell in row] for row in rows)]
    sides = [
        "<" if all(isinstance(cell, str) for cell in of) else ">" for of in zip(*rows, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layouts = list(map("{}{}".format, sides, widths))
    return "\n".join("  ".join(map(format, line, layouts)).rstrip() for line in lines).rstrip()
