"""`each = "homes.csv"`: one agent per row of a table, as spreadsheets save them."""

import csv
import io
import logging
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from itertools import zip_longest
from pathlib import Path
from unicodedata import normalize

from python_calamine import CalamineError, CellError, SheetVisibleEnum, load_workbook

from parlons.errors import ScenarioError, suggest

from .dates import as_iso, puts_days_first
from .text import Text

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MISSING = ("NA", "N/A", "#N/A")
_log = logging.getLogger(__name__)
_BYTE_ORDER_MARKS = {BOM_UTF8: "utf-8-sig", BOM_UTF16_LE: "utf-16", BOM_UTF16_BE: "utf-16"}
_UNIT = re.compile(r"\s*[(\[].*[)\]]$")
_HEADING = r"[^\W\d][\w -]*([(\[].*[)\]])?"
ROW_LABELS = "(first column)"
_NEAR = 0.7
"""So alike are a word of four letters and its typo."""
_SPACE_GROUPS = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(\D|$))")
_STYLES = {
    decimal: re.compile(rf"[-+]?([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d*)(\{decimal}\d+)?([eE][-+]?\d+)?")
    for decimal, group in ((".", ","), (",", "."))
}
_USUAL_MARK = {",": ".", ";": ","}
"""The decimal mark that goes with a delimiter."""
_PREAMBLE = ("sep=", "# ")
"""Begins a line that is not the header. Below the header it is data like any other."""
_SAMPLE = 2**16
_TOTALS = {"total", "totals", "sum", "grand total"}
_Lines = list[tuple[int, list[str]]]
"""The rows that are not empty, with their numbers."""


class Table:
    """A file's rows, by column. Empty cells, and columns whose name starts with _, are left out."""

    def __init__(
        self, path: Path, folder: Path, encoding: str | None = None, sheet: str | None = None, row_is: str = "agent"
    ) -> None:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ScenarioError(f"cannot read {path}: {error.strerror}") from None
        if path.suffix.lower() in WORKBOOKS:
            delimiter, lines = "", _read_sheet(path, data, sheet)
        else:
            delimiter, lines = _split(path, _decode(path, data, encoding))
        self.path = path
        self.columns, rows = _by_column(path, lines, row_is)
        self._settings: dict[str, str] | None = None
        marks = _decimal_marks([row for _, row in rows], delimiter)
        days_first = {column: puts_days_first(row.get(column, "") for _, row in rows) for column in marks}
        self.rows = [
            {column: _cell(cell, where, marks[column], days_first[column], folder) for column, cell in row.items()}
            for where, row in rows
        ]

    def settings(self, known: Collection[str]) -> dict[str, str]:
        """The setting of each column that has one. The others are named in the log, once."""
        if self._settings is None:
            self._settings = self._match(known)
        return self._settings

    def _match(self, known: Collection[str]) -> dict[str, str]:
        names = {name.lower(): name for name in ("name", *known)}
        matched: dict[str, str] = {}
        for column in self.columns:
            name = column if column in known else names.get(_folded(column))
            if name in matched.values():
                raise ScenarioError(f"{self.path} has two columns for {name!r}")
            if name:
                matched[column] = name
        skipped = [column for column in self.columns if column not in matched]
        lacking = [folded for folded, name in names.items() if name not in matched.values()]
        for column in skipped:
            if near := get_close_matches(_folded(column), lacking, cutoff=_NEAR):
                hint = f"Did you mean {names[near[0]]!r}? To skip it, name it _{column}"
                raise ScenarioError(f"{self.path}: the column {column!r} is no setting. {hint}")
        listed = ", ".join(map(repr, skipped))
        if skipped and not matched:
            hint = suggest("", known, "settings")
            raise ScenarioError(f"{self.path}: the header ({listed}) names no setting. {hint}")
        if skipped:
            _log.warning("%s: skipped the columns that are no setting: %s", self.path, listed)
        return matched


def name_for(cell: str, table: str) -> str:
    """`H-001` gives `H_001`, and `7` gives `home_7`. A row that was commented out gets no valid name."""
    if cell.startswith("# "):
        return cell
    name = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in normalize("NFC", cell))
    return name if name.isidentifier() and not name.startswith("_") else f"{table}_{name}"


def _folded(column: str) -> str:
    return re.sub(r"[\s-]+", "_", _UNIT.sub("", column)).lower()


def _by_column(path: Path, lines: _Lines, row_is: str) -> tuple[list[str], list[tuple[str, dict[str, str]]]]:
    """The columns that are read, and each row's place and cells."""
    filled = [0 if cells[0].startswith(_PREAMBLE) else sum(map(bool, cells)) for _, cells in lines]
    widest = max(filled, default=0)
    # Other rows above the header, such as a title, have one cell.
    start = next((index for index, count in enumerate(filled) if count >= min(2, widest)), 0)
    if len(lines) < start + 2:
        raise ScenarioError(f"{path} needs a header that names its columns, and a row for each {row_is}")
    line, header = lines[start]
    body = [(line, cells) for line, cells in lines[start + 1 :] if cells != header]
    columns = ["name" if _folded(cell) == "name" else cell for cell in header]
    # pandas and R leave the column of their row labels unnamed.
    if not header[0] and any(cells[0] for _, cells in body):
        columns[0] = ROW_LABELS
    read = [column for column in columns if column and not column.startswith("_")]
    if twice := {column for column in read if read.count(column) > 1}:
        raise ScenarioError(f"{path}, line {line}: there are two columns named {min(twice)!r}")
    rows = []
    for line, cells in body:
        where = f"{path}, line {line}"
        is_alone = sum(map(bool, cells)) == 1 < widest
        is_phrase = columns[0] in ("name", ROW_LABELS) and " " in cells[0]
        is_note = is_alone and (is_phrase or len(cells) < filled[start])
        if is_note or cells[0].lower().removesuffix(":") in _TOTALS:
            raise ScenarioError(f"{where}: {cells[0]!r} looks like a note or a total, not an {row_is}. Remove that row")
        for column, cell in zip_longest(columns, cells):
            if cell and not column:
                raise ScenarioError(
                    f"{where}: {cell!r} is in a column with no header. If it is part of a number, quote that"
                )
        named = zip(columns, cells, strict=False)
        rows.append((where, {column: cell for column, cell in named if cell and column in read}))
    return read, rows


