"""`each = "homes.csv"`: one agent per row of a table, as spreadsheets save them."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path

from parlons.errors import ScenarioError

from .text import Text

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


def read_rows(path: Path) -> list[dict[str, Text]]:
    """A dict per row, by column. Empty cells, and columns whose name starts with _, are left out."""
    delimiter, lines = _split(path)
    filled = [0 if cells[0].startswith(_PREAMBLE) else sum(map(bool, cells)) for _, cells in lines]
    widest = max(filled, default=0)
    # Other rows above the header, such as a title, have one cell.
    start = next((index for index, count in enumerate(filled) if count >= min(2, widest)), 0)
    if len(lines) < start + 2:
        raise ScenarioError(f"{path} needs a header that names the settings, and a row for each agent")
    columns = [re.sub(r"[\s-]+", "_", cell) for cell in lines[start][1]]
    folded = [column.lower() for column in columns if column]
    if twice := {column for column in folded if folded.count(column) > 1}:
        raise ScenarioError(f"{path}, line {lines[start][0]}: there are two columns named {min(twice)!r}")
    body = [(line, cells) for line, cells in lines[start + 1 :] if cells != lines[start][1]]
    rows = []
    for line, cells in body:
        where = f"{path}, line {line}"
        if len(cells) < len(folded) and sum(map(bool, cells)) == 1 < widest or cells[0].lower() in _TOTALS:  # noqa: RUF021
            raise ScenarioError(f"{where}: {cells[0]!r} looks like a note or a total, not an agent. Remove that row")
        for index, cell in enumerate(cells):
            if cell and (index >= len(columns) or not columns[index]):
                raise ScenarioError(
                    f"{where}: {cell!r} is in a column with no header. If it is part of a number, quote that"
                )
        named = zip(columns, cells, strict=False)
        rows.append((where, {column: cell for column, cell in named if cell and not column.startswith("_")}))
    marks = _decimal_marks([row for _, row in rows], delimiter)
    return [{column: _cell(cell, where, marks[column]) for column, cell in row.items()} for where, row in rows]


def _split(path: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ScenarioError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise ScenarioError(f"cannot read {path}: {error.strerror}") from None

    def lines(text: str, delimiter: str, strict: bool = False) -> list[tuple[int, list[str]]]:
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
        return max((sum(bool(re.fullmatch(r"[^\W\d][\w -]*", cell)) for cell in cells) for cells in first), default=0)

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
            shown[column].update(marks if len(marks := _marks(cell)) == 1 else ())
    anywhere = set().union(*shown.values())
    agreed = anywhere if anywhere == {_USUAL_MARK.get(delimiter)} else set()
    unopposed = {".": "."} if delimiter == "," and not anywhere else {}
    return {
        column: dict.fromkeys(".,", min(own or agreed)) if len(own or agreed) == 1 else unopposed
        for column, own in shown.items()
    }


def _cell(cell: str, where: str, settled: dict[str, str]) -> Text:
    marks, digits = _marks(cell), _digits(cell)
    if not marks:
        return Text(cell, where, doubt="NaN is no value. Leave the cell empty" if cell.lower() == "nan" else None)
    sign = re.search("[.,]", digits)
    decimal = settled.get(sign[0]) if sign and len(marks) > 1 else marks[0]
    if decimal is None:
        whole = re.sub("[.,]", "", digits)
        return Text(
            cell, where, doubt=f"{cell} may be {whole} or a fraction. Write {whole}, or {cell}0 for the fraction"
        )
    return Text(cell, where, digits.replace("," if decimal == "." else ".", "").replace(",", "."))
