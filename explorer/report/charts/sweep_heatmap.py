"""A measure over two swept parameters, as a heatmap of each point's primary method."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.analysis import metrics
from explorer.analysis.ranking import rank
from explorer.core import units
from explorer.core.records import MethodResult
from explorer.core.result import Result
from explorer.report.charts import style
from explorer.report.charts.measures import Measure
from explorer.report.charts.style import Figure, Palette, Part, axis, text

# Translucent, so that the page's own ink can be read on every cell, light or dark.
_BLUE = [[0, "rgba(43,127,212,0.06)"], [1, "rgba(43,127,212,0.72)"]]
_SCALES = {
    "time": _BLUE,
    "rate": [[0, "rgba(0,158,115,0.06)"], [1, "rgba(0,158,115,0.72)"]],
    "error": [[0, "rgba(132,112,214,0.06)"], [1, "rgba(132,112,214,0.75)"]],
    "speedup": [[0, "rgba(213,94,0,0.72)"], [0.5, "rgba(213,94,0,0.1)"], [0.5, "rgba(43,127,212,0.1)"], _BLUE[1]],
}
_MAX_LABELLED = (12, 12)  # rows and columns; beyond them a cell's figure is shown on hovering

Cell = tuple[float | None, str]  # its shade, and its words


@dataclass(frozen=True)
class HeatmapGrid:
    axes: Mapping[str, Sequence[Any]]  # across, then down
    cells: Mapping[tuple[str, str], tuple[int, Result]]  # by the reprs of the two values: a result and its index

    @property
    def sizing(self) -> tuple[str, ...]:
        columns, rows = map(len, self.axes.values())
        needs = {"dense": columns > 3, "wide": 7 < columns <= _MAX_LABELLED[1], "tall": rows > 6}
        return tuple(name for name, needed in needs.items() if needed)


def measure_map(grid: HeatmapGrid, measure: Measure) -> Figure | None:
    """Shades are logarithmic. For a speed-up they diverge from 1×."""

    def cell(result: Result, method: MethodResult) -> Cell:
        reading = measure.read(result, method)
        if reading is None:
            return None, "–"
        return math.log10(reading[0]) if reading[0] else None, measure.words(reading[0])

    trace: Part = _heatmap(grid, cell) | {"colorscale": _SCALES[measure.name]}
    shades = [shade for row in trace["z"] for shade in row if shade is not None]
    if not shades:
        return None
    low, high = min(shades), max(shades)
    # Noise must not fill the whole scale.
    reach = max(-low, high, 0.3)
    low, high = (-reach, reach) if measure.name == "speedup" else (low, max(high, low + 0.3))
    ticks = [low, (low + high) / 2, high]
    bar = {"thickness": 8, "outlinewidth": 0, "xpad": 4, "ypad": 4, "tickvals": ticks}
    bar["ticktext"] = [measure.words(10**tick) for tick in ticks]
    return _figure(grid, trace | {"zmin": low, "zmax": high, "colorbar": bar})


def winners_map(grid: HeatmapGrid, palette: Palette) -> Figure | None:
    """Each cell in the colour of its best method."""
    names = list(dict.fromkeys(result.best for _, result in grid.cells.values() if result.best))
    if not names:
        return None

    def cell(result: Result, method: MethodResult) -> Cell:
        ranks = {rank(time, method.time).outcome for _, time in metrics.alternatives(result, method) if method.time}
        suffix = " (noisy)" if "noisy" in ranks else " (tie)" * ("tie" in ranks)
        return (names.index(result.best) + 0.5, method.name[:12] + suffix) if result.best else (None, "none")

    trace = _heatmap(grid, cell)
    steps = [[(at + edge) / len(names), palette[name]] for at, name in enumerate(names) for edge in (0, 1)]
    scale = [[at, _translucent(str(colour))] for at, colour in steps]
    return _figure(grid, trace | {"colorscale": scale, "zmin": 0, "zmax": len(names), "showscale": False})


def _heatmap(grid: HeatmapGrid, cell: Callable[[Result, MethodResult], Cell]) -> Part:
    (x, across), (y, down) = grid.axes.items()

    def fill(row: Any, column: Any) -> tuple[float | None, str, str, int | None]:
        index, result = grid.cells.get((repr(column), repr(row)), (None, None))
        if result is None:
            return None, "", "", None
        method, place = metrics.primary_method(result), text(units.settings({x: column, y: row}), 60)
        if method is None or method.time is None:
            return None, "✕", f"{place}<br>Not run: {text((method or result.methods[0]).reason, 70)}", index
        shade, words = cell(result, method)
        flag = "" if method.status in ("ok", "unchecked") else f" ({method.status})"
        hover = f"{place}<br>{text(metrics.title(method), 60)}: <b>{text(words, 40)}</b>{flag}"
        return shade, text(words, 20).replace(" ", "<br>") + "!" * bool(flag), hover, index

    table = [[fill(row, column) for column in across] for row in down]
    z, words, hovers, indices = ([[entry[part] for entry in row] for row in table] for part in range(4))
    labelled = len(down) <= _MAX_LABELLED[0] and len(across) <= _MAX_LABELLED[1]
    return {
        "type": "heatmap",
        "z": z,
        "x": list(range(len(across))),
        "y": list(range(len(down))),
        "customdata": indices,
        "hovertext": hovers,
        "hoverinfo": "text",
        "xgap": 2 * labelled,
        "ygap": 2 * labelled,
        **({"text": words, "texttemplate": "%{text}"} if labelled else {}),
    }


def _figure(grid: HeatmapGrid, trace: Part) -> Figure:
    return style.figure([trace], *(_axis(name, values) for name, values in grid.axes.items()))


def _axis(name: str, values: Sequence[Any]) -> Part:
    ticks = list(range(0, len(values), -(-len(values) // 12)))
    words = style.labels([units.setting(values[tick]) for tick in ticks])
    ends = [-0.5, len(values) - 0.5]
    return axis(text(name, 40), type="linear", tickvals=ticks, ticktext=words, range=ends, showgrid=False)


def _translucent(colour: str) -> str:
    return f"rgba({','.join(str(part) for part in bytes.fromhex(colour[1:]))},0.6)"
