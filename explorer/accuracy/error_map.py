"""Builds the error map from the pieces of an output that were compared."""

import numpy as np

from explorer.core.arrays import Array, HostArray, to_host
from explorer.core.downsample import DisplayAxes, ErrorMap


class ErrorMapBuilder:
    """Collects each cell's worst error as pieces are compared."""

    def __init__(self, display: DisplayAxes) -> None:
        self._display = display
        self._worst, self._by_numpy = np.full(display.cells, np.nan), np.zeros(display.cells, bool)

    def add(self, index: tuple[HostArray, ...], error: Array, by_numpy: bool) -> None:
        display = self._display
        shown = [np.zeros(1, int)] * (2 - len(display.axes)) + [index[axis] for axis in display.axes]
        flat = error.transpose(display.page_axes + display.axes).reshape(-1, *map(len, shown))
        flat, cells = flat[0] if len(flat) == 1 else flat.max(axis=0), []
        for positions, step in zip(shown, display.step, strict=True):
            flat, touched = _cell_maxima(flat, positions // step)
            flat = flat.T
            cells.append(touched)
        where = np.ix_(*cells)
        self._worst[where] = np.fmax(self._worst[where], to_host(flat))
        self._by_numpy[where] |= by_numpy

    def finish(self) -> ErrorMap:
        return ErrorMap(self._display, self._worst, self._by_numpy)


def _cell_maxima(rows: Array, cells: HostArray) -> tuple[Array, HostArray]:
    """The maximum over each group of consecutive rows that fall in the same cell, and the indices of those cells."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    if isinstance(rows, np.ndarray):
        return np.maximum.reduceat(rows, starts), cells[starts]
    # CuPy has no maximum.reduceat, so gather the groups, and pad the short ones by repeating their last row.
    ends = np.append(starts[1:], len(cells))
    members = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
    return rows[members].max(axis=1), cells[starts]
