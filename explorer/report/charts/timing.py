"""How long each method takes: its samples, and the methods side by side."""

from dataclasses import dataclass

from explorer.core import units
from explorer.core.records import Time
from explorer.core.result import Result
from explorer.report.charts import style
from explorer.report.charts.bars import OFF_SCALE, TimeScale, bar_figure
from explorer.report.charts.style import Figure, Palette, Part, axis, text

MOST_SAMPLES = 400  # drawn for each method
ROOMY_ROWS = 4  # with more bars than this, a label has room for only one line


@dataclass(frozen=True)
class _Entry:
    title: str
    colour: str
    time: Time
    status: str = "ok"

    @property
    def words(self) -> str:
        about = "≈ " if self.time.estimate else ""
        return f"{about}{units.seconds(self.time.median_s)}" + ("" if self.status == "ok" else f" · {self.status}")


def _entries(result: Result, palette: Palette) -> list[_Entry]:
    return [
        _Entry(method.title or method.name, palette[method.name], method.time, method.status)
        for method in result.methods
        if method.time and method.time.median_s > 0
    ]


def samples_chart(result: Result, palette: Palette) -> Figure | None:
    """Every method's timing samples in the order taken, or None before there are any."""
    entries = [entry for entry in _entries(result, palette) if entry.time.samples_s]
    samples = [sample for entry in entries for sample in entry.time.samples_s if sample > 0]
    if not samples:
        return None
    low, high = min(samples), max(samples)
    unit, unit_s = style.time_unit(high)
    if high > 8 * low:
        y, unit_s = style.log_time_axis("time per call", low, high), 1.0
    else:
        y = axis(f"time per call ({unit})", range=[0, 1.15 * high / unit_s], nticks=6)
    few = max(len(entry.time.samples_s) for entry in entries) < 8
    x = axis("sample number", showgrid=False, **({"dtick": 1} if few else {}))
    return style.figure([_samples(entry, unit_s) for entry in entries], x, y, showlegend=True)


def _samples(entry: _Entry, unit_s: float) -> Part:
    samples = entry.time.samples_s
    stride = -(-len(samples) // MOST_SAMPLES)
    # Each stretch is drawn as its slowest sample, so that thinning never hides a stall.
    shown = [max(samples[start : start + stride]) for start in range(0, len(samples), stride)]
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(shown) <= 30 else "lines",
        "name": text(entry.title, 24) + " (≈)" * entry.time.estimate,
        "x0": 1,
        "dx": stride,
        "y": [sample / unit_s for sample in shown],
        "text": [units.seconds(sample) for sample in shown],
        "line": {"color": entry.colour, "width": 1.5},
        "marker": {"color": entry.colour, "size": 5},
        "hovertemplate": f"{text(entry.title)}<br>sample %{{x}}: {'≈ ' * entry.time.estimate}%{{text}}<extra></extra>",
    }


def methods_chart(result: Result, palette: Palette) -> Figure | None:
    """Median times with their spread, beside NumPy's and the device's limit. Hatched bars are not ok."""
    entries = sorted(_entries(result, palette), key=lambda entry: entry.time.median_s)
    if not entries:
        return None
    yardstick = entries[min(1, len(entries) - 1)].time.median_s
    if result.baseline:
        entries.append(_Entry("NumPy", style.GREY, result.baseline.time))
    times = [entry.time for entry in entries]
    whisker = max(time.high_s for time in times if time.median_s <= OFF_SCALE * yardstick)
    # A stall must not flatten the bars: a spread that is cut short is given in words.
    scale = TimeScale.of([time.median_s for time in times], yardstick, min(whisker, 3 * yardstick))
    roomy = len(entries) <= ROOMY_ROWS
    labels = [
        scale.label(
            row, entry.time.median_s, entry.words + _overrun(entry.time, scale, roomy), entry.time.high_s, roomy
        )
        for row, entry in enumerate(entries)
    ]
    bars = [_bar(row, entry, scale) for row, entry in enumerate(entries)]
    chart = bar_figure(bars, [entry.title for entry in entries], scale, "median time", annotations=labels)
    if result.limit and result.limit.floor_s <= scale.end_s:
        _mark_limit(chart, result.limit.floor_s, scale)
    return chart


def _overrun(time: Time, scale: TimeScale, roomy: bool) -> str:
    cut = time.median_s <= scale.end_s < time.high_s / 1.1
    return f"{'<br>up ' if roomy else ' '}to {units.seconds(time.high_s)}" if cut else ""


def _bar(row: int, entry: _Entry, scale: TimeScale) -> Part:
    time = entry.time
    low, median, high = (scale.length(value) for value in (time.low_s, time.median_s, time.high_s))
    spread = f"{units.seconds(time.low_s)} to {units.seconds(time.high_s)}"
    return {
        "type": "bar",
        "orientation": "h",
        "name": text(entry.title),
        "x": [median],
        "y": [row],
        "width": 0.56,
        "marker": {
            "color": entry.colour,
            "opacity": 0.4 if time.median_s > scale.end_s else 1,
            "cornerradius": 3,
            "pattern": {"shape": "" if entry.status == "ok" else "/", "solidity": 0.5},
        },
        "error_x": {
            "array": [high - median],
            "arrayminus": [median - low],
            "visible": high > low and time.median_s <= scale.end_s,
            "thickness": 1.2,
            "width": 3,
        },
        "hovertemplate": f"{text(entry.title)}: {entry.words}<br>spread {spread}<extra></extra>",
    }


def _mark_limit(chart: Figure, floor_s: float, scale: TimeScale) -> None:
    x, layout = scale.length(floor_s), chart["layout"]
    line = {"color": style.GREY, "width": 1.2, "dash": "dot"}
    layout["shapes"] = [{"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}]
    layout["annotations"].append(
        {
            "x": x,
            "y": 1,
            "yref": "paper",
            "text": f"limit {units.seconds(floor_s)}",
            "xanchor": "left",
            "yanchor": "bottom",
            "xshift": -4,
            "showarrow": False,
        }
    )
    layout["margin"]["t"] = 20
