"""The corner of an array, as a small table."""

import re

from explorer.core.arrays import Array, to_host
from explorer.ui.widgets.basic import Markup, tag

SIDE = 4  # a longer side gives its last place to an ellipsis


def preview(array: Array) -> Markup:
    """Of a batch, the first matrix. Only the cells that are shown are read."""
    if array.size == 0:
        return Markup()
    matrix = array[(0,) * (array.ndim - 2)] if array.ndim >= 2 else array.reshape(1, -1)
    height, columns = (side if side <= SIDE else SIDE - 1 for side in matrix.shape)
    columns = min(columns, 2) if array.dtype.kind == "c" else columns
    more = [tag("td", "gx-more", "…")] * (matrix.shape[1] > columns)
    rows = [
        tag("tr", "", *(tag("td", "", _number(value), title=str(value)) for value in row), *more)
        for row in to_host(matrix[:height, :columns]).tolist()
    ]
    if matrix.shape[0] > height:
        rows.append(tag("tr", "gx-more", *[tag("td", "", "⋮")] * columns))
    return tag("table", "gx-preview", *rows)


def _number(value: complex) -> str:
    if isinstance(value, complex):
        return f"{_real(value.real)}{_real(value.imag, '+')}j"
    return _real(value)


def _real(value: float, sign: str = "") -> str:
    """With as many digits as a cell has room for."""
    spellings = [f"{float(value):{sign}.{digits}g}" for digits in (5, 4, 3, 2)]
    spellings = [re.sub(r"e\+?(-?)0?", r"e\1", text).replace("nan", "NaN") for text in spellings]
    return next((text for text in spellings if len(text.lstrip("+-")) <= 6), spellings[-1])
