"""What the cells of a table and the values of a scenario become."""

from datetime import datetime, time, timedelta
from pathlib import Path

import pytest
from openpyxl import Workbook

import parlons
from parlons import ScenarioError
from parlons.scenario.file import parse_overrides

HOUSES = """
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, FilePath
from parlons import Agent

class Meter(BaseModel):
    log: Path
    label: str
    rate: Decimal

class House(Agent):
    show: str
    area: float = 50.0
    street: str = ""
    price: Decimal = Decimal(0)
    built: datetime | None = None
    wakes: time | None = None
    rests: timedelta | None = None
    plan: FilePath | None = None
    photos: list[Path | Literal["none"]] = []
    meter: Meter | None = None
    extra: Any = None

    async def run(self) -> str:
        return str(eval(self.show, {}, {"it": self}))
"""


@pytest.fixture
def show(tmp_path, monkeypatch):
    """Runs study/town.toml from the folder above it, and gives an expression's value for each house, as text."""
    monkeypatch.chdir(tmp_path)
    study = tmp_path / "study"
    study.mkdir()
    (study / "houses.py").write_text(HOUSES)

    def show(expression, table=None, keys="", overrides=()):
        if isinstance(table, Workbook):
            table.save(study / "houses.xlsx")
            keys += '\neach = "houses.xlsx"'
        elif table:
            (study / "houses.csv").write_bytes(table.encode() if isinstance(table, str) else table)
            keys += '\neach = "houses.csv"'
        (study / "town.toml").write_text(f'[agents.house]\nclass = "houses:House"\nshow = "{expression}"\n{keys}')
        return parlons.run("study/town.toml", set=parse_overrides(list(overrides))).results

    return show


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    ("setting", "cell", "value"),
    [
        ("price", "19.90", "19.90"),
        ("price", "12345678901234567.89", "12345678901234567.89"),
        ("street", '"""The Elms"""', '"The Elms"'),
        ("street", "'Rose Cottage'", "'Rose Cottage'"),
        ("street", "NA", "NA"),
        ("street", "7:30", "7:30"),
        ("area", "NA", "50.0"),
        ("area", "#N/A", "50.0"),
        ("wakes", "7:30", "07:30:00"),
        ("built", "2024-01-05 7:30", "2024-01-05 07:30:00"),
        ("extra", '"[1.50, 2]"', "[1.5, 2]"),
    ],
)
def test_a_cell_is_read_as_its_setting_needs(show, setting, cell, value):
    assert show(f"it.{setting}", f"name,{setting}\nann,{cell}\n") == {"ann": value}


def test_a_missing_cell_leaves_the_scenarios_value(show):
    assert show("it.area", "name,area\nann,N/A\n", "area = 70") == {"ann": "70.0"}


def test_a_decimal_keeps_its_digits_in_the_scenario_and_with_set(show):
    meter = 'meter = {log = "a", label = "b", rate = 0.10}'
    assert show("f'{it.price} {it.meter.rate}'", keys=meter, overrides=["house.price=19.90"]) == {"house": "19.90 0.10"}


def test_ids_become_names(show):
    assert list(show("0", "name\n7\nH-001\nHaus 3\nMu\u0308ller\n_x")) == [
        "house_7",
        "H_001",
        "Haus_3",
        "Müller",
        "house__x",
    ]


@pytest.mark.parametrize(
    "table",
    [
        "Name;Area (m2)\nann;80",
        ",name,area\n0,ann,80",
        '"","name","area"\n"1","ann",80',
        "name\tarea\r\nann\t80\r\n".encode("utf-16"),
        "name,area\rann,80\r",
    ],
    ids=["unit", "pandas", "R", "unicode text", "old Mac"],
)
def test_an_ordinary_table_is_read(show, table):
    assert show("it.area", table) == {"ann": "80.0"}


@pytest.mark.parametrize(
    "cells",
    [
        ("2024/1/5", "2024/03/14 7:30"),
        ("05.01.2024", "14.3.2024 07:30"),
        ("5 Jan 2024", '"March 14, 2024 7:30"'),
        ("05/01/2024", "14/03/2024 07:30:00"),
        ("1/5/2024", "3/14/2024 7:30"),
    ],
)
def test_a_date_that_can_mean_only_one_day_is_read(show, cells):
    table = "name,built,street\nann,{0},{0}\nbob,{1},".format(*cells)
    assert show("it.built", table) == {"ann": "2024-01-05 00:00:00", "bob": "2024-03-14 07:30:00"}
    assert show("it.street", table)["ann"] == cells[0]


