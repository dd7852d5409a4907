"""Reads a table of jobs, with one row for each: a CSV file as a spreadsheet saves it, or a list of dicts.

This module finds the columns and the numbers. The values are validated later, like those of any other sweep.
"""

import csv
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from explorer.core.errors import ExplorerError, ParameterError, ReadError
from explorer.core.rows import MAX_COUNT, Row
from explorer.core.text import sanitize
from explorer.experiments import Experiment
from explorer.io.matrices import cells
from explorer.io.matrices.base import listed, quoted
from explorer.io.matrices.input_file import InputFile, locate
from explorer.io.matrices.options import SEPARATORS, ReadOptions

MAX_BYTES = 2_000_000
_HEADER_LINES = 50  # the header may come below a title and notes
_MAX_NAME = 200
_OTHER_NAMES = {
    "name": ("layername", "layer", "label"),
    "count": ("counts", "calls", "repeats"),
    "batch": ("batchsize", "batchcount"),
    "dtype": ("datatype", "precision"),
}
_WHOLE = ("size", "count", "integer")
_FRACTIONAL = ("scalar", "number")
_TOTAL = re.compile(r"(\w+ |sub-?)?totals?( ?[:(].*)?|(sum|summe|gesamt):?", re.IGNORECASE)
_FORMS = "points must be the path of a CSV file, a list of dicts or a DataFrame"


def read_rows(points: object, experiment: Experiment[Any], read: Any = None) -> list[Row]:
    """The rows of `sweep`'s `points` argument. A row that cannot be read has an `error`."""
    if isinstance(points, str | os.PathLike):
        path, variable = locate(points)
        if variable:
            raise ReadError(f"{path.name} is read as a CSV file, which has no {variable!r}. Give only the path.")
        return read_file(path, path.name, experiment, read)
    table, items = _Table(experiment, ""), points
    if hasattr(points, "columns") and hasattr(points, "reset_index"):  # a named index is a column too
        frame = points.reset_index(drop=not any(points.index.names), allow_duplicates=True)  # type: ignore[attr-defined]
        table.columns(list(frame.columns))  # rejects a repeated column, which a dict would lose
        items = frame.to_dict("records")
    if isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
        raise ParameterError(f"{_FORMS}, not {type(points).__name__}.", "points")
    items = list(items)
    if items and all(isinstance(item, Row) for item in items):  # the dashboard has read the file already
        return items
    entries = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, Mapping):
            raise ParameterError(f"{_FORMS}, but row {number} is a {type(item).__name__}.", "points")
        values = list(map(_unless_blank, item.values()))
        entries.append(_Entry(number, {name: values[at] for name, at in table.columns(list(item)).items()}))
    return table.rows(entries, ReadOptions.parse(read).decimal, ",")


def read_file(path: Path, name: str, experiment: Experiment[Any], read: Any = None) -> list[Row]:
    """`name` is what the user calls the file. The read options separator, decimal and encoding apply."""
    options, table = ReadOptions.parse(read), _Table(experiment, sanitize(name))
    try:
        lines = _lines(path, options)
        start, separator = _find_header(lines, table, options)
        (_, header), *records = _records(lines, start, separator)
    except ReadError as error:
        raise ReadError(f"{name} cannot be read as a table of jobs: {error}") from None
    except OSError as error:
        raise ReadError(f"{name} cannot be read ({error.strerror}). Check the path.") from None
    columns = table.columns(header)
    numeric = [at for column, at in columns.items() if table.kinds[column] in _WHOLE + _FRACTIONAL]
    headings = {at: _normalized(header[at]) for column, at in columns.items() if column in table.parameters}
    entries = []
    for number, record in records:
        values = {column: record[at] or None for column, at in columns.items() if at < len(record)}
        words, has_number = list(map(_normalized, record)), "number" in cells.kinds(record)
        if not has_number and set(headings.values()) <= set(words):
            if any(words[at : at + 1] != [word] for at, word in headings.items()):
                message = f"Line {number} of {name} is a second header, with another order. Keep one header."
                raise ParameterError(message, "points")
            if all(map(str.__eq__, words, map(_normalized, header))):
                continue
        first = next(filter(None, record))
        is_comment = first.startswith("#") and cells.is_comment(lines[number - 1])  # "%add" is a name in a graph
        if not (is_comment or _TOTAL.fullmatch(first)) and any(map(values.get, table.parameters)):
            entries.append(_Entry(number, values, _shifted(record, header, numeric if separator == "," else ())))
        elif has_number or not is_comment:
            table.left_out.append(f"{number} ({quoted(first)})")
    return table.rows(entries, options.decimal, separator)


