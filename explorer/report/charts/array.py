"""A Frame's cells as a curve or a heatmap, on axes that count the output's own elements."""

from typing import Any

import numpy as np

from explorer.core.arrays import Array
from explorer.core.downsample import DisplayAxes
from explorer.report.charts import style
from explorer.report.charts.style import Figure, Part, axis, packed

Colours = list[list[Any]]


def is_curve(frame: DisplayAxes) -> bool:
    return min(frame.rows, frame.cols) == 1


def centres(frame: DisplayAxes, side: int) -> Array:
    """The index at the middle of each cell, down the rows (side 0) or along the columns (side 1)."""
    step, count = frame.step[side], (frame.rows, frame.cols)[side]
    return np.minimum(np.arange(frame.cells[side]) * step + step // 2, count - 1)


def along(frame: DisplayAxes) -> Array:
    return centres(frame, 0 if frame.rows > 1 else 1)


def curve(frame: DisplayAxes, values: Array, name: str, colour: str, form: str = ".4g") -> Part:
    return {
        "type": "scatter",
        "mode": "lines+markers" if values.size <= 64 else "lines",
        "name": name,
        "x": packed(along(frame)),
        "y": packed(np.where(np.isfinite(values), values, np.nan).ravel()),
        "line": {"color": colour, "width": 1.2},
        "marker": {"size": 5},
        "hovertemplate": f"{name} at %{{x}}: %{{y:{form}}}<extra></extra>",
    }


def curve_figure(frame: DisplayAxes, traces: list[Part], y: Part) -> Figure:
    x = axis("frequency bin" if frame.look == "spectrum" else "index", showgrid=False, **_ticks(along(frame)))
    return style.figure(traces, x, {"exponentformat": "e", "nticks": 6, **y})


def heatmap(frame: DisplayAxes, values: Array, name: str, colours: Colours, form: str, **settings: Any) -> Part:
    (tall, wide), near = frame.step, "" if frame.step == (1, 1) else "near "
    return {
        "type": "heatmap",
        "z": packed(np.where(np.isfinite(values), values, np.nan)),
        "x0": (wide - 1) / 2,
        "dx": wide,
        "y0": (tall - 1) / 2,
        "dy": tall,
        "colorscale": colours,
        "colorbar": {
            "title": {"text": name, "side": "right"},
            "thickness": 8,
            "outlinewidth": 0,
            "exponentformat": "e",
            "nticks": 5,
            "xpad": 4,
            "ypad": 0,
        },
        "hoverongaps": False,
        "hovertemplate": f"{near}row %{{y:.0f}}, column %{{x:.0f}}<br>{name}: %{{z:{form}}}<extra></extra>",
        **settings,
    }


def heatmap_figure(frame: DisplayAxes, traces: list[Part]) -> Figure:
    across, down = ("frequency bin",) * 2 if frame.look == "spectrum" else ("column", "row")
    x = axis(across, range=[-0.5, frame.cols - 0.5], showgrid=False, **_ticks(range(frame.cols)))
    y = axis(down, range=[frame.rows - 0.5, -0.5], showgrid=False, **_ticks(range(frame.rows)))
    return style.figure(traces, x, y)


def marks(x: Array, y: Array, name: str, symbol: str, colour: str, size: int) -> Part:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": np.asarray(x).tolist(),
        "y": np.asarray(y).tolist(),
        "cliponaxis": False,
        "marker": {"symbol": symbol, "size": size, "color": colour, "line": {"color": colour, "width": 1.5}},
        "hovertemplate": f"{name}<extra></extra>",
    }


def cell_marks(frame: DisplayAxes, chosen: Array, name: str, symbol: str, colour: str, size: int) -> list[Part]:
    """A mark on each chosen cell (a spread of them, where they are thousands); on a curve, along zero."""
    rows, cols = (index[:: len(index) // 1500 + 1] for index in np.nonzero(chosen))
    if not len(rows):
        return []
    y, x = centres(frame, 0)[rows], centres(frame, 1)[cols]
    if is_curve(frame):
        x, y = x + y, np.zeros(len(x))
    return [marks(x, y, name, symbol, colour, size)]


def _ticks(indices: Any) -> Part:
    """Whole numbers only."""
    return {"dtick": 1} if len(indices) <= 8 else {"nticks": 6}
