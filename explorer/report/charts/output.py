"""The answer and its error: numbers when small, otherwise a heatmap, a curve or a spectrum."""

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array
from explorer.core.downsample import DisplayAxes, ErrorMap, Thumbnail
from explorer.report.charts import array
from explorer.report.charts.style import ALARM, GREY, Figure, Part, axis

FLOOR_DB = 160  # below the peak: an exact zero has no logarithm
ZIGZAG = 0.1  # a curve whose sign changes at more of its cells than this is noise, not a shape

_SIGNED = [[0, "#2b7fd4"], [0.5, "rgba(150,150,150,0.08)"], [1, "#d55e00"]]
_TINTED = [[0, "rgba(43,127,212,0.45)"], [0.5, "rgba(150,150,150,0.08)"], [1, "rgba(213,94,0,0.45)"]]
_MAGNITUDE = [[0, "#16294d"], [0.35, "#23679a"], [0.7, "#4fb8b0"], [1, "#eef6c8"]]
_ERROR = [[0, "rgba(132,112,214,0.08)"], [0.5, "rgba(132,112,214,0.75)"], [0.8, "#c8559f"], [1, "#f59e42"]]


def output_chart(thumbnail: Thumbnail, page: int, colour: str) -> Figure:
    """One of the pictured batch entries. Cells that hold NaN or an infinity are crossed."""
    frame, values = thumbnail.frame, thumbnail.values[page]
    if _as_numbers(thumbnail):
        return _numbers(frame, values)
    broken = array.cell_marks(frame, ~np.isfinite(values), "NaN or infinite", "x-thin", ALARM, 6)
    if array.is_curve(frame):
        traces, title = _curves(frame, values, colour)
        chart = array.curve_figure(frame, traces + broken, axis(title))
        chart["layout"]["showlegend"] = len(traces) > 1
        return chart
    if frame.look == "spectrum":
        trace = array.heatmap(frame, _decibels(values), "magnitude (dB)", _MAGNITUDE, ".1f")
    elif frame.step == (1, 1) and not np.iscomplexobj(values):
        trace = array.heatmap(frame, values, "value", _SIGNED, ".5g", zmid=0)
    else:
        trace = array.heatmap(frame, np.abs(values), "magnitude", _MAGNITUDE, ".5g")
    return array.heatmap_figure(frame, [trace, *broken])


def output_caption(thumbnail: Thumbnail) -> str:
    frame = thumbnail.frame
    shape = f"length {frame.shape[0]:,}" if len(frame.shape) == 1 else units.shape(frame.shape)
    return shape + ("" if frame.step == (1, 1) else f" · largest of each {_cell(frame)}")


def error_chart(errors: ErrorMap, colour: str) -> Figure:
    """Each cell's worst error. Blank cells were not compared; ticks mark those that NumPy itself checked."""
    frame, worst = errors.frame, errors.worst
    top = float(worst[np.isfinite(worst)].max(initial=0))
    marks = _numpy_marks(errors)
    marks += array.cell_marks(frame, np.isinf(worst), "wrongly NaN or infinite", "x-thin", ALARM, 6)
    if array.is_curve(frame):
        trace = array.curve(frame, worst, "error", colour, ".2e")
        if np.isnan(worst).any():
            trace |= {"mode": "markers", "marker": {"size": 3, "color": colour}}
        y = axis("absolute error", range=[0, 1.1 * top or 1], showticklabels=top > 0)
        chart = array.curve_figure(frame, [trace, *marks], y)
    else:
        scale = {"zmin": 0, "zmax": top or 1, "showscale": top > 0}
        trace = array.heatmap(frame, worst, "absolute error", _ERROR, ".2e", **scale)
        chart = array.heatmap_figure(frame, [trace, *marks])
    if top == 0 and not np.isinf(worst).any():
        words = "Nothing was compared" if np.isnan(worst).all() else "No error in any compared element"
        middle = {"x": 0.5, "y": 0.5, "xref": "paper", "yref": "paper", "showarrow": False}
        chart["layout"]["annotations"] = [{"text": words, **middle}]
    return chart


