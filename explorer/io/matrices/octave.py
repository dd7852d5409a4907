"""Octave's text format, which its `save` writes by default: variables under '# name:' and '# type:' lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from explorer.core.arrays import HostArray, Shape
from explorer.io.matrices.base import ReadLog, Variable, no_matrix, require_memory
from explorer.io.matrices.input_file import InputFile
from explorer.io.matrices.layout import TableLayout
from explorer.io.matrices.matlab_arrays import DTYPES, matlab_variable
from explorer.io.matrices.table import TableReader

_KEY = re.compile(r"[#%] (\w+): (.*)")
_NUMERIC = re.compile(r"(global )?(sparse |float |u?int\d+ )?(complex |bool )?(diagonal )?(matrix|scalar)|bool")


@dataclass
class _OctaveVariable:
    keys: dict[str, str]
    first: int = 0  # the number of the first of `lines`
    lines: list[str] = field(default_factory=list)


def entries(source: InputFile) -> Iterator[Variable]:
    require_memory(4 * source.size, "it")
    for saved in _variables(source):
        name, kind = saved.keys["name"], saved.keys.get("type", "")
        if _NUMERIC.fullmatch(kind):
            shape = _shape(saved)
            yield matlab_variable(name, _class(kind), shape, "complex" in kind, partial(_values, saved, shape))
        elif kind.endswith("range"):
            yield _range(name, saved)
        else:
            yield no_matrix(name, "text" if "string" in kind else f"an Octave {kind}")


def _variables(source: InputFile) -> list[_OctaveVariable]:
    """Lists every variable, including the fields of structs. A repeated name gets a number."""
    found: list[_OctaveVariable] = []
    names: dict[str, int] = {}
    for first, lines in source.blocks():
        for number, line in enumerate(lines, first):
            key = _KEY.match(line)
            if key and key[1] == "name":
                name = key[2].strip()
                names[name] = names.get(name, 0) + 1
                found.append(_OctaveVariable({"name": name if names[name] == 1 else f"{name}#{names[name]}"}))
            elif found and key and not found[-1].lines:
                found[-1].keys[key[1]] = key[2].strip()
            elif found:
                found[-1].first = found[-1].first or number
                found[-1].lines.append(line)
    return found


def _class(kind: str) -> str:
    words = kind.split()
    if "bool" in words:
        return "logical"
    return "single" if "float" in words else next((word for word in words if word in DTYPES), "double")


def _shape(saved: _OctaveVariable) -> Shape:
    if "ndims" in saved.keys:
        return tuple(map(int, saved.lines[0].split()))
    if saved.keys["type"].endswith("matrix"):
        return int(saved.keys["rows"]), int(saved.keys["columns"])
    return 1, 1


def _table(saved: _OctaveVariable, width: int, log: ReadLog, skip: int = 0) -> HostArray:
    reader = TableReader(TableLayout(saved.first + skip, width), log, suggest_options=False)
    return reader.read([(saved.first, saved.lines)])


def _values(saved: _OctaveVariable, shape: Shape, log: ReadLog) -> HostArray:
    kind = saved.keys["type"]
    if "ndims" in saved.keys:
        return _table(saved, 1, log, skip=1).reshape(shape, order="F")
    if "sparse" in kind:
        table = _table(saved, 3, log).reshape(int(saved.keys["nnz"]), 3)
        rows, cols, values = table[:, 0].real.astype(int) - 1, table[:, 1].real.astype(int) - 1, table[:, 2]
    elif "diagonal" in kind:
        rows = cols = np.arange(min(shape))
        values = _table(saved, 1, log).reshape(len(rows))
    else:
        return _table(saved, shape[1], log).reshape(shape)
    array = np.zeros(shape, values.dtype)
    array.flat[np.ravel_multi_index((rows, cols), shape)] = values
    log.notes.append(f"Made dense from a {kind}.")
    return array


def _range(name: str, saved: _OctaveVariable) -> Variable:
    base, limit, step = map(float, saved.lines[1].split()[:3])
    # The slack keeps the last point of 0:0.1:0.3, as Octave does.
    count = max(0, int(np.floor((limit - base) / step * (1 + 3 * np.finfo(float).eps))) + 1) if step else 0
    return matlab_variable(name, "double", (1, count), False, lambda log: base + step * np.arange(count))
