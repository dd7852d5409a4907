"""Charts of a run against the device's measured peaks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from explorer.analysis import metrics, roofline
from explorer.core import units
from explorer.core.records import Limit, Time, Work
from explorer.core.result import Result
from explorer.report.charts import style
from explorer.report.charts.bars import TimeScale, bar_figure, bars
from explorer.report.charts.style import GREY, Figure, Palette, Part, axis, text

_ROOF, _SLACK = "#5f7391", "rgba(138,147,160,0.4)"


@dataclass(frozen=True)
class _Plane:
    """The roof rises at `slope` along x until it meets `top`, a rate in `unit`."""

    arithmetic: bool
    unit: str
    slope: float
    top: float

    @classmethod
    def of(cls, limit: Limit, work: Work) -> "_Plane":
        """A job with no arithmetic has no place on the usual roofline: its roof is launch overhead, then bandwidth."""
        if work.flops > 0:
            return cls(True, "FLOP/s", limit.bytes_per_s, limit.flops_per_s)
        return cls(False, "B/s", 1 / limit.launch_s, limit.bytes_per_s)

    @property
    def ridge(self) -> float:
        return self.top / self.slope

    def place(self, work: Work, seconds: float) -> tuple[float, float]:
        if self.arithmetic:
            return roofline.intensity(work), work.flops / seconds
        return work.bytes, work.bytes / seconds


def roofline_chart(result: Result, palette: Palette, others: Sequence[Result] = ()) -> Figure | None:
    """Each timed method under the roof. Those of `others` that share the roof are rings, one for each run."""
    limit, work = result.limit, result.work
    if limit is None or work is None or not _is_measured(limit, work):
        return None
    plane = _Plane.of(limit, work)
    timed = [(m, m.time) for m in result.methods if m.time and _is_timed(m.time)]
    timed.sort(key=lambda pair: pair[1].median_s)
    points = [
        _point(plane, work, time, metrics.title(m), name, palette[m.name], m.status)
        for (m, time), name in zip(timed, style.labels([metrics.title(m) for m, _ in timed]), strict=True)
    ]
    if not points:
        return None
    if result.baseline and _is_timed(result.baseline.time):
        points.append(_point(plane, work, result.baseline.time, "NumPy", "NumPy", GREY, "ok"))
    points += _other_runs(plane, result, others)
    xs, ys = ([value for point in points for value in point[side]] for side in "xy")
    # The slope keeps two fifths of the width, and a sixth of the height stays above the roof, for their labels.
    right = max(*xs, plane.ridge * 4) * 4
    left = min(min(xs) / 4, plane.ridge / max(40, (right / plane.ridge) ** (2 / 3)))
    low, top = min(*ys, plane.slope * left) / 2, max(*ys, plane.top)
    high = top * (top / low) ** 0.2
    roofs, labels = _roofs(plane, result, left, right)
    cap = work.flops / limit.launch_s  # drawn only where it lies under the roof above this job
    if plane.arithmetic and low < cap < min(plane.top / 2, plane.slope * roofline.intensity(work)):
        roofs.append(_line([left, right], [cap, cap], "launch", dash="dot", width=1.2))
        labels.append(_label(right, cap, f"{_call(result)} overhead, for this job", "right", "top"))
    title, unit = ("arithmetic intensity (FLOP/byte)", "") if plane.arithmetic else ("data moved", "B")
    x, y = _log_axis(title, unit, left, right), _log_axis("", plane.unit, low, high)
    legend = {"x": 1.01, "y": 1, "traceorder": "normal", "itemclick": False, "itemdoubleclick": False}
    # The fastest is drawn last, on top, and is first in the legend.
    traces = [*roofs, *({**point, "legendrank": rank} for rank, point in reversed(list(enumerate(points, 1))))]
    return style.figure(traces, x, y, annotations=labels, showlegend=True, legend=legend)


def peaks_chart(result: Result, palette: Palette) -> Figure | None:
    """The shortest time that each peak allows, above the time that the primary method took."""
    limit, work, method = result.limit, result.work, metrics.primary_method(result)
    if not (limit and work and method and method.time and _is_measured(limit, work) and _is_timed(method.time)):
        return None
    floors = {
        "launch": (f"{_call(result).capitalize()} overhead", limit.launch_s),
        "memory": ("Memory", work.bytes / limit.bytes_per_s),
        "arithmetic": ("Compute", work.flops / limit.flops_per_s),
    }
    rows = [
        (name, seconds, _ROOF if bound == limit.bound else _SLACK, _least(seconds))
        for bound, (name, seconds) in floors.items()
    ]
    rows.append((metrics.title(method), method.time.median_s, palette[method.name], metrics.duration(method.time)))
    longest = max(seconds for _, seconds, *_ in rows)
    scale = TimeScale.of([longest], longest)
    marker = {"color": [colour for _, _, colour, _ in rows], "cornerradius": 3}
    lengths = [scale.length(seconds) for _, seconds, *_ in rows]
    trace = bars(lengths, range(len(rows)), width=0.5, marker=marker, hoverinfo="skip")
    labels = [scale.label(row, seconds, words) for row, (_, seconds, _, words) in enumerate(rows)]
    return bar_figure([trace], [name for name, *_ in rows], scale, "time", annotations=labels)


def _is_measured(limit: Limit, work: Work) -> bool:
    """A file may hold any figures, and these go on logarithmic axes."""
    figures = (limit.bytes_per_s, limit.flops_per_s, limit.launch_s, work.bytes, work.flops or 1)
    return all(0 < figure < math.inf for figure in figures)


def _is_timed(time: Time) -> bool:
    return 0 < time.median_s < math.inf


def _least(seconds: float) -> str:
    return units.seconds(seconds) if seconds >= 1e-9 else "under 1 ns" if seconds else "none"


def _call(result: Result) -> str:
    return "launch" if result.device.kind == "cuda" else "call"


def _point(plane: _Plane, work: Work, time: Time, title: str, name: str, colour: str, status: str) -> Part:
    x, y = plane.place(work, time.median_s)
    words = f"{units.scaled(y, plane.unit)} in {metrics.duration(time)}" + ("" if status == "ok" else f" · {status}")
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name + " (≈)" * time.estimate,
        "x": [x],
        "y": [y],
        "marker": {"color": colour, "size": 10, "symbol": "circle" if status == "ok" else "x"},
        "hovertemplate": f"{text(title)}<br>{words}<extra></extra>",
    }


def _other_runs(plane: _Plane, result: Result, others: Sequence[Result]) -> list[Part]:
    places, names = [], []
    for other in others:
        method, work = metrics.named(other, other.best), other.work
        if not (method and method.time and _is_timed(method.time) and work and other.limit):
            continue
        same = other.created != result.created and other.device == result.device and _is_measured(other.limit, work)
        if same and _Plane.of(other.limit, work).top == plane.top:
            places.append(plane.place(work, method.time.median_s))
            shapes = ", ".join(units.shape(operand.shape) for operand in other.operands[:3])
            rate = units.scaled(places[-1][1], plane.unit)
            names.append(f"{text(other.experiment)} of {shapes}<br>{text(metrics.title(method))}: {rate}")
    trail = {
        "type": "scatter",
        "mode": "markers",
        "name": "Other runs",
        "x": [x for x, _ in places],
        "y": [y for _, y in places],
        "text": names,
        "marker": {"color": GREY, "size": 7, "symbol": "circle-open"},
        "hovertemplate": "%{text}<extra></extra>",
    }
    return [trail] if places else []


def _roofs(plane: _Plane, result: Result, left: float, right: float) -> tuple[list[Part], list[Part]]:
    if plane.arithmetic:
        rising, level = f"memory<br>{units.scaled(plane.slope, 'B/s')}", "compute"
    else:
        rising, level = f"{_call(result)} overhead<br>{units.seconds(1 / plane.slope)}", "memory"
    roof = _line([left, plane.ridge, right], [plane.slope * left, plane.top, plane.top], "roof", width=2)
    roof |= {"fill": "tozeroy", "fillcolor": "rgba(95,115,145,0.09)"}
    middle = left**0.35 * plane.ridge**0.65
    return [roof], [
        _label(middle, plane.slope * middle, rising, "right", "bottom"),
        _label(right, plane.top, f"{level} {units.scaled(plane.top, plane.unit)}", "right", "bottom"),
    ]


def _line(x: list[float], y: list[float], name: str, **line: object) -> Part:
    shape = {"type": "scatter", "mode": "lines", "name": name, "x": x, "y": y}
    return shape | {"line": {"color": _ROOF, **line}, "hoverinfo": "skip", "showlegend": False}


def _label(x: float, y: float, words: str, xanchor: str, yanchor: str) -> Part:
    place = {"x": math.log10(x), "y": math.log10(y), "xanchor": xanchor, "yanchor": yanchor}
    return place | {"text": words, "align": xanchor, "yshift": 3 if yanchor == "bottom" else -1, "showarrow": False}


def _log_axis(title: str, unit: str, low: float, high: float) -> Part:
    span = [math.log10(low), math.log10(high)]
    ticks = [10.0**power for power in range(math.ceil(span[0]), math.floor(span[1]) + 1)]
    ticks = ticks[:: math.ceil(len(ticks) / 6) or 1]
    words = [units.scaled(tick, unit) if unit else units.figure(tick) for tick in ticks]
    return axis(title, type="log", range=span, tickvals=ticks, ticktext=words)
