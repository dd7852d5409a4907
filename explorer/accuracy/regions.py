"""Finds the rows, columns or batch entries to which an output's wrong elements are confined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from explorer.core.arrays import HostArray, Shape
from explorer.core.downsample import DisplayAxes

Index = tuple[HostArray, ...]  # for each axis of the output, the sorted indices to take
_DENSE = 0.5  # the share of a region that must be marked


@dataclass(frozen=True)
class Span:
    """Consecutive positions along one axis of the output."""

    axis: int
    start: int
    stop: int


@dataclass(frozen=True)
class Region:
    """The elements that are in all of the spans or, with `is_union`, in any of them."""

    spans: tuple[Span, ...]
    is_union: bool = False

    def mask(self, index: Index) -> HostArray:
        grid = np.ix_(*index)
        inside = np.broadcast_arrays(*((s.start <= grid[s.axis]) & (grid[s.axis] < s.stop) for s in self.spans))
        return np.broadcast_to((np.any if self.is_union else np.all)(inside, axis=0), tuple(map(len, index)))

    def edges(self, index: Index) -> Iterator[tuple[int, int, int]]:
        """(axis, start, stop) for the positions beside a span that were not looked at, and may belong to it."""
        for span in self.spans:
            along = index[span.axis]
            before, after = along[along < span.start], along[along >= span.stop]
            if len(before) and before[-1] + 1 < span.start:
                yield span.axis, int(before[-1]) + 1, span.start
            if len(after) and after[0] > span.stop:
                yield span.axis, span.stop, int(after[0])

    def words(self, display: DisplayAxes, index: Index) -> str:
        about = "roughly " * any(self.edges(index))
        return about + (" and " if self.is_union else " of ").join(_span_words(span, display) for span in self.spans)


def region_of(mask: HostArray, index: Index, shape: Shape) -> Region | None:
    """The box, or the last rows and columns, that holds every marked element and is mostly marked.

    It is None if there is no such region, or if the region is the whole output.
    """
    if not mask.any():
        return None
    axes = range(mask.ndim)
    marked = [index[axis][mask.any(axis=tuple(other for other in axes if other != axis))] for axis in axes]
    box = [Span(axis, int(at[0]), int(at[-1]) + 1) for axis, at in enumerate(marked)]
    candidates = [Region(tuple(span for span in reversed(box) if span.stop - span.start < shape[span.axis]))]
    if mask.ndim > 1:
        candidates.insert(0, _last_rows_and_columns(mask, index, shape))
    for region in candidates:
        if region.spans:
            inside = region.mask(index)
            if not (mask & ~inside).any() and mask[inside].mean() > _DENSE:
                return region
    return None


def _last_rows_and_columns(mask: HostArray, index: Index, shape: Shape) -> Region:
    """From the first row and the first column that are marked nearly throughout. It has no spans if there are none."""
    flat, rows = np.asarray(mask.reshape(-1, *mask.shape[-2:]).any(axis=0)), mask.ndim - 2
    clean_rows, clean_cols = (int(np.argmax(flat.mean(axis) > 0.9)) for axis in (1, 0))
    strips = flat[:clean_rows, clean_cols:], flat[clean_rows:, :clean_cols]
    if min(clean_rows, clean_cols) < 2 or min(strip.mean() for strip in strips) <= _DENSE:
        return Region(())
    starts = (rows, clean_rows), (rows + 1, clean_cols)
    return Region(tuple(Span(axis, int(index[axis][at]), shape[axis]) for axis, at in starts), is_union=True)


def _span_words(span: Span, display: DisplayAxes) -> str:
    one, many = _nouns(span.axis, display)
    count, length = span.stop - span.start, display.shape[span.axis]
    positions = f"{span.start}" if count == 1 else f"{span.start} to {span.stop - 1}"
    if span.stop < length and span.start > 0:
        return f"{one if count == 1 else many} {positions}"
    return f"the {'last' if span.start else 'first'} {one if count == 1 else f'{count} {many}'} ({positions})"


def _nouns(axis: int, display: DisplayAxes) -> Sequence[str]:
    if axis in display.axes and len(display.axes) == 1:
        return "element", "elements"
    if axis in display.axes:
        return ("row", "rows") if axis == display.axes[0] else ("column", "columns")
    if len(display.page_axes) == 1:
        return "batch entry", "batch entries"
    return f"position on axis {axis}", f"positions on axis {axis}"
