"""The parts of a page, and the writing of one. All text is plain text, and is escaped."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal

import jinja2

from gsvm_gpu import __version__
from gsvm_gpu.report.wording import number

Width = Literal["full", "most", "half", "third", "quarter"]
Cell = str | int | float | None


@dataclass(frozen=True, kw_only=True)
class Piece:
    """Something with a heading and a caption. `width` is its share of a wide screen."""

    kind: ClassVar[str]
    title: str = ""
    caption: str = ""
    width: Width = "half"


@dataclass(frozen=True, kw_only=True)
class Table(Piece):
    """Numbers are rounded and None reads "undefined". `strong` lists the rows to emphasise."""

    kind = "table"
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    strong: Sequence[int] = ()
    prose: bool = False  # cells are words that wrap, not figures in line
    folded: bool = False  # shown after a click on the title
    width: Width = "full"


@dataclass(frozen=True, kw_only=True)
class Figures(Piece):
    """Headline numbers, each as (value, what it is)."""

    kind = "figures"
    entries: Sequence[tuple[str, str]]
    width: Width = "third"


@dataclass(frozen=True, kw_only=True)
class Notes(Piece):
    kind = "notes"
    lines: Sequence[str]
    width: Width = "full"


@dataclass(frozen=True)
class Section:
    """Pieces that are None are skipped, and so is a section with none left."""

    title: str
    pieces: Sequence[Piece | None]
    text: str = ""


def write_page(
    path: Path,
    *,
    title: str,
    sections: Sequence[Section],
    subtitle: str = "",
    lead: str = "",
    standing: tuple[str, str] | None = None,
) -> None:
    """Write one self-contained page. `standing` is a badge and a sentence to go under the lead."""
    page = _template().render(
        title=title,
        subtitle=subtitle,
        lead=lead,
        standing=standing,
        sections=[section for section in sections if any(section.pieces)],
        version=__version__,
    )
    Path(path).write_text(page, encoding="utf-8", errors="replace")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gsvm_gpu.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    environment.filters["png"] = lambda data: (
        "data:image/png;base64," + base64.b64encode(data).decode()
    )
    return environment.get_template("page.html")
