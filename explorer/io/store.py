"""Results files: JSON Lines with one result on each line, which are only ever appended to.

Every reader of stored results goes through `parse`, so they all accept the same results.
"""

import codecs
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from explorer.core import host
from explorer.core.errors import ReadError, WriteError
from explorer.core.result import FORMAT, Result
from explorer.io import output_files

_OPENING = '{"format"'  # how every line starts
_OTHER_FORMATS = (".csv", ".npy", ".html", ".xlsx")
_LARGEST = 1e30  # far beyond any measurement, yet small enough that the ratio of two figures cannot overflow


@dataclass(frozen=True)
class StoredResults:
    results: list[Result]
    warning: str = ""  # names the damaged lines, which were left out
    appendable: bool = True  # False for UTF-16, and for a single JSON document as `--json` prints it


def read(path: Path, *, allow_empty: bool = True) -> StoredResults:
    """Reads a results file; see `parse`."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)  # a huge file of another kind is rejected without reading it all
            content = start + file.read() if b"{" in start or not start.strip() else start
    except OSError as error:
        raise ReadError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    return parse(content, str(path), allow_empty=allow_empty)


def parse(content: bytes, name: str, *, allow_empty: bool = True) -> StoredResults:
    """Returns the valid results in a file's content. A damaged line is left out, and named in the warning.

    Raises ReadError for a newer format and for a file that never held results. Without `allow_empty`, it also
    raises when no valid result is left.
    """
    encoding = "utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"  # PowerShell's > writes UTF-16
    text = content.decode(encoding, "replace")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    whole = _json(text)
    is_lines = not isinstance(whole, list) and (len(lines) == 1 or not isinstance(whole, dict))
    if is_lines:
        documents = [(number, _json(line)) for number, line in lines]
    else:
        documents = list(enumerate(whole if isinstance(whole, list) else [whole], 1))
    found = [(number, _result(document, name)) for number, document in documents]
    is_truncated = all(line.startswith(_OPENING) or _OPENING.startswith(line) for _, line in lines)
    if found and not any(result for _, result in found) and not is_truncated:
        raise ReadError(f"{name} is not a results file. Results files come from `sweep --out` and `run --json`.")
    valid = {number: result for number, result in found if result and _is_plausible(result)}
    warning = _warning(name, [number for number, _ in found if number not in valid], "line" if is_lines else "item")
    if not (valid or allow_empty):
        raise ReadError(f"{name} holds no results. {warning}".strip())
    return StoredResults(list(valid.values()), warning, is_lines and encoding != "utf-16")


def prepare(path: Path) -> list[Result]:
    """Returns the results saved so far. Raises if appending to the file would fail or would corrupt it."""
    output_files.require_writable(path)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise WriteError(f"{path} would hold JSON Lines. Name it {path.with_suffix('.jsonl')}.")
    contents = read(path) if path.exists() else StoredResults([])
    if not contents.appendable:
        raise WriteError(f"{path} is not JSON Lines in UTF-8, so it cannot be appended to. Choose another path.")
    return contents.results


def append(path: Path, result: Result) -> None:
    """Appends a result and flushes it to the disk. Several processes may append to one file at once."""
    line = json.dumps(result.to_dict(), separators=(",", ":"), allow_nan=False).encode() + b"\n"
    kept = "The results saved so far are safe, and the same sweep resumes from them. "
    with output_files.reporting_write_errors(path, kept), _locked(path), path.open("a+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            line = line if file.read(1) == b"\n" else b"\n" + line  # do not continue a truncated line
        while line:
            line = line[file.write(line) :]
        os.fsync(file.fileno())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Takes a lock if it can. Only Windows needs one, because an append is atomic on POSIX."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(path)))).hexdigest()[:16]
    with ExitStack() as stack:
        with suppress(OSError):  # includes a timeout, so that a suspended process cannot block a sweep
            stack.enter_context(FileLock(host.cache_folder() / "locks" / f"results-{name}", timeout=10))
        yield


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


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
    figures = result.model_dump(exclude={"params", "sweep", "advice"})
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
