"""CSV tables, as spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gsvm_gpu.errors import InputError

MAX_BYTES = 64 << 20
_CODES_SHOWN = 12
_SEPARATORS = "\t;|,"  # On a tie the comma loses, since it also marks decimals.
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_COMMENT = re.compile(r"#( |$)|```")  # The second is a fence around a pasted table.
_FOOTERS = ("total", "totals", "sum", "grand total")
_NUMBER = r"[+-]?(\d+|[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}})?({1}\d*)?([eE][+-]?\d+)?"
_NOTATIONS = {
    ".": re.compile(_NUMBER.format(",", r"\.")),
    ",": re.compile(_NUMBER.format(r"\.", ",")),
}

Row = tuple[int, list[str]]  # A line number and its cells.


def match_key(name: object) -> str:
    """The form in which names and codes are compared: 7, "07" and 7.0 agree, as do "A" and "a "."""
    text = " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()
    whole = re.fullmatch(r"(-?)0*(\d+)(\.0*)?", text)
    return whole[1] + whole[2] if whole else text


def list_codes(codes: Collection[object]) -> str:
    """The first few, for a message."""
    shown = [str(code) for code in islice(codes, _CODES_SHOWN)]
    return ", ".join(shown + ["..."] * (len(codes) > _CODES_SHOWN))


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]
    separator: str

    def find(self, *names: str) -> int | None:
        """The column that has the first of `names` that any has."""
        keys = [match_key(title) for title in self.header]
        for name in map(match_key, names):
            if keys.count(name) > 1:
                raise InputError(f"{self.path} has two columns called {name}. Remove one.")
            if name in keys:
                return keys.index(name)
        return None

    def value_column(self, name: str | None, taken: Collection[int | None]) -> int:
        """The column called `name`, or else the only titled one of numbers that is not `taken`."""
        found = [self.find(name)] if name else []
        for column, title in enumerate(self.header if not name else ()):
            cells = [row[column] for _, row in self.rows if row[column].casefold() not in _BLANKS]
            numeric = sum(bool(_readings(cell)) for cell in cells)
            if title and column not in taken and 2 * numeric >= max(len(cells), 1):
                found.append(column)
        if len(found) != 1 or found[0] is None:
            only = 'just one that holds numbers, or column = "..." to name it'
            wanted = f"one called {name}" if name else only
            raise InputError(f"{self.path} has the columns {self.titles}; expected {wanted}.")
        return found[0]

    def years(self, column: int) -> list[int]:
        """Years, from numbers or from dates in any order of day, month and four-digit year."""
        years = []
        for line, row in self.rows:
            found = re.findall(
                r"(?<!\d)[12]\d{3}(?!\d)", re.sub(r"^([12])[,. ](\d{3})$", r"\1\2", row[column])
            )
            if len(found) != 1:
                raise self.fault(line, f"found {row[column]!r}; expected a year such as 2030")
            years.append(int(found[0]))
        return years

    def numbers(self, column: int, *, counts: bool = False) -> list[float]:
        """A column's numbers, with NaN for blanks. One decimal mark must fit them all.

        Where both fit and disagree (1,234), a comma-separated file means the point, except in
        `counts` of whole things, where 1.234 may be a thousand. Other files are refused.
        """
        cells = [(line, row[column]) for line, row in self.rows]
        readings, marks = [], set(_NOTATIONS)
        for line, cell in cells:
            blank = cell.casefold() in _BLANKS
            readings.append(dict.fromkeys(_NOTATIONS, math.nan) if blank else _readings(cell))
            marks &= set(readings[-1])
            if not marks:
                like = ", written like those above" if readings[-1] else ""
                raise self.fault(line, f"found {cell!r}; expected a number{like}")
        for (line, cell), reading in zip(cells, readings, strict=True):
            if len(marks) == 2 and abs(reading["."] - reading[","]) > 0:  # noqa: SIM102
                if self.separator != "," or ("." in cell) == counts:
                    raise self.fault(
                        line,
                        f"{cell!r} may be {reading['.']:g} or {reading[',']:g}; write it without a "
                        "thousands mark, or with other than three decimals",
                    )
        return [reading["." if "." in marks else ","] for reading in readings]

    def fault(self, line: int, message: str) -> InputError:
        first = dict(self.rows[:1]).get(line)
        if first and not any(map(_readings, first)):
            message += ". If this row holds units or a second header, remove it"
        return InputError(f"{self.path}, line {line}: {message}.")

    @property
    def titles(self) -> str:
        return ", ".join(filter(None, self.header))


def read_table(path: Path, key: str | None = None) -> Table:
    """The rows under the header: the first row with a cell called `key`, or the first full one.

    Empty rows, comments after #, repeats of the header and rows of totals are left out.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB; expected a small CSV table.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        splits = {separator: _split(text, separator) for separator in _SEPARATORS}
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    separator = max(splits, key=lambda each: _usual_width(splits[each])[1])
    rows, (width, _) = splits[separator], _usual_width(splits[separator])
    tops = [n for n, (_, row) in enumerate(rows) if _filled(row) > 1]
    named = [n for n in tops if key and match_key(key) in map(match_key, rows[n][1])]
    top = (named or [n for n in tops if _filled(rows[n][1]) >= width] or [len(rows)])[0]
    if top + 1 >= len(rows) or all(_readings(cell) for cell in rows[top][1] if cell):
        raise InputError(
            f"{path} holds no table; expected a header row, then rows of two or more columns "
            "separated by commas, semicolons or tabs."
        )
    header = rows[top][1]
    table = Table(path, header, [], separator)
    for line, row in rows[top + 1 :]:
        if any(row[len(header) :]):
            raise table.fault(line, f"found more cells than the {len(header)} of the header")
        first = next(filter(None, row)).casefold().rstrip(":")
        is_note = _filled(row) == 1 and re.match(r"(sources?|notes?)\b", first)
        if row != header and first not in _FOOTERS and not is_note:
            table.rows.append((line, row + [""] * (len(header) - len(row))))
    return table


