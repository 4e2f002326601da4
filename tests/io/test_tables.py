from math import nan

import pytest

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.series import read_series
from gsvm_gpu.io.study.simulate import DemandSpec
from gsvm_gpu.io.tables import read_lookup


def series(tmp_path, text, column=None):
    path = tmp_path / "demand.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_series(path, DemandSpec(table=path, column=column)).by_zone


@pytest.mark.parametrize(
    "text",
    [
        "year,cells\n2030,1500\n2040,12500.5\n",
        "\ufeffYear;Cells\r\n2030;1500\r\n\r\n;\r\n2040;12500,5\r\n",
        "sep=;\nYEAR ; cells\n2030 ; 1.500\n2040 ; 12.500,5",
        'Demand, high case\n\nyear,cells,\n2030,"1,500",\n2040,"12,500.5",\nTotal,14000,\n',
        "cells\tyear\tnote\n1 500\t2030.0\t\n1.25005E4\t2040\tplan, late\n",
        "# made by hand\ndate,cells\n31/12/2030,1500\n2040-12-31,12500.5\nSource: the plan\n",
        ",year,cells\n0,2030,1500\n1,2040,12500.5\n",
        "```csv\nyear,cells\n-,n/a\n2030,1500\0\n2040,12500.5\n```\n",
    ],
)
def test_spreadsheets_spellings_read_alike(tmp_path, text):
    assert series(tmp_path, text) == {"": {2030: 1500, 2040: 12500.5}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year;cells\n2030;1.500\n", "line 2: '1.500' may be 1.5 or 1500"),
        ("year,cells\n2030,1.500\n", "may be"),
        ("year,cells\n2030,1,500\n", "line 2: found more cells"),
        ("year;cells\n2030;1.5\n2040;2,5\n", "line 3: .* like those above"),
        ("year,cells\n2030,5\n2040,many\n", "line 3: found 'many'"),
        ("year,cells\n2030,5\n2040,\n", "line 3: found no value"),
        ("year,cells\n2030,-5\n", "expected 0 or more"),
        ("year,cells\n2030,5\n2030,6\n", "2030 comes twice"),
        ("year,cells\n1/1/30,5\n", "expected a year"),
        ("year,low,high\n2030,5,6\n", "column ="),
        ("year,cells\n2030,\n2040,\n", "just one that holds numbers"),
        ("year,cells\n,(cells)\n2030,5\n", "line 2: .* holds units or a second header"),
        ("step,cells\n1,5\n", "one called year"),
        ("2030,5\n2040,6\n", "header"),
        ("", "no table"),
        (b"year,cells\n2030,5\xe9\n", "UTF-8"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        series(tmp_path, text)
    assert "demand.csv" in str(caught.value)


def test_zones_and_a_chosen_column(tmp_path):
    text = "zone,year,low,High\nNorth,2030,1,2\n north ,2040,3,4\n07,2030,5,6\n"
    assert series(tmp_path, text, "high") == {"north": {2030: 2, 2040: 4}, "7": {2030: 6}}


def test_districts_are_looked_up_by_name(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("Census\nincome,Name\n1.250,Großau\n2,Old  Cafe\u0301\n", encoding="utf-8")
    assert read_lookup(path, "name", None) == {"grossau": 1.25, "old café": 2}


def test_padding_and_fences_make_no_districts(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("```\ndistrict,income\n,-\nHill\0\0,5\nDale,n/a\n```\n", encoding="utf-8")
    assert read_lookup(path, "district", None) == pytest.approx(
        {"hill": 5, "dale": nan}, nan_ok=True
    )
