"""A measure along one swept parameter: a line for each method, device or value of a second parameter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import pstdev
from typing import Any

from explorer.analysis import metrics
from explorer.analysis.crossovers import Finding
from explorer.analysis.grouping import is_ordered, position
from explorer.core import units
from explorer.core.records import MethodResult
from explorer.core.result import Result
from explorer.report.charts import style
from explorer.report.charts.measures import Measure, Reading
from explorer.report.charts.style import ALARM, GREY, Figure, Part, axis, text

_MAX_TICKS = 9


@dataclass(frozen=True)
class LinePoint:
    """A line's point at one value of the swept parameter."""

    value: Any
    index: int  # of the result, which a click on the point gives back
    result: Result
    method: MethodResult | None


@dataclass(frozen=True)
class Line:
    title: str
    colour: str
    points: tuple[LinePoint, ...]
    dash: str = "solid"
    measures: tuple[str, ...] = ("time", "rate", "error")  # the charts that show this line


class SweepAxis:
    """The x axis: logarithmic where the values are spaced so, and evenly spaced where they are not quantities."""

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.name, self._values = name, values
        places = [position(value) or 0.0 for value in values]
        self.numeric = is_ordered(name, values) and len(set(places)) == len(places) > 1
        places = places if self.numeric else list(map(float, range(len(values))))
        self._places = dict(zip(map(repr, values), places, strict=True))
        self.log = self.numeric and places[0] > 0 and _unevenness(list(map(math.log, places))) < _unevenness(places)

    def place(self, value: Any) -> float:
        return self._places[repr(value)]

    def drawn(self, place: float) -> float:
        """Ranges and annotations take the logarithm on a logarithmic axis."""
        return math.log10(place) if self.log else place

    def axis(self) -> Part:
        low, high = (self.drawn(self.place(self._values[end])) for end in (0, -1))
        margin, ticks = 0.04 * (high - low) if self.numeric else 0.5, [self._values[0]]
        for value in self._values[1:]:
            if self.drawn(self.place(value)) - self.drawn(self.place(ticks[-1])) >= (high - low) / (_MAX_TICKS + 0.5):
                ticks.append(value)
        return axis(
            text(self.name, 40),
            type="log" if self.log else "linear",
            range=[low - margin, high + margin],
            tickvals=list(map(self.place, ticks)),
            ticktext=style.labels([units.setting(value) for value in ticks]),
            showgrid=False,
        )


def curves_chart(lines: Sequence[Line], x_axis: SweepAxis, measure: Measure) -> Figure | None:
    """Bands span the 10th to the 90th percentile. A hollow point is an estimate, and a cross is not `ok`."""
    lines = [line for line in lines if measure.name in line.measures]
    readings = [[_reading(measure, point) for point in line.points] for line in lines]
    seen = [reading for row in readings for reading in row if reading]
    if not seen:
        return None
    bands, traces = [], []
    for number, (line, row) in enumerate(zip(lines, readings, strict=True)):
        # Side by side, where each value has room of its own.
        shift = 0.0 if x_axis.numeric else 0.5 * ((number + 0.5) / len(lines) - 0.5)
        if any(row):
            traces.append(_trace(line, row, x_axis, measure, shift))
            bands += [_band(line, row, x_axis)] if x_axis.numeric and any(r and r[1] < r[2] for r in row) else []
    _widen_hidden_lines(traces)
    return style.figure([*bands, *traces], x_axis.axis(), _y_axis(measure, seen), hoverdistance=30)


def mark_findings(chart: Figure, x_axis: SweepAxis, findings: Sequence[Finding]) -> None:
    """Draws a numbered line at each crossover. Numbers that would collide are set one below the other."""
    low, high = chart["layout"]["xaxis"]["range"]
    shapes, labels = [], []
    taken: list[float] = []
    for number, finding in enumerate(findings, 1):
        midway = (x_axis.place(finding.before) + x_axis.place(finding.after)) / 2
        at = finding.at if x_axis.numeric and finding.at else midway
        row = sum(abs(x_axis.drawn(at) - other) < 0.06 * (high - low) for other in taken)
        taken.append(x_axis.drawn(at))
        line = {"color": GREY, "width": 1, "dash": "dot"}
        shapes.append({"type": "line", "x0": at, "x1": at, "y0": 0, "y1": 1, "yref": "paper", "line": line})
        badge = {"text": f"<b>{number}</b>", "bgcolor": "#5f7391", "font": {"color": "#fff"}, "width": 14, "height": 14}
        labels.append({"x": taken[-1], "y": 1, "yref": "paper", "yshift": 6 - 20 * row, "showarrow": False, **badge})
    chart["layout"] |= {"shapes": shapes, "annotations": labels}


def mark_missing(chart: Figure, x_axis: SweepAxis, points: Sequence[LinePoint]) -> None:
    """A cross on the axis for each point that did not run."""
    for point in points:
        place = {"x": x_axis.drawn(x_axis.place(point.value)), "y": 0, "yref": "paper", "showarrow": False}
        hover = f"Not run: {text(point.result.methods[0].reason, 70)}"
        cross = {"text": "✕", "font": {"color": ALARM, "size": 13}, "hovertext": hover}
        chart["layout"].setdefault("annotations", []).append(place | cross)


def _reading(measure: Measure, point: LinePoint) -> Reading | None:
    reading = measure.read(point.result, point.method) if point.method else None
    return reading if reading and reading[0] > 0 else None


