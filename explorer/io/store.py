"""Results files: JSON Lines with one result on each line, which are only ever appended to.

Every reader of stored results goes through `_read`, so they all accept the same results. A file is read one result at a
time, and its text is never held in memory.
"""

import codecs
import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import psutil
from filelock import FileLock
from pydantic import ValidationError

from explorer.core import host
from explorer.core.errors import InsufficientMemoryError, ReadError, WriteError
from explorer.core.records import Record
from explorer.core.result import FORMAT, Result
from explorer.io import output_files

_OPENING = '{"format"'  # how every line starts
_DOCUMENT = re.compile(r'\s*(\[\s*[{\]]|\{\s*\n\s*")')  # a list or an indented object, as `--json` prints them
_CUT_SHORT = object()  # stands for a line that starts like a result, but is not complete
_LONGEST = 1 << 24  # characters in one result; a typical one has 10,000
# Reading stops when less is free. With none left, Linux kills the process, or pydantic aborts or hangs.
_SPARE_MEMORY = 32 << 20
_OTHER_FORMATS = (".csv", ".npy", ".html", ".xlsx")
_LARGEST = 1e30  # far beyond any measurement, yet small enough that the ratio of two figures cannot overflow


@dataclass(frozen=True)
class StoredResults:
    results: list[Result]
    warning: str = ""  # names the damaged lines, which were left out
    appendable: bool = True  # False for UTF-16, and for a single JSON document as `--json` prints it


Filter = Callable[[Result], bool]


def read(path: Path, *, allow_empty: bool = True, keep: Filter | None = None, offset: int = 0) -> StoredResults:
    """Returns the valid results from byte `offset` on, or only those to `keep`. The warning names damaged lines.

    Raises ReadError for a newer format and for a file that never held results. Without `allow_empty`, it also
    raises when no valid result is left.
    """
    try:
        with path.open("rb") as file:
            if offset:
                file.seek(offset)
            return _read(file, str(path), allow_empty, keep)
    except OSError as error:
        raise ReadError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def parse(content: bytes, name: str, *, allow_empty: bool = True) -> StoredResults:
    """The same as `read`, for a file's content."""
    return _read(io.BufferedReader(io.BytesIO(content)), name, allow_empty, None)


def prepare(path: Path, keep: Filter | None = None) -> StoredResults:
    """Returns the results saved so far, if there are any. Raises if appending to the file would corrupt it."""
    if not (exists := os.path.isfile(path)):  # noqa: PTH113 (Path.is_file raises on a long name)
        output_files.require_writable(path)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise WriteError(f"{path} would hold JSON Lines. Name it {path.with_suffix('.jsonl')}.")
    contents = read(path, keep=keep) if exists else StoredResults([])
    if not contents.appendable:
        raise WriteError(f"{path} is not JSON Lines in UTF-8, so it cannot be appended to. Choose another path.")
    return contents


def append(path: Path, result: Result) -> None:
    """Appends a result and flushes it to the disk. Several processes may append to one file at once."""
    line = json.dumps(result.to_dict(), separators=(",", ":"), allow_nan=False).encode() + b"\n"
    kept = "The results saved so far are safe, and the same sweep resumes from them. "
    with output_files.reporting_write_errors(path, kept), locked(path), path.open("a+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            line = line if file.read(1) == b"\n" else b"\n" + line  # do not continue a truncated line
        while line:
            line = line[file.write(line) :]
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Stops other processes from appending to the file, if a lock can be taken. A thread may take it twice."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(path)))).hexdigest()[:16]
    with ExitStack() as stack:
        with suppress(OSError):  # includes a timeout, so that a suspended process cannot block a sweep
            stack.enter_context(
                FileLock(host.cache_folder() / "locks" / f"results-{name}", timeout=10, is_singleton=True)
            )
        yield


def _read(file: io.BufferedReader, name: str, allow_empty: bool, keep: Filter | None) -> StoredResults:
    head = file.peek()
    encoding = "utf-16" if head.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"  # PowerShell's > writes UTF-16
    start = head.decode(encoding, "replace")
    foreign = ReadError(f"{name} is not a results file. Results files come from `sweep --out` and `run --json`.")
    if len(head) >= 4096 and start.strip() and "{" not in start:  # do not read all of a huge file of another kind
        raise foreign
    is_lines = not _DOCUMENT.match(start)
    results: list[Result] = []
    field_names: dict[frozenset[str], set[str]] = {}
    damaged, has_results, has_others = [], False, False
    # Timers have a coarse resolution, so most samples repeat, and equal ones can share one float object.
    decoder = json.JSONDecoder(parse_float=lru_cache(1 << 14)(float))
    try:
        with io.TextIOWrapper(file, encoding, "replace", newline="\n") as text:
            for number, document in (_lines if is_lines else _items)(text, decoder, name):
                result = _result(document, name)
                has_results |= result is not None
                has_others |= document is not _CUT_SHORT
                if result is None or not _is_plausible(result):
                    damaged.append(number)
                elif keep is None or keep(result):
                    _share_field_names(result, field_names)
                    results.append(result)
                    if len(results) % 64 == 0 and _free_memory() < _SPARE_MEMORY:
                        raise MemoryError
    except MemoryError:
        held = len(results)
        results.clear()
        raise InsufficientMemoryError(
            f"The host ran out of memory after reading {held:,} results from {name}. Free some memory, or split the "
            "file into several, each with some of its lines."
        ) from None
    if has_others and not has_results:
        raise foreign
    warning = _warning(name, damaged, "line" if is_lines else "item")
    if not (results or allow_empty):
        raise ReadError(f"{name} holds no results. {warning}".strip())
    return StoredResults(results, warning, is_lines and encoding != "utf-16")


def _free_memory() -> int:
    """Also heeds `ulimit -v`, which batch systems set."""
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if sys.platform == "linux" else -1
    return min(host.free_memory(), limit - process.memory_info().vms if limit > 0 else sys.maxsize)


def _share_field_names(record: Record, shared: dict[frozenset[str], set[str]]) -> None:
    """Pydantic gives each record its own set of field names, and those sets take almost half of a result's memory."""
    names = record.model_fields_set
    object.__setattr__(record, "__pydantic_fields_set__", shared.setdefault(frozenset(names), names))
    for value in vars(record).values():
        for part in value if isinstance(value, tuple) else [value]:
            if not isinstance(part, Record):
                break
            _share_field_names(part, shared)


def _lines(text: IO[str], decoder: json.JSONDecoder, name: str) -> Iterator[tuple[int, Any]]:
    """Yields each line's number and its JSON value, which is None or _CUT_SHORT if the line is not JSON."""
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST), ""), 1):
        if len(line) == _LONGEST:
            raise ReadError(f"{name} is not a results file: line {number} has over {_LONGEST:,} characters.")
        if line := line.strip():
            try:
                yield number, decoder.decode(line)
            except (ValueError, RecursionError):
                yield number, _CUT_SHORT if line.startswith(_OPENING) or _OPENING.startswith(line) else None


