"""Results on disk: JSON Lines, one whole result a line, only ever appended to."""

import codecs
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from explorer.core import host
from explorer.core.errors import ExplorerError
from explorer.core.result import FORMAT, Result
from explorer.io import output_files

_OPENING = '{"format"'  # how every line starts
_OTHER_FORMATS = (".csv", ".npy", ".html", ".xlsx")


@dataclass(frozen=True)
class StoredResults:
    results: list[Result]
    warning: str = ""  # names the lines that were damaged, and left out
    appendable: bool = True  # not so one JSON document, as `--json` prints, nor UTF-16


def read(path: Path) -> StoredResults:
    try:
        with path.open("rb") as file:
            start = file.read(4096)  # a huge file of something else is rejected unread
            content = start + file.read() if b"{" in start or not start.strip() else start
    except OSError as error:
        raise ExplorerError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    return parse(content, str(path))


def parse(content: bytes, name: str) -> StoredResults:
    """A damaged line costs only itself. Rejects a newer format, and a file that never held results."""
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
    results = [result for _, result in found if result is not None]
    is_torn = all(line.startswith(_OPENING) or _OPENING.startswith(line) for _, line in lines)
    if found and not results and not is_torn:
        raise ExplorerError(f"{name} is not a results file. Those come from `sweep --out` and `run --json`.")
    damaged = [number for number, result in found if result is None]
    return StoredResults(
        results, _warning(name, damaged, "line" if is_lines else "item"), is_lines and encoding != "utf-16"
    )


def prepare(path: Path) -> list[Result]:
    """What the file holds so far. Rejects one that an append would fail on, or would spoil."""
    output_files.require_writable(path)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ExplorerError(f"{path} would hold JSON Lines. Name it {path.with_suffix('.jsonl')}.")
    contents = read(path) if path.exists() else StoredResults([])
    if not contents.appendable:
        raise ExplorerError(f"{path} is not JSON Lines in UTF-8, so it cannot be added to. Choose another path.")
    return contents.results


def append(path: Path, result: Result) -> None:
    """Safe beside other processes that append, and on the disk when it returns."""
    line = json.dumps(result.to_dict(), separators=(",", ":"), allow_nan=False).encode() + b"\n"
    kept = "What it holds is safe, and the same sweep resumes from there. "
    with output_files.reporting_write_errors(path, kept), _locked(path), path.open("a+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            line = line if file.read(1) == b"\n" else b"\n" + line  # a torn line must not take this one with it
        while line:
            line = line[file.write(line) :]
        os.fsync(file.fileno())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Windows needs the lock. POSIX appends a write whole, so a cache that cannot be written is no obstacle."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(path)))).hexdigest()[:16]
    with ExitStack() as stack:
        with suppress(OSError):  # a timeout too: a stopped process must not hold up a sweep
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
        raise ExplorerError(
            f"{name} has results in format {version}, and this GPU Explorer reads up to format {FORMAT}. "
            "Upgrade GPU Explorer to open it."
        )
    try:
        return Result.model_validate(document)
    except ValidationError as error:
        faults = error.errors()
    # A later version may add keys within a format.
    for *parents, key in (fault["loc"] for fault in faults if fault["type"] == "extra_forbidden"):
        holder: Any = document
        for step in parents:
            holder = holder[step]
        del holder[key]
    with suppress(ValidationError):
        return Result.model_validate(document)
    return None


def _warning(name: str, damaged: list[int], unit: str) -> str:
    if not damaged:
        return ""
    numbers = ", ".join(map(str, damaged[:5])) + (f" and {len(damaged) - 5:,} more" if len(damaged) > 5 else "")
    return f"{name}: left out {unit}{'s' * (len(damaged) > 1)} {numbers}, damaged or cut short."