def _trace(line: Line, row: Sequence[Reading | None], x_axis: SweepAxis, measure: Measure, shift: float) -> Part:
    pairs = list(zip(line.points, row, strict=True))
    trace: Part = {
        "type": "scatter",
        "mode": "lines+markers" if x_axis.numeric else "markers",
        "name": text(line.title),
        "x": [x_axis.place(point.value) + shift for point in line.points],
        "y": [reading and reading[0] for reading in row],
        "customdata": [point.index for point in line.points],
        "hovertext": [_hover(line, point, reading, x_axis, measure) if reading else "" for point, reading in pairs],
        "hoverinfo": "text",
        "line": {"color": line.colour, "width": 1.8, "dash": line.dash},
        "marker": {
            "color": line.colour,
            "size": 9 if not x_axis.numeric else 6 if len(row) <= 40 else 3,
            "symbol": [_symbol(point.method, line) for point in line.points],
        },
        "cliponaxis": False,
    }
    if not x_axis.numeric:
        above, below = [r and r[2] - r[0] for r in row], [r and r[0] - r[1] for r in row]
        trace["error_y"] = {"array": above, "arrayminus": below, "color": line.colour, "thickness": 1.2, "width": 0}
    return trace


def _widen_hidden_lines(traces: Sequence[Part]) -> None:
    """Methods that call the same kernel draw the same line. The one beneath is widened, so that both show."""
    for place in reversed(range(len(traces))):
        trace = traces[place]
        for above in traces[place + 1 :]:
            close = [abs(a / b - 1) < 0.08 for a, b in zip(trace["y"], above["y"], strict=False) if a and b]
            if trace["x"] == above["x"] and sum(close) > len(close) / 2:
                trace["line"]["width"] = min(5.4, max(trace["line"]["width"], above["line"]["width"] + 1.8))
                trace["marker"]["size"] = min(12, max(trace["marker"]["size"], above["marker"]["size"] + 3))


def _symbol(method: MethodResult | None, line: Line) -> str:
    if method and method.status not in ("ok", "unchecked"):
        return "x"
    shape = "circle" if line.dash == "solid" else "diamond"
    return f"{shape}-open" if method and method.time and method.time.estimate else shape


def _hover(line: Line, point: LinePoint, reading: Reading, x_axis: SweepAxis, measure: Measure) -> str:
    assert point.method is not None
    value, low, high = map(measure.words, reading)
    about = "≈ " if point.method.time and point.method.time.estimate and measure.name != "error" else ""
    title = metrics.title(point.method)
    rows = [
        f"{x_axis.name}={units.setting(point.value)}",
        title * (title != line.title),
        f"{about}{value}" + (f" ({low} to {high})" if low != high else ""),
        point.method.status * (point.method.status != "ok"),
    ]
    return "<br>".join([f"<b>{text(line.title, 60)}</b>", *(text(row, 60) for row in rows if row)])


def _band(line: Line, row: Sequence[Reading | None], x_axis: SweepAxis) -> Part:
    outline: list[tuple[float | None, float | None]] = []
    for _, stretch in groupby(zip(line.points, row, strict=True), key=lambda pair: pair[1] is None):
        known = [(x_axis.place(point.value), reading) for point, reading in stretch if reading]
        outline += [*((x, r[2]) for x, r in known), *((x, r[1]) for x, r in reversed(known)), (None, None)]
    return {
        "type": "scatter",
        "mode": "none",
        "x": [x for x, _ in outline],
        "y": [y for _, y in outline],
        "fill": "toself",
        "fillcolor": line.colour,
        "opacity": 0.16,
        "hoverinfo": "skip",
    }


def _y_axis(measure: Measure, readings: Sequence[Reading]) -> Part:
    """One stalled sample must not flatten the curves, so the range follows the medians."""
    low, high = min(r[0] for r in readings), max(r[0] for r in readings)
    top = min(max(r[2] for r in readings), 2 * high)
    if measure.name == "error":
        ends = [math.floor(math.log10(low) - 0.05), math.ceil(math.log10(high) + 0.05)]
        powers = range(ends[0], ends[1] + 1, (ends[1] - ends[0]) // 7 + 1)
        ticks = {"tickvals": [10.0**power for power in powers], "ticktext": [f"1e{power}" for power in powers]}
        return axis(measure.axis, type="log", range=ends, **ticks)
    if measure.name == "time" and high > 5 * low:
        return style.log_time_axis(measure.axis, low, top) | {"range": [math.log10(low / 1.6), math.log10(top * 1.6)]}
    decade = 10.0 ** math.floor(math.log10(top))
    step = next(share * decade for share in (0.2, 0.5, 1, 2) if top <= 6 * share * decade)
    values = [step * count for count in range(int(1.08 * top / step) + 1)]
    if measure.name == "time":
        unit, unit_size = style.time_unit(top)
        title = f"{measure.axis} ({unit})"
    else:
        title = units.scaled(top, measure.axis).partition(" ")[2]
        unit_size = 1000.0 ** " kMGTPE".index(title.removesuffix(measure.axis) or " ")
    return axis(title, range=[0, 1.08 * top], tickvals=values, ticktext=[f"{v / unit_size:.4g}" for v in values])


def _unevenness(places: Sequence[float]) -> float:
    steps = [b - a for a, b in pairwise(places)]
    return pstdev(steps) / (max(steps) or 1.0)