def test_columns_that_are_no_setting_are_named_once(show, caplog):
    assert show("it.area", "name,area,surveyor,remarks,_id\nann,80,Kim,,1\nbob,9,,,2") == {"ann": "80.0", "bob": "9.0"}
    [line] = caplog.messages
    assert line.endswith("no setting: 'surveyor', 'remarks'")


def test_an_encoding_is_stated_and_a_byte_order_mark_outranks_it(show):
    table = "name,street\nann,Große Straße"
    assert show("it.street", table.encode("cp1252"), overrides=["house.encoding=cp1252"]) == {"ann": "Große Straße"}
    assert show("it.street", table.encode("utf-8-sig"), 'encoding = "cp1252"') == {"ann": "Große Straße"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,built\nann,45296", "45296 is a number.*line 2"),
        ("name,wakes\nann,0.3125", "0.3125 is a number"),
        ("name,area_m2\nann,", "Did you mean 'area'"),
        ("name,area (m2),Area (ft2)\nann,1,11", "two columns for 'area'"),
        ("name,built\nann,05/01/2024", "line 2.*Write a date as 2024-01-05"),
        ("name,built\nann,14/01/2024\nbob,01/14/2024", "line 2.*Write a date as 2024-01-05"),
        (workbook(["name", "area"], ["ann", 2.5], ["bob", "1.200"]), "1.200 may be 1200"),
        (workbook(["name", "area"], ["ann", 80], ["Source: the city"]), "line 3: .* looks like a note"),
        ("name,area\nann,80\nTotal:,80", "looks like a note or a total"),
        ("ann,80\nbob,90", "names no setting"),
        (workbook(["name", "area"], ["ann", "#DIV/0!"]), "valid number.*line 2"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(show, table, message):
    with pytest.raises(ScenarioError, match=message):
        show("0", table)


def test_a_workbooks_cells_keep_their_types(show):
    book = workbook(
        ["Houses"],
        ["name", "area", "street", "built", "wakes"],
        [1, 1.125, 12, datetime(2024, 1, 5), time(7, 30)],
        [2, "2,5", None, datetime(2024, 1, 5, 8), None],
    )
    book.active.merge_cells("C3:C4")
    assert show("f'{it.area} {it.street} {it.built} {it.wakes}'", book) == {
        "house_1": "1.125 12 2024-01-05 00:00:00 07:30:00",
        "house_2": "2.5 12 2024-01-05 08:00:00 None",
    }


@pytest.mark.parametrize("rests", [timedelta(minutes=90), timedelta(hours=26)])
def test_a_workbooks_duration_is_read(show, rests):
    assert show("it.rests", workbook(["name", "rests"], ["ann", rests])) == {"ann": str(rests)}


def test_the_first_filled_sheet_is_read_unless_another_is_named(show, caplog):
    book = workbook(["name"], ["ann"])
    other = book.create_sheet("Old")
    assert list(show("0", book)) == ["ann"]
    other.append(["name"])
    other.append(["bob"])
    assert not caplog.messages
    assert list(show("0", book)) == ["ann"]
    assert 'sheet = "Old"' in caplog.text
    with pytest.raises(ScenarioError, match="Did you mean 'Old'"):
        show("0", book, 'sheet = "Olde"')
    assert list(show("0", book, 'sheet = "Old"')) == ["bob"]


def test_a_path_begins_at_the_scenario_unless_it_is_given_with_set(show):
    Path("study/plan.txt").write_text("beside")
    Path("plan.txt").write_text("here")
    assert show("it.plan.read_text()", keys='plan = "plan.txt"') == {"house": "beside"}
    assert show("it.plan.read_text()", "name,plan\nann,plan.txt") == {"ann": "beside"}
    assert show("it.plan.read_text()", overrides=["house.plan=plan.txt"]) == {"house": "here"}


def test_paths_inside_a_setting_begin_at_the_scenario_and_text_is_left_alone(show):
    keys = 'photos = ["a.png", "none"]\nmeter = {log = "b.log", label = "c", rate = 1}'
    shown = show("' '.join(map(str, [*it.photos, it.meter.log, it.meter.label]))", keys=keys)
    study = Path("study").absolute()
    assert shown == {"house": f"{study / 'a.png'} none {study / 'b.log'} c"}
