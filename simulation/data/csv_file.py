"""One CSV file of labelled examples, as people save it."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from fedspec.simulation.errors import BadData

LABEL_HEADINGS = ("label", "class", "class index", "target", "category", "y")
ROW_NUMBERS = ("", "id", "index", "unnamed: 0")
"""Headings of columns that are not inputs. In a sorted file they would give the class away."""

SEPARATOR = re.compile(r'(?:"[^"]*"|[^",;\t\n])*([,;\t])')
"""The first comma, semicolon or tab of a line that stands outside quotes."""


class Row(NamedTuple):
    place: str
    label: str
    cells: list[str]


class Table(NamedTuple):
    headings: list[str] | None
    """Those of `cells`, if the file has any."""

    rows: list[Row]
    separator: str


def read_table(path: Path) -> Table:
    """The class is in the column headed `label` or the like; without headings, in the first."""
    try:
        text = path.read_text(encoding="utf-8-sig").lstrip("\n")
    except (OSError, UnicodeError) as error:
        raise BadData(f"{path} cannot be read as UTF-8 text: {error}") from error
    if not (first := SEPARATOR.match(text)):
        raise BadData(
            f"The first line of {path} is not columns parted by commas, semicolons or tabs. "
            "Start the file with its headings or its first example."
        )
    lines = _lines(path, text, first[1])
    headings = [cell.casefold().replace("_", " ") for cell in lines[0][1]] if lines else []
    named = [headings.index(heading) for heading in LABEL_HEADINGS if heading in headings]
    column, lines = (named[0], lines[1:]) if named else (0, lines)
    if not lines:
        raise BadData(f"{path} holds no examples.")
    for place, cells in lines:
        _require_example(place, cells, column, len(headings))
    ignored = {at for at, heading in enumerate(headings) if named and heading in ROW_NUMBERS}
    inputs = [at for at in range(len(headings)) if at != column and at not in ignored]
    if not named and not any(cells[-1] for _, cells in lines):
        inputs = inputs[:-1]  # Every line ends in a separator.
    rows = [Row(place, cells[column], [cells[at] for at in inputs]) for place, cells in lines]
    return Table([headings[at] for at in inputs] if named else None, rows, first[1])


def _lines(path: Path, text: str, separator: str) -> list[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [(f"line {number} of {path}", cells) for number, cells in stripped if any(cells)]
    except csv.Error as error:
        raise BadData(f"Line {reader.line_num} of {path} is not valid CSV: {error}.") from error


def _require_example(place: str, cells: list[str], column: int, width: int) -> None:
    if len(cells) != width:
        raise BadData(
            f"There are {len(cells)} columns on {place}, but {width} on its first line. "
            "Put quotes round any text that holds the separator."
        )
    if not cells[column]:
        raise BadData(f"There is no class on {place}.")
