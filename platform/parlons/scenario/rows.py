"""`each = "homes.csv"`: one agent per row of a table, as spreadsheets save them."""

import csv
import io
import re
from pathlib import Path

from parlons.errors import ScenarioError

from .text import Text

_SPACE_GROUPS = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(\D|$))")
_STYLES = {
    decimal: re.compile(rf"[-+]?([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d*)(\{decimal}\d+)?([eE][-+]?\d+)?")
    for decimal, group in ((".", ","), (",", "."))
}
_TOTALS = {"total", "totals", "sum", "grand total"}


def read_rows(path: Path) -> list[dict[str, Text]]:
    """A dict per row, by column. Empty cells, and columns whose name starts with _, are left out."""
    delimiter, lines = _split(path)
    widest = max((sum(map(bool, cells)) for _, cells in lines), default=0)
    # Rows above the header, such as a title, have one cell.
    start = next((index for index, (_, cells) in enumerate(lines) if sum(map(bool, cells)) >= min(2, widest)), 0)
    if len(lines) < start + 2:
        raise ScenarioError(f"{path} needs a header that names the settings, and a row for each agent")
    columns = [re.sub(r"[\s-]+", "_", cell) for cell in lines[start][1]]
    folded = [column.lower() for column in columns if column]
    if twice := {column for column in folded if folded.count(column) > 1}:
        raise ScenarioError(f"{path}, line {lines[start][0]}: there are two columns named {min(twice)!r}")
    body = [(line, cells) for line, cells in lines[start + 1 :] if cells != lines[start][1]]
    decimal = _decimal_mark([cell for _, cells in body for cell in cells])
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
        rows.append(
            {
                column: _cell(cell, where, decimal, delimiter)
                for column, cell in zip(columns, cells, strict=False)
                if cell and not column.startswith("_")
            }
        )
    return rows


def _split(path: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ScenarioError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise ScenarioError(f"cannot read {path}: {error.strerror}") from None

    def lines(delimiter: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith(("sep=", "# "))]

    def header_width(delimiter: str) -> int:
        """Names, unlike numbers, hold no delimiter, so the right one splits the header best."""
        names = (
            [cell for cell in cells if re.fullmatch(r"[^\W\d][\w -]*", cell)] for _, cells in lines(delimiter)[:10]
        )
        return max(map(len, names), default=0)

    try:
        delimiter = max(";\t|,", key=lambda delimiter: (header_width(delimiter), delimiter == ","))
        return delimiter, lines(delimiter)
    except csv.Error as error:
        raise ScenarioError(f"cannot read {path}: {error}") from None


def _digits(cell: str) -> str:
    return _SPACE_GROUPS.sub("", cell).replace("\u2212", "-")


def _marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number."""
    return [decimal for decimal, style in _STYLES.items() if style.fullmatch(_digits(cell))]


def _decimal_mark(cells: list[str]) -> str | None:
    """The one that the file's unambiguous numbers agree on."""
    shown = {marks[0] for cell in cells if len(marks := _marks(cell)) == 1}
    return shown.pop() if len(shown) == 1 else None


def _cell(cell: str, where: str, decimal: str | None, delimiter: str) -> Text:
    marks, digits = _marks(cell), _digits(cell)
    if not marks:
        return Text(cell, where, doubt="NaN is no value. Leave the cell empty" if cell.lower() == "nan" else None)
    if len(marks) == 1 or not re.search("[.,]", digits):
        decimal = marks[0]
    elif delimiter == "," and "." in digits and decimal is None:
        decimal = "."
    elif decimal is None:
        whole = re.sub("[.,]", "", digits)
        return Text(
            cell, where, doubt=f"{cell} may be {whole} or a fraction. Write {whole}, or {cell}0 for the fraction"
        )
    return Text(cell, where, digits.replace("," if decimal == "." else ".", "").replace(",", "."))