def _items(text: IO[str], decoder: json.JSONDecoder, name: str) -> Iterator[tuple[int, Any]]:
    """Yields the items of a JSON list with their numbers, or the single object that the text holds."""
    number, unread = 1, ""
    while True:
        unread = unread.lstrip("[,] \t\r\n")
        try:
            document, end = decoder.raw_decode(unread)
        except (ValueError, RecursionError):  # usually, the rest of the item has not been read yet
            if len(unread) < _LONGEST and (more := text.read(max(len(unread), 1 << 17))):
                unread += more
                continue
            if unread:
                raise ReadError(f"{name} is not a results file, or it is damaged at item {number}.") from None
            return
        yield number, document
        number, unread = number + 1, unread[end:]


def _result(document: Any, name: str) -> Result | None:
    if not isinstance(document, dict) or type(version := document.get("format")) is not int:
        return None
    if version > FORMAT:
        raise ReadError(f"{name} has results in format {version}, which is newer than {FORMAT}. Upgrade GPU Explorer.")
    try:
        return Result.model_validate(document)
    except ValidationError as error:
        problems = error.errors()
    # A later release may add keys without changing the format, so drop the unknown keys and try again.
    for *parents, key in (problem["loc"] for problem in problems if problem["type"] == "extra_forbidden"):
        holder: Any = document
        for step in parents:
            holder = holder[step]
        del holder[key]
    with suppress(ValidationError):
        return Result.model_validate(document)
    return None


def _is_plausible(result: Result) -> bool:
    """False for values that fit the schema but that no run gives, such as a negative time in an edited file."""
    try:
        result.model_dump_json()
    except ValueError:  # an unpaired surrogate, or values that are nested too deeply
        return False
    settings = [*result.params.values(), *(result.sweep.point.values() if result.sweep else ())]
    settings += result.row.settings.values() if result.row else ()
    figures = result.model_dump(exclude={"params", "sweep", "row", "advice", "spectral_peaks"})
    return bool(result.methods) and all(map(_is_setting, settings)) and _is_in_range(figures)


def _is_setting(value: Any) -> bool:
    """Whether a parameter can have this value: None, text, a finite number, a shape, or a complex [re, im]."""
    if isinstance(value, list):
        is_shape = all(type(side) is int and abs(side) < _LARGEST for side in value)
        return is_shape or (len(value) == 2 and all(type(part) in (int, float) and _is_setting(part) for part in value))
    return isinstance(value, str | None) or (isinstance(value, int | float) and abs(value) <= sys.float_info.max)


def _is_in_range(figures: Any) -> bool:
    """Whether every measured figure is 0 or a moderate positive number, and every median is within its spread."""
    if isinstance(figures, dict):
        if "samples_s" in figures and not figures["low_s"] <= figures["median_s"] <= figures["high_s"]:
            return False
        # A numerical error can be tiny, infinite or NaN.
        figures = [value for key, value in figures.items() if key not in ("error", "rounding")]
    if isinstance(figures, list | tuple):
        return all(map(_is_in_range, figures))
    return not isinstance(figures, int | float) or figures == 0 or 1 / _LARGEST < figures < _LARGEST


def _warning(name: str, damaged: list[int], unit: str) -> str:
    if not damaged:
        return ""
    numbers = ", ".join(map(str, damaged[:5])) + (f" and {len(damaged) - 5:,} more" if len(damaged) > 5 else "")
    return f"{name}: left out {unit}{'s' * (len(damaged) > 1)} {numbers} (damaged, cut short or impossible values)."