def read_series(path: Path, column: str | None, *, counts: bool) -> dict[str, dict[int, float]]:
    """Values by zone and year. Without a zone column the only zone is called ""."""
    table = read_table(path, "year")
    when, where = table.find("year", "date"), table.find("zone", "district", "region")
    if when is None:
        raise InputError(f"{path} has the columns {table.titles}; expected one called year.")
    values = table.numbers(table.value_column(column, (when, where)), counts=counts)
    series: dict[str, dict[int, float]] = {}
    for (line, row), year, value in zip(table.rows, table.years(when), values, strict=True):
        if where is not None and not row[where]:
            raise table.fault(line, "the zone is blank; name it in every row")
        by_year = series.setdefault("" if where is None else match_key(row[where]), {})
        if not 0 <= value <= 1e15:
            found = "no value" if math.isnan(value) else f"{value:g}"
            raise table.fault(line, f"found {found} for {year}; expected 0 or more, up to 1e15")
        if year in by_year:
            raise table.fault(
                line, f"{year} comes twice; keep one row, or add a column called zone"
            )
        by_year[year] = value
    return series


def read_lookup(path: Path, key: str | None, column: str | None) -> dict[str, float]:
    """Values by district, NaN where blank. Districts are in the column `key`, or else the first."""
    table = read_table(path, key)
    names = table.find(key) if key else None
    if names is None:
        names = next(index for index, title in enumerate(table.header) if title)
    values = table.numbers(table.value_column(column, (names,)))
    lookup: dict[str, float] = {}
    for (line, row), value in zip(table.rows, values, strict=True):
        if not row[names]:
            raise table.fault(line, "the district is blank; name it in every row")
        if match_key(row[names]) in lookup:
            raise table.fault(line, f"{row[names]!r} comes twice; keep one row a district")
        lookup[match_key(row[names])] = value
    return lookup


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.replace("\0", "").strip() for cell in row]) for row in reader]
    return [
        (line, row)
        for line, row in rows
        if any(cell.casefold() not in _BLANKS for cell in row) and not _COMMENT.match(row[0])
    ]


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest count of filled cells above one, and how many rows have it."""
    widths = Counter(_filled(row) for _, row in reversed(rows) if _filled(row) > 1)
    return widths.most_common(1)[0] if widths else (2, 0)


def _readings(cell: str) -> dict[str, float]:
    """What a cell means under each decimal mark that fits it."""
    cell = unicodedata.normalize("NFKC", cell)
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\u2212", "-")
    readings = {}
    for mark, notation in _NOTATIONS.items():
        found = notation.fullmatch(text)
        if found and (found[1] or len(found[2] or "") > 1):
            value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
            if math.isfinite(value):
                readings[mark] = value
    return readings
