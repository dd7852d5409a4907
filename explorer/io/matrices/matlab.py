"""MATLAB .mat files of versions 4 to 7. SciPy decodes the values.

SciPy's listing of variables fails on a file that holds a string or a table, and does not look inside structs. Its
decoder crashes the process on a damaged type code. So this module finds the variables, and passes SciPy one
validated array at a time.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TypeAlias

import scipy.io
import scipy.sparse

from explorer.core.arrays import HostArray
from explorer.io.matrices.base import ReadLog, Variable, dense, no_matrix, require_memory
from explorer.io.matrices.input_file import InputFile
from explorer.io.matrices.matlab_arrays import matlab_variable, to_complex

Element: TypeAlias = tuple[int, memoryview]  # a type code and its bytes

_HEADER_BYTES = 128
_START_BYTES = 4096  # enough for a variable's flags, size and name
_NUMBERS, _INT8, _INT32, _UINT32, _MATRIX, _COMPRESSED = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13}, 1, 5, 6, 14, 15
_COMPLEX, _LOGICAL = 0x800, 0x200
_CLASS_NAMES = "cell struct object char sparse double single int8 uint8 int16 uint16 int32 uint32 int64 uint64"
_CLASSES = dict(enumerate([*_CLASS_NAMES.split(), "function", "opaque"], start=1))  # by their code in the file


def entries(source: InputFile) -> Iterator[Variable]:
    header = source.open().read(_HEADER_BYTES)
    if b"\0" in header[:4]:
        return _version_4(source)
    if len(header) < _HEADER_BYTES:
        raise ValueError("its header is incomplete")
    return _Version5(source, header).entries()


def _version_4(source: InputFile) -> Iterator[Variable]:
    require_memory(2 * source.size, "it")
    # Read from memory, so that a damaged size field cannot cause a huge allocation. Version 4 has no compression.
    for name, value in scipy.io.loadmat(io.BytesIO(source.open().read()), chars_as_strings=False).items():
        kind = "char" if value.dtype.kind == "U" else "double"
        yield matlab_variable(name, kind, value.shape, value.dtype.kind == "c", partial(_as_array, value))


def _as_array(value: HostArray, log: ReadLog) -> HostArray:
    return dense(value, log) if scipy.sparse.issparse(value) else value


class _Version5:
    def __init__(self, source: InputFile, header: bytes) -> None:
        self.stream, self.size, self.header = source.open(), source.size, header
        self.order = "<" if header.endswith(b"IM") else ">"

    def entries(self) -> Iterator[Variable]:
        at = _HEADER_BYTES
        while at < self.size:
            self.stream.seek(at)
            code, length = struct.unpack(self.order + "II", self.stream.read(8))
            if code not in (_MATRIX, _COMPRESSED) or at + 8 + length > self.size:
                raise ValueError(f"no whole variable at byte {at}")
            fetch = partial(self._fetch, at + 8, length, code == _COMPRESSED)
            yield from self._variable(fetch(whole=False), partial(fetch, whole=True))
            at += 8 + length

    def _fetch(self, at: int, length: int, compressed: bool, whole: bool) -> memoryview:
        """Reads a variable's elements, or only their first bytes unless `whole` is set."""
        if whole:
            require_memory(length, "a variable in it")
        self.stream.seek(at)
        stored = self.stream.read(length if whole else min(length, _START_BYTES))
        if not compressed:
            return memoryview(stored)
        start = zlib.decompressobj().decompress(stored[:_START_BYTES], _START_BYTES)
        if not whole:
            return memoryview(start)[8:]
        (declared,) = struct.unpack_from(self.order + "I", start, 4)
        require_memory(2 * declared, "unpacking a variable in it")
        unpacker = zlib.decompressobj()
        unpacked = unpacker.decompress(stored, declared + 16)
        if not unpacker.eof:  # the checksum comes last
            raise ValueError("a compressed variable does not end")
        return memoryview(unpacked)[8:]

    def _elements(self, data: memoryview) -> Iterator[Element]:
        at = 0
        while at + 8 <= len(data):
            code, length = struct.unpack_from(self.order + "II", data, at)
            if code >> 16:  # up to four bytes share the tag's eight
                yield code & 0xFFFF, data[at + 4 : at + 4 + min(code >> 16, 4)]
                at += 8
            else:
                yield code, data[at + 8 : at + 8 + length]
                at += 8 + length + -length % 8

    def _integers(self, data: memoryview) -> tuple[int, ...]:
        return struct.unpack(f"{self.order}{len(data) // 4}i", data)

    def _variable(self, start: memoryview, whole: Callable[[], memoryview], name: str = "") -> Iterator[Variable]:
        (_, flag_bytes), (_, size), (_, stored_name) = islice(self._elements(start), 3)
        flags = self._integers(flag_bytes)[0]
        kind = _CLASSES[flags & 0xFF]
        if kind == "opaque":  # an opaque variable stores its name where others store their size
            yield no_matrix(name or str(size, "latin-1"), "an object")
            return
        name, shape = name or str(stored_name, "latin-1"), self._integers(size)
        if kind == "struct" and shape == (1, 1):
            yield from self._fields(whole(), name)
        elif name:  # the unnamed variable is MATLAB's workspace for objects
            kind = "logical" if flags & _LOGICAL else "double" if kind == "sparse" else kind
            yield matlab_variable(name, kind, shape, bool(flags & _COMPLEX), lambda log: self._decode(whole(), log))

    def _fields(self, data: memoryview, parent: str) -> Iterator[Variable]:
        elements = islice(self._elements(data), 3, None)
        (width,), names = self._integers(next(elements)[1]), next(elements)[1]
        for at, (_, field) in zip(range(0, len(names), width), elements, strict=True):
            name = f"{parent}.{str(names[at : at + width], 'latin-1').partition(chr(0))[0]}"
            if len(field):
                yield from self._variable(field, field.toreadonly, name)
            else:
                yield no_matrix(name, "empty")

    def _decode(self, data: memoryview, log: ReadLog) -> HostArray:
        (_, flag_bytes), (_, size), _, *parts = islice(self._elements(data), 8)
        flags, nzmax = self._integers(flag_bytes)
        indices = 2 if _CLASSES[flags & 0xFF] == "sparse" else 0
        if len(parts) != indices + 1 + bool(flags & _COMPLEX) or any(code not in _NUMBERS for code, _ in parts):
            raise ValueError("its values are not stored as numbers")
        # Decode the real and imaginary parts separately: SciPy rounds a complex double to single
        # if its real part is stored as int32.
        real_flags = memoryview(struct.pack(self.order + "ii", flags & ~_COMPLEX, nzmax))
        start = [(_UINT32, real_flags), (_INT32, size), (_INT8, memoryview(b"x")), *parts[:indices]]
        real, *imaginary = (self._by_scipy([*start, part]) for part in parts[indices:])
        array = _as_array(real, log)
        return to_complex(array, _as_array(imaginary[0], ReadLog())) if imaginary else array

    def _by_scipy(self, elements: list[Element]) -> HostArray:
        pieces: list[bytes | memoryview] = []
        for code, data in elements:
            pieces += [struct.pack(self.order + "II", code, len(data)), data, bytes(-len(data) % 8)]
        tag = struct.pack(self.order + "II", _MATRIX, sum(map(len, pieces)))
        array: HostArray = scipy.io.loadmat(io.BytesIO(b"".join([self.header, tag, *pieces])), mat_dtype=True)["x"]
        return array