def _read_sheet(path: Path, data: bytes, name: str | None) -> _Lines:
    shows_merges = path.suffix.lower() != ".ods"
    try:
        book = load_workbook(io.BytesIO(data))
        shown = [it.name for it in book.sheets_metadata if it.visible == SheetVisibleEnum.Visible]
        names = [name] if name else shown
        sheets = [book.get_sheet_by_name(it, load_merged_cells=shows_merges) for it in names if it in book.sheet_names]
    except CalamineError as error:
        raise ScenarioError(f"cannot read {path} as a workbook: {error}") from None
    if not sheets:
        raise ScenarioError(f"{path} has no sheet {name!r}. {suggest(name or '', book.sheet_names, 'sheets')}")
    sheet, *others = [sheet for sheet in sheets if sheet.height] or sheets
    if others:
        _log.warning('%s: read the sheet %r. To read another, write sheet = "%s"', path, sheet.name, others[0].name)
    rows = [list(map(_spelt, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if shows_merges else ():
        for row in rows[top : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]


class _Number(str):
    """A workbook's number, which is never in doubt, and says nothing of the decimal mark in the text around it."""


def _spelt(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float):
        return _Number(repr(cell).removesuffix(".0"))
    return str(cell).lower() if isinstance(cell, bool) else str(cell).strip()


def _decode(path: Path, data: bytes, stated: str | None) -> str:
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)]
    encoding = marked[0] if marked else stated or "UTF-8"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (UnicodeError, LookupError):
        advice = "Save it as 'CSV UTF-8', or state its encoding, such as encoding = \"cp1252\""
        raise ScenarioError(f"{path} is not {encoding} text. {advice}") from None


def _split(path: Path, text: str) -> tuple[str, _Lines]:
    def lines(text: str, delimiter: str, strict: bool = False) -> _Lines:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
        rows, line = [], 1
        try:
            for row in reader:
                rows.append((line, [cell.strip() for cell in row]))
                line = reader.line_num + 1
        except csv.Error as error:
            raise ScenarioError(
                f"{path}, line {line}: a cell in this row does not end ({error}). "
                "If it begins with a quote, close that just before the next cell"
            ) from None
        return [(line, cells) for line, cells in rows if any(cells)]

    def header_width(delimiter: str) -> int:
        """Names, unlike numbers, hold no delimiter, so the right one splits the header best."""
        first = [cells for _, cells in lines(text[:_SAMPLE], delimiter) if not cells[0].startswith(_PREAMBLE)][:10]
        return max((sum(bool(re.fullmatch(_HEADING, cell)) for cell in cells) for cells in first), default=0)

    delimiter = max(";\t|,", key=lambda delimiter: (header_width(delimiter), delimiter == ","))
    # Only a strict reading notices an open quote, but it would also refuse harmless spaces after a closed one.
    lines(re.sub('" +', '"', text), delimiter, strict=True)
    return delimiter, lines(text, delimiter)


def _digits(cell: str) -> str:
    return _SPACE_GROUPS.sub("", cell).replace("\u2212", "-")


def _marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number."""
    return [decimal for decimal, style in _STYLES.items() if style.fullmatch(_digits(cell))]


def _decimal_marks(rows: list[dict[str, str]], delimiter: str) -> dict[str, dict[str, str]]:
    """For each column: the decimal mark of a number such as 1,200 or 1.200, by the sign in it, where that is settled.

    Another column may hold versions or addresses, so it settles nothing unless the delimiter agrees with it.
    """
    shown: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for column, cell in row.items():
            marks = [] if isinstance(cell, _Number) else _marks(cell)
            shown[column].update(marks if len(marks) == 1 else ())
    anywhere = set().union(*shown.values())
    agreed = anywhere if anywhere == {_USUAL_MARK.get(delimiter)} else set()
    unopposed = {".": "."} if delimiter == "," and not anywhere else {}
    return {
        column: dict.fromkeys(".,", min(own or agreed)) if len(own or agreed) == 1 else unopposed
        for column, own in shown.items()
    }


def _cell(cell: str, where: str, settled: dict[str, str], days_first: bool | None, folder: Path) -> Text:
    text = Text(str(cell), where, folder=folder)
    if isinstance(cell, _Number):
        return replace(text, number=text.text)
    marks, digits = _marks(cell), _digits(cell)
    if len(cell) >= 8 and (iso := as_iso(cell, days_first)):
        return replace(text, date=iso)
    if not marks:
        return replace(text, doubt="NaN is no value. Leave the cell empty") if cell.lower() == "nan" else text
    sign = re.search("[.,]", digits)
    decimal = settled.get(sign[0]) if sign and len(marks) > 1 else marks[0]
    if decimal is None:
        whole = re.sub("[.,]", "", digits)
        return replace(text, doubt=f"{cell} may be {whole} or a fraction. Write {whole}, or {cell}0 for the fraction")
    return replace(text, number=digits.replace("," if decimal == "." else ".", "").replace(",", "."))
