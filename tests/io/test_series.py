"""Made-up figures, laid out as the UN, Eurostat and the World Bank lay theirs out."""

import gzip
import zipfile
from xml.sax.saxutils import escape

import pytest

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.headings import meaning_of
from gsvm_gpu.io.series import read_series
from gsvm_gpu.io.study.simulate import DemandSpec
from gsvm_gpu.io.tables import read_lookup

PEOPLE = {2020: 210_125, 2030: 260_250}
UN = """LocID,Notes,ISO3_code,Location,Variant,Time,MidPeriod,PopMale,PopTotal,PopDensity
7,,HIL,"Hill, The",Medium,2020,2020.5,100.001,210.125,3.1
7,,HIL,"Hill, The",Medium,2030,2030.5,130.002,260.25,3.2
7,,HIL,"Hill, The",High,2030,2030.5,140.002,290.250,3.2
8,,DAL,Dale,Medium,2020,2020.5,1.5,3.5,9
"""
WORLD_BANK = """\ufeff"Data Source","World Development Indicators",

"Last Updated Date","2025-01-28",

"Country Name","Country Code","Indicator Name","Indicator Code","2010","2020","2030",
"Dale","DAL","Urban population","SP.URB.TOTL","1","2","3",
"Hill","HIL","Urban population","SP.URB.TOTL","","210125","260250",
"""
DATABANK = """Series Name,Series Code,Country Name,2010 [YR2010],2020 [YR2020],2030 [YR2030]
"Population, total",SP.POP.TOTL,Hill,..,210125,260250
,,,,,
Data from database: Population estimates and projections,,,,,
Last Updated: 12/16/2024,,,,,
"""
EUROSTAT = (
    "freq,sex,unit,geo\\TIME_PERIOD\t2010 \t2020 \t2030 \n"
    "A,F,THS,HI1\t: \t100.500 \t130.500 \nA,T,THS,HI1\t: c\t210.125 b\t260.250 ep\n"
)
SDMX = """DATAFLOW,LAST UPDATE,sex,unit,geo,TIME_PERIOD,OBS_VALUE,OBS_FLAG
ESTAT:PROJ(1.0),28/06/23 23:00:00,Total,PER,HI1,2010,,c
ESTAT:PROJ(1.0),28/06/23 23:00:00,Total,PER,HI1,2020,210125,
ESTAT:PROJ(1.0),28/06/23 23:00:00,Total,PER,HI1,2030,260250,p
"""
SDMX_WITH_LABELS = """sex,Sex,unit,Unit of measure,TIME_PERIOD,Time,OBS_VALUE,Observation value
T,Total,PER,Person,2020,,210125,
T,Total,PER,Person,2030,,260250,
F,Females,PER,Person,2030,,130000,
"""
UN_CITIES = {
    "Data": [
        [],
        ["", "Population of Agglomerations with 300,000 Inhabitants, 2020-2030 (thousands)"],
        ["Index", "Urban Agglomeration", "Latitude", 2020, 2030],
        [1, "Dale", 3.5, 1, 2],
        [2, "Hill", -1.25, 210.125, 260.25],
    ],
    "NOTES": [["Note", "Text"], [1, "Refers to the city"]],
}
UN_HEADER = ["Variant", "Area", "Year", "Total Population, as of 1 July (thousands)", "Births"]
UN_SHEETS = {
    "Estimates": [["World Population Prospects"], UN_HEADER, ["Est.", "Hill", 2020, 210.125, 4]],
    "Medium": [UN_HEADER, ["Medium", "Hill", 2030, 260.25, 5], ["Medium", "Dale", "", "...", ""]],
}
EUROSTAT_SHEETS = {
    "Summary": [["Contents", "Time"], ["Sheet 1", "Annual"]],
    "Sheet 1": [
        ["Dataset:", "Population on 1 January [demo_pjan]"],
        ["Time frequency", "", "Annual"],
        ["TIME", "2010", "", "2020", "", "2030", ""],
        ["GEO (Labels)", "", "", "", "", "", ""],
        ["Hill", ":", "", 210125, "b", 260250, "p"],
        ["Special value"],
        [":", "not available"],
    ],
}


