"""What a table's own words say that its numbers measure."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

PEOPLE, RATIO, UNCLEAR = "people", "ratio", "unclear"
# The first that matches wins, so "people per hectare" is no area, and "area (ha)" is clear.
_UNITS = (
    (RATIO, r"%|per ?cent\w*|pct|share|density|(per|/) (ha|hectare|km ?2|capita|person|1 ?000)"),
    ("km2", r"(area)?km ?2|sq ?kms?|km ?sq|square kilomet\w+"),
    ("mi2", r"mi ?2|sq ?mi(les?)?|square miles?"),
    ("m2", r"(area)?m ?2|sq ?m|square met\w+"),
    ("ha", r"(area)?ha|he[ck]t([aá]r\w*)?|hm ?2"),
    ("acres", r"acres?|acreage|area ac"),
    ("cells", r"n?cells?|pixels?|px"),
    (PEOPLE, r"\w*pop(ulation)?(tot\w*|\d\w*)?|people|persons?|residents|(in)?habitant\w*"),
    (PEOPLE, r"poblaci[oó]n|popula[cç][aã]o|popolazione|bevölkerung|einwohner\w*"),
    (UNCLEAR, r"[aá]rea|surface|superf[ií]cie|\w*fläche|km|ft ?2|sq ?ft"),
    (UNCLEAR, r"households|dwellings|homes|houses|housing units|jobs"),
)
_FACTORS = ((1e6, r"millions?|mio|mn"), (1e3, r"thousands?|ths|1?000s?"))
_A_YEAR = r"annual\w*|yearly|(per|each|a|/) (year|yr|annum)|/ a|ha yr"
_STEP = r"add(ed|itions?|itional)|increments?|incremental"
_CHANGE = "(growth|change|increase)"
_MORE_PEOPLE = rf"new (pop\w*|people|persons|residents|inhab\w+)|pop\w* {_CHANGE}|{_CHANGE} (in|of)"
_NEW_LAND = f"new|demand|expansion|gain|{_CHANGE}"
_RUNNING = r"cum|cumul\w+|running|since"
_ASIDE = re.compile(r"[(\[](.*?)[)\]]|\bin (\w+(?: \w+)?)$|^unit\b(.*)", re.IGNORECASE)


class Meaning(NamedTuple):
    unit: str | None = None
    """A unit of land, `PEOPLE`, `RATIO`, `UNCLEAR` for anything else, or None if no word says."""
    factor: float | None = None
    """1,000 for thousands."""
    is_per_year: bool = False
    is_step: bool = False
    """The words suggest that each row holds what was added since the row before."""
    is_stock: bool = False
    """The words suggest all urban land, and not just the new."""


def meaning_of(headings: Sequence[str], titles: Sequence[str] = ()) -> Meaning:
    """From the `headings` of the numbers, or else the units that the table's `titles` state.

    A title's other words count only if there is no heading: "High population case" is no unit.
    """
    own = _words(" ".join(headings))
    asides = _words(" ".join("".join(each) for title in titles for each in _ASIDE.findall(title)))
    unit, aside = _unit(own), _unit(asides)
    if not own.strip():
        unit = aside or (PEOPLE if _unit(_words(" ".join(titles))) == PEOPLE else None)
    elif unit in (None, UNCLEAR) and aside not in (None, UNCLEAR, RATIO, PEOPLE):
        unit = aside
    factors = (size for text in (own, asides) for size, word in _FACTORS if _has(word, text))
    is_running = _has(_RUNNING, own)
    is_step = _has(_STEP, own) and not is_running and not _has("total", own)
    is_step |= unit == PEOPLE and _has(_MORE_PEOPLE, own)
    is_per_year = _has(_A_YEAR, own) and not is_running
    is_stock = _has(r"urban|built\w*", own) and not _has(f"{_NEW_LAND}|{_STEP}|{_RUNNING}", own)
    return Meaning(unit, next(factors, None), is_per_year, is_step, is_stock)


def _unit(words: str) -> str | None:
    return next((unit for unit, pattern in _UNITS if _has(pattern, words)), None)


def _has(pattern: str, words: str) -> bool:
    return bool(re.search(f" ({pattern}) ", words))


def _words(text: str) -> str:
    """Lower-case words with a space on both sides: "newArea_km²" gives " new area km2 "."""
    text = re.sub(r"\bHa [A-Z]\w+", "", unicodedata.normalize("NFKC", text))  # Ha Noi is a place.
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return f" {' '.join(re.findall(r'[^\W_]+|[%/]', text))} "
