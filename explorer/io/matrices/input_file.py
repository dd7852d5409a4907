"""Finds an input file, and gives its bytes or lines, decompressing gzip if necessary."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TypeAlias, cast

from explorer.core.errors import ReadError
from explorer.core.progress import advance
from explorer.io.matrices.base import require_memory
from explorer.io.matrices.options import ReadOptions

LineBlock: TypeAlias = tuple[int, list[str]]  # the first line's number, and the lines without their ends

BLOCK_BYTES = 1 << 18
_PROBE_BYTES = 1 << 24
# A small gzip file can unpack to gigabytes of text that holds no values, so these limits apply to gzip only.
_MAX_LINE_CHARS = 64_000_000
_MAX_FILLER_LINES, _MAX_FILLER_CHARS = 1_000_000, 16_000_000  # more than the file's other lines and characters
_FILLER = re.compile(r"\n(?:[^\w\n]*+(?=\n)|[^\S\n]*+(?:[#%!]|//|```).*)")  # an empty line or a comment
_UNPACK = "If the file is right, unpack it, and give that file."
_VALUES = re.compile(r"[-+.\s(\[]*\d[-+.,;:\d\s()\[\]eEijx]*")  # 3,2,1,0 or [1 2; 3 4], typed in place of a path


def locate(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Splits 'file.mat:name' into the file and the variable. An existing path that has a colon is not split."""
    text = os.fspath(path)
    file, name = Path(os.path.expanduser(text)), None  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not os.path.exists(file):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        for colon in (at for at in reversed(range(len(text))) if text[at] == ":"):
            if os.path.isfile(before := os.path.expanduser(text[:colon])):  # noqa: PTH111, PTH113
                return Path(before), text[colon + 1 :] or None
        where = "" if file.is_absolute() else f" in {Path.cwd()}"
        raise ReadError(f"There is no file {text!r}{where}. {_hint(text)}")
    if not file.is_file():
        kind = "a folder" if file.is_dir() else "a pipe or a device"
        raise ReadError(f"{text!r} is {kind}. Give the path of a file.")
    return file, name


def _hint(missing: str) -> str:
    if not _VALUES.fullmatch(missing):
        return "Check the path."
    return (
        "The command takes operands only as files. Write the values to a file, one row per line, as "
        "`echo 3 2 1 0 > values.txt` does, and give its name. In Python, give a list or an array, not text."
    )


def _unpacked_size(file: IO[bytes], size: int) -> int:
    """Estimates a gzip file's unpacked size from its start, because the size that gzip records wraps at 4 GiB."""
    file.seek(0)
    start, unpacker = file.read(BLOCK_BYTES), zlib.decompressobj(wbits=31)
    made = len(unpacker.decompress(start, _PROBE_BYTES))
    used = len(start) - len(unpacker.unconsumed_tail) - len(unpacker.unused_data)
    return size * made // max(used, 1)


def _limit_filler(blocks: Iterator[LineBlock]) -> Iterator[LineBlock]:
    """Passes the blocks on, until the empty lines and comments far outweigh the other lines."""
    excess_lines = excess_chars = 0
    for block in blocks:
        text = "\n".join(["", *block[1], ""])
        others, count = _FILLER.subn("", text)
        excess_lines += 2 * count - len(block[1])
        excess_chars += len(text) - 2 * len(others)
        if excess_lines > _MAX_FILLER_LINES or excess_chars > _MAX_FILLER_CHARS:
            raise ReadError(
                "it is mostly empty lines or comments, past the limit for a gzipped file of "
                f"{_MAX_FILLER_LINES:,} such lines or {_MAX_FILLER_CHARS:,} characters. {_UNPACK}"
            )
        yield block


class InputFile(ExitStack):
    """An open file. Contexts that a reader enters on this stack are closed with the file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__()
        self.path, self.options = path, options
        self.size = path.stat().st_size  # an estimate, if the file is gzipped
        with path.open("rb") as file:
            self.gzipped = file.read(2) == b"\x1f\x8b"
            if self.gzipped:
                self.size = _unpacked_size(file, self.size)
                require_memory(self.size, "judging by its start, the unpacked file", "Unpack it, and give that file.")

    def open(self) -> IO[bytes]:
        """Opens a new stream at the start of the decompressed contents."""
        file = self.enter_context(self.path.open("rb"))
        return cast(IO[bytes], self.enter_context(gzip.GzipFile(fileobj=file))) if self.gzipped else file

    def blocks(self) -> Iterator[LineBlock]:
        """Yields the text in blocks of whole lines. Any kind of line ending is accepted."""
        return _limit_filler(self._blocks()) if self.gzipped else self._blocks()

    def _blocks(self) -> Iterator[LineBlock]:
        number, done = 1, 0
        unfinished: list[str] = []
        for text in self._text():
            done += len(text)
            advance(min(done, self.size), self.size)
            *lines, rest = text.split("\n")
            if lines:
                lines[0] = "".join([*unfinished, lines[0]])
                unfinished.clear()
                yield number, lines
                number += len(lines)
            unfinished.append(rest)
            if len(unfinished) % 64 == 0:
                # Assume that such a long line fills a gzipped file, so that a gzip bomb is rejected before unpacking.
                length = self.size if self.gzipped else BLOCK_BYTES * len(unfinished)
                require_memory(16 * length, f"line {number}, which is very long,")
            if self.gzipped and BLOCK_BYTES * (len(unfinished) - 1) > _MAX_LINE_CHARS:
                raise ReadError(
                    f"line {number} is longer than the limit for a gzipped file, {_MAX_LINE_CHARS:,} characters. "
                    + _UNPACK
                )
        if any(unfinished):
            yield number, ["".join(unfinished)]

    def _text(self) -> Iterator[str]:
        encoding = self.options.encoding or json.detect_encoding(self.open().read(4))  # UTF-8, -16 or -32
        # A byte that does not decode is harmless in a name, and is reported like any typo in a number.
        stream = self.enter_context(io.TextIOWrapper(self.open(), encoding, errors="replace"))
        while text := stream.read(BLOCK_BYTES):
            if "\0" in text:
                raise ReadError(
                    "it holds binary data, so it is damaged, or is not a text table, .npy, .npz, .mat, .mtx, "
                    ".xlsx or .wav file. Raw values, as written by tofile or fwrite, have no shape or dtype: "
                    "read them with numpy.fromfile, reshape them, and save them with numpy.save."
                )
            yield text.replace("\ufeff", "")  # concatenated files have byte order marks in the middle