class _Entry(NamedTuple):
    number: int
    values: Mapping[str, Any]  # None for an empty cell
    error: str = ""


class _Table:
    """Turns the cells of one table into rows, and collects the warnings about what it leaves out."""

    def __init__(self, experiment: Experiment[Any], source: str) -> None:
        self._experiment, self._source = experiment, source
        self.kinds = {"size": "size"} | {field.name: str(field.kind) for field in experiment.fields}
        self.parameters = list(self.kinds)
        self.kinds |= {"name": "text", "count": "count"}
        self.left_out: list[str] = []
        self._ignored: dict[str, None] = {}
        self._title = source or "points"

    def known(self, heading: object) -> bool:
        return _normalized(heading) in map(_normalized, self.parameters)

    def columns(self, headings: Sequence[object]) -> dict[str, int]:
        """The place of each column that is used, by the name of what it sets."""
        words, found = list(map(_normalized, headings)), dict[str, int]()
        for name in self.kinds:
            word = next((word for word in (_normalized(name), *_OTHER_NAMES.get(name, ())) if word in words), None)
            if word and words.count(word) > 1:
                raise ParameterError(f"{self._title} has several columns for {name}. Keep one of them.", "points")
            found |= {name: words.index(word)} if word else {}
        for at, (heading, word) in enumerate(zip(headings, words, strict=True)):
            if word in self._experiment.operand_names:
                raise ParameterError(
                    f"{self._title} has a column {quoted(str(heading))}, which names an operand, but a row can set "
                    f"only parameters. Remove the column, or rename it to one of: {', '.join(self.kinds)}.",
                    "points",
                )
            if str(heading).strip() and at not in found.values():
                near = get_close_matches(word, [name for name in self.kinds if name not in found], n=1, cutoff=0.75)
                self._ignored[quoted(str(heading)) + "".join(f" (did you mean {name}?)" for name in near)] = None
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def _row(self, entry: _Entry, decimal: str) -> Row:
        number, values, error = entry
        given = {name: value for name, value in values.items() if value is not None}
        title = sanitize(" ".join(str(given.pop("name", "")).split()))[:_MAX_NAME]
        count = 1
        try:
            given |= {name: _number(name, value, self.kinds[name], decimal) for name, value in given.items()}
            count = _count(given.get("count", 1))
        except ExplorerError as fault:
            error = error or str(fault)
        given.pop("count", None)
        return Row(number=number, name=title, count=count, settings=given, error=error, source=self._source)

    def rows(self, entries: Sequence[_Entry], decimal: str | None, separator: str) -> list[Row]:
        texts = [(self.kinds[name], v) for entry in entries for name, v in entry.values.items() if isinstance(v, str)]
        decimal = decimal or _decimal_mark(texts, separator)
        rows, warnings = [self._row(entry, decimal) for entry in entries], []
        if any("\ufffd" in row.name for row in rows):
            warnings.append(f"Some names in {self._title} are not UTF-8. Save the file as CSV UTF-8 to correct them.")
        if self._ignored:
            warnings.append(
                f"These columns of {self._title} are not used: {listed(list(self._ignored), 10)}. "
                f"The columns for {self._experiment.name} are {', '.join(self.kinds)}."
            )
        if self.left_out:
            warnings.append(f"These lines of {self._title} are not jobs, and are left out: {listed(self.left_out)}.")
        if not rows:
            raise ParameterError(" ".join([f"{self._title} lists no jobs. Add a row for each.", *warnings]), "points")
        return [rows[0].replace(warnings=warnings), *rows[1:]]


def _normalized(heading: object) -> str:
    """Makes 'Trans A', 'trans_a' and 'transA' equal, and drops a remark such as that of 'M (tokens)'."""
    text = re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$", "", str(heading), flags=re.DOTALL).casefold()
    return re.sub(r"[\W_]", "", text.replace("α", "alpha").replace("β", "beta"))


def _unless_blank(value: Any) -> Any:
    """None for an empty cell, which pandas gives as NaN."""
    is_blank = math.isnan(value) if isinstance(value, float) else isinstance(value, str) and not value.strip()
    return None if is_blank else value


def _lines(path: Path, options: ReadOptions) -> list[str]:
    with InputFile(path, options) as source:
        if source.open().read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise ReadError("it is a workbook or an archive. Save the sheet as CSV.")
        if source.size > MAX_BYTES:
            raise ReadError(f"it has over {MAX_BYTES:,} bytes. Keep only the rows and columns that describe the jobs.")
        try:
            return [line for _, block in source.blocks() for line in block]
        except ReadError:
            raise ReadError("it holds binary data. Give a CSV file.") from None