def error_caption(errors: ErrorMap) -> str:
    frame, parts = errors.frame, []
    if frame.step != (1, 1):
        parts.append(f"worst of each {_cell(frame)}")
    if frame.page_count > 1:
        parts.append(f"over all {frame.page_count:,} entries")
    if not errors.by_numpy.all():
        parts.append("ticks: compared with NumPy")
    if np.isnan(errors.worst).any():
        parts.append("blank: not compared")
    return " · ".join(parts) or "each element"


def _cell(frame: DisplayAxes) -> str:
    return f"{max(frame.step):,} elements" if array.is_curve(frame) else f"{units.shape(frame.step)} block"


def _as_numbers(thumbnail: Thumbnail) -> bool:
    return thumbnail.frame.rows <= (4 if np.iscomplexobj(thumbnail.values) else 8) and thumbnail.frame.cols <= 8


def _numbers(frame: DisplayAxes, values: Array) -> Figure:
    digits = 5 if frame.cols <= 4 else 3
    if np.iscomplexobj(values):
        words = [[f"{z.real:.{digits}g}<br>{z.imag:+.{digits}g}j" for z in row] for row in values]
        values = np.abs(values)
    else:
        words = [[f"{value:.{digits}g}" for value in row] for row in values]
    shades = np.where(np.isfinite(values), values, 0)
    reach = float(np.abs(shades).max()) or 1
    trace = array.heatmap(frame, shades, "value", _TINTED, "", zmin=-reach, zmax=reach, showscale=False)
    trace |= {"text": words, "texttemplate": "%{text}", "xgap": 2, "ygap": 2, "hoverinfo": "skip"}
    del trace["hovertemplate"]
    return array.heatmap_figure(frame, [trace])


def _curves(frame: DisplayAxes, values: Array, colour: str) -> tuple[list[Part], str]:
    if frame.look == "spectrum":
        return [array.curve(frame, _decibels(values), "dB", colour, ".1f")], "magnitude (dB)"
    if np.iscomplexobj(values):
        imaginary = array.curve(frame, values.imag, "imaginary", "#a9b8cf")
        return [imaginary, array.curve(frame, values.real, "real", colour)], "value"
    if frame.step != (1, 1) and np.mean(np.diff(values.ravel() < 0)) > ZIGZAG:
        # Peaks of either sign would zigzag across a gap in which most of the elements really lie.
        return [array.curve(frame, np.abs(values), "magnitude", colour)], "magnitude"
    return [array.curve(frame, values, "value", colour)], "value"


def _decibels(values: Array) -> Array:
    magnitude = np.abs(values)
    peak = float(magnitude[np.isfinite(magnitude)].max(initial=0)) or 1.0
    with np.errstate(divide="ignore"):
        return np.maximum(20 * np.log10(magnitude), 20 * np.log10(peak) - FLOOR_DB)


def _numpy_marks(errors: ErrorMap) -> list[Part]:
    """Ticks at the edges for whole rows and columns of cells, which leaves the map itself readable."""
    frame, seen, name = errors.frame, errors.by_numpy, "compared with NumPy"
    if seen.all():
        return []
    if array.is_curve(frame):
        return array.cell_marks(frame, seen, name, "line-ns", GREY, 6)
    rows, cols = seen.all(axis=1), seen.all(axis=0)
    y, x = array.centres(frame, 0)[rows], array.centres(frame, 1)[cols]
    return [
        array.marks(np.full(len(y), -0.5), y, name, "line-ew", GREY, 6),
        array.marks(x, np.full(len(x), -0.5), name, "line-ns", GREY, 6),
        *array.cell_marks(frame, seen & ~rows[:, None] & ~cols, name, "line-ns", GREY, 2),
    ]