def save_workbook(path, sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        names = links = ""
        for n, (name, rows) in enumerate(sheets.items()):
            names += f'<sheet name="{name}" sheetId="{n + 1}" r:id="s{n}"/>'
            links += (
                f'<Relationship Id="s{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>'
            )
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            data = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            book.writestr(f"xl/worksheets/{n}.xml", data)
        names = f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>'
        book.writestr("xl/workbook.xml", names)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return path


def read(folder, name, content, **options):
    path = folder / name
    if isinstance(content, dict):
        save_workbook(path, content)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("Metadata_Country_API.csv", "Code,Year\nHIL,2020\n")
            archive.writestr("API.csv", content)
    else:
        path.write_bytes(gzip.compress(content.encode()) if ".gz" in name else content.encode())
    return read_series(path, DemandSpec(table=path, **options))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("un.csv", UN, {"rows": {"location": "hill, the", "Variant": "Medium"}}),
        ("un.csv.gz", UN, {"rows": {"LocID": 7, "Variant": ["Estimates", "Medium"]}}),
        ("bank.csv", WORLD_BANK, {"rows": {"Country Code": "HIL"}}),
        ("bank.zip", WORLD_BANK, {"rows": {"Country Name": "Hill"}}),
        ("bank.csv", DATABANK, {}),
        ("estat.tsv", EUROSTAT, {"rows": {"sex": "T", "geo": "HI1"}}),
        ("estat.csv", SDMX, {}),
        ("estat.csv", SDMX.replace(",PER,", ",PER:Person,"), {}),
        ("estat.csv", SDMX_WITH_LABELS, {"rows": {"sex": "T"}}),
        ("own.csv", "year,New Delhi population\n2020,210125\n2030,260250", {}),
        ("own.csv", "year,pop_high_growth\n2020,210125\n2030,260250", {}),
        ("cities.xlsx", UN_CITIES, {"rows": {"Urban Agglomeration": "Hill"}}),
        ("un.xlsx", UN_SHEETS, {"sheet": ["estimates", "Medium"], "rows": {"Area": "Hill"}}),
        ("estat.xlsx", EUROSTAT_SHEETS, {}),
        ("estat.xlsx", EUROSTAT_SHEETS, {"rows": {"GEO (Labels)": "Hill"}}),
        ("own.csv", "Year;2020;2030\nPopulation;210 125;260 250\n", {}),
        (
            "own.csv",
            "name,pop_2020,pop_2030,ha_2020,ha_2030\nA,210125,260250,1,2",
            {"column": "pop"},
        ),
    ],
    ids=lambda given: given if isinstance(given, str) and len(given) < 15 else "",
)
def test_published_tables_give_the_same_people(tmp_path, name, content, options):
    series = read(tmp_path, name, content, **options)
    scale = series.meaning.factor or 1
    assert series.meaning.unit == "people"
    assert {year: n * scale for year, n in series.by_zone[""].items()} == PEOPLE


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("un.csv", UN, {}, 'line 4: 2030 comes twice; .*"Variant" = .*Medium, High'),
        ("bank.csv", WORLD_BANK, {}, 'rows = { "Country Name" = "Dale" }'),
        ("bank.csv", WORLD_BANK, {"rows": {"Country": "Hill"}}, "Valid here: Country Name"),
        ("un.csv", UN, {"rows": {"Location": "Dael"}}, "Location = 'Dael'. Did you mean \"Dale\""),
        ("un.csv", UN, {"rows": {"LocID": 8, "Variant": "High"}}, "picked. Valid here: Medium.$"),
        ("un.xlsx", UN_SHEETS, {}, "sheet = .*Estimates, Medium"),
        ("un.xlsx", UN_SHEETS, {"sheet": "Low"}, "no sheet 'Low'. Valid here: Estimates"),
        ("t.csv", "zone,unit,2020,2030\nA,ha,1,2\nB,km2,3,4", {}, "mixes measures.*ha, km2"),
        ("t.csv", "year,unit,n\n2020,mu,1", {}, "no unit"),
        ("bad.xlsx", "year,cells", {}, "Cannot read"),
        ("bank.csv", WORLD_BANK.replace("population", "population (% of total)"), {}, "no unit"),
    ],
    ids=lambda given: given if isinstance(given, str) and len(given) < 15 else "",
)
def test_a_refusal_names_the_key_and_its_choices(tmp_path, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content, **options)


def test_the_rows_of_a_wide_table_can_be_zones(tmp_path):
    text = "geo,2020,2030\nA,1,2\nB,3,4\nTotal,4,6\n"
    found = read(tmp_path, "t.csv", text, zone_column="geo").by_zone
    assert found == {"a": {2020: 1, 2030: 2}, "b": {2020: 3, 2030: 4}}


def test_eurostat_may_have_its_places_across_the_top(tmp_path):
    rows = [["GEO (Labels)", "Dale", "Hill"], ["TIME", "", ""], ["2020", 1, 3], ["2030", 2, 4]]
    found = read(tmp_path, "t.xlsx", {"Sheet 1": rows}, column="Hill")
    assert found.by_zone == {"": {2020: 3, 2030: 4}}


def test_a_sheet_keeps_every_digit_of_a_zone(tmp_path):
    rows = [["zone", "year", "cells"], [10**15 + 1, 2030, 5]]
    assert read(tmp_path, "t.xlsx", {"A": rows}).by_zone == {"1000000000000001": {2030: 5}}


def test_districts_come_from_a_sheet_with_their_decimals(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", UN_CITIES)
    assert read_lookup(path, "Urban Agglomeration", "2020") == {"dale": 1, "hill": 210.125}


@pytest.mark.parametrize(
    ("heading", "title", "unit", "factor"),
    [
        ("area_ha", "", "ha", None),
        ("newAreaKm²", "", "km2", None),
        ("Built-up (sq. km)", "", "km2", None),
        ("Land for population ('000 ha)", "", "ha", 1e3),
        ("area", "Demand for land (hectares)", "ha", None),
        ("Population, millions", "", "people", 1e6),
        ("people per ha", "", "ratio", None),
        ("totpop", "", "people", None),
        ("Ha Noi", "", None, None),
        ("demand", "Thousand Oaks, high population case", None, None),
    ],
)
def test_headings_give_the_unit(heading, title, unit, factor):
    assert meaning_of([heading], [title])[:2] == (unit, factor)