def _find_header(lines: Sequence[str], table: _Table, options: ReadOptions) -> tuple[int, str]:
    """The index of the line that names the most parameters, and the separator with which it does so."""
    candidates = [
        (sum(map(table.known, cells.split(line[:10_000], separator))), at, separator)
        for separator in options.separator or SEPARATORS.values()
        for at, line in islice(enumerate(lines), _HEADER_LINES)
        if separator != " " or options.separator or not re.search(r"[,;|\t]", line)
    ]
    # A title can mention the parameters, so a line that is split at spaces is the last resort.
    score, at, separator = max(candidates, key=lambda c: (c[0] > 0 and c[2] != " ", c[0]), default=(0, 0, ""))
    if not score:
        raise ReadError(
            f"no line names its columns. Start the file with a header that has some of: {', '.join(table.kinds)}."
        )
    return at, separator


def _records(lines: Sequence[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, from the line at index `start` on. A quoted cell may span several lines."""
    body = [line.strip() if separator == " " else line for line in lines[start:]]
    body[0] = re.sub(r"^\s*# +", "", body[0])  # numpy.savetxt writes its header as a comment
    reader, done = csv.reader([*(f"{line}\n" for line in body), "\n"], delimiter=separator, skipinitialspace=True), 0
    try:
        for record in reader:
            if reader.line_num > len(body) > done:
                raise csv.Error
            stripped = list(map(str.strip, record))
            if "".join(stripped).strip("-:"):  # neither empty, nor the rule below a Markdown header
                yield start + done + 1, stripped
            done = reader.line_num
    except csv.Error:
        raise ReadError(f"line {start + done + 1} opens a quote that is never closed. Remove the quote.") from None


def _shifted(record: Sequence[str], header: Sequence[str], numeric: Sequence[int]) -> str:
    """The error for a row whose cells have shifted, as they do when 4,096 is typed without quotes."""
    hint = "Write numbers without commas, and put quotes around a name that contains the separator."
    if any(record[len(header) :]):
        return f"it has {len(record)} cells, but the header has {len(header)}. {hint}"
    part = next((record[at] for at in numeric if at < len(record) and re.fullmatch(r"0\d\d", record[at])), "")
    return part and f"{part!r} looks like the end of a larger number. {hint}"


def _decimal_mark(texts: Sequence[tuple[str, str]], separator: str) -> str:
    """The one mark with which the whole table is read, given each cell's kind and text. Empty if they do not tell.

    A cell tells if it is a number with only one of the marks, as 0,5 is. So does a size of 4.096, which must be whole.
    """
    marks = set()
    for kind, text in texts:
        fits = [mark for mark, number in _readings(text).items() if kind != "size" or number.is_integer()]
        marks |= set(fits) if len(fits) == 1 and kind in _WHOLE + _FRACTIONAL else set()
    if not marks and separator == "," and not any(k in _WHOLE and cells.is_grouped(text, ",") for k, text in texts):
        return "."
    return marks.pop() if len(marks) == 1 else ""


def _readings(text: str) -> dict[str, float]:
    """The number that the text is with each decimal mark."""
    found = {mark: cells.number(re.sub(r"(?<=\d) (?=\d)", "\xa0", text), mark) for mark in ".,"}
    return {mark: number for mark, number in found.items() if isinstance(number, float)}


def _number(name: str, value: Any, kind: str, decimal: str) -> Any:
    """Rewrites text that has a decimal comma or marks between thousands. Other values are left as they are."""
    if not isinstance(value, str) or not re.search(r"\d[.,'’\s]\d", value):
        return value
    if kind == "shape" and any(cells.is_grouped(value.replace(" ", "\xa0"), mark) for mark in ".,"):
        message = f"{name} {quoted(value)} can be one number or several. Write it as 16384, or as 16x384."
        raise ParameterError(message, name)
    if kind not in _WHOLE + _FRACTIONAL:
        return value
    numbers = {number for mark, number in _readings(value).items() if decimal in ("", mark)}
    if len(numbers) > 1:
        raise ParameterError(
            f"{name} {quoted(value)} can be a fraction or a number of thousands. Write it without a mark between "
            "thousands, or give the read option decimal.",
            name,
        )
    return next(iter(numbers), value)


def _count(value: Any) -> int:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not (number.is_integer() and 0 <= number <= MAX_COUNT):
        raise ParameterError(f"count must be a whole number, 0 or more; got {quoted(str(value))}.", "count")
    return int(number)
