"""Charts of the methods' times: every sample, and the medians side by side."""

from dataclasses import dataclass

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import Time
from explorer.core.result import Result
from explorer.report.charts import style
from explorer.report.charts.bars import OFF_SCALE, TimeScale, bar_figure, bar_marker, bars
from explorer.report.charts.style import Figure, Palette, Part, axis, text

MAX_SAMPLES = 400  # drawn for each method
ROOMY_ROWS = 4  # with more bars than this, a label has room for only one line
WHISKER_OFFSET = 0.38  # from the middle of a bar, in rows


@dataclass(frozen=True)
class _TimedRow:
    title: str
    colour: str
    time: Time
    status: str = "ok"

    @property
    def words(self) -> str:
        about = "≈ " if self.time.estimate else ""
        return f"{about}{units.seconds(self.time.median_s)}" + ("" if self.status == "ok" else f" · {self.status}")


def _entries(result: Result, palette: Palette) -> list[_TimedRow]:
    return [
        _TimedRow(metrics.title(method), palette[method.name], method.time, method.status)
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
    names = style.labels([entry.title for entry in entries])
    traces = [_samples(entry, name, unit_s) for entry, name in zip(entries, names, strict=True)]
    return style.figure(traces, x, y, showlegend=True)


def _samples(entry: _TimedRow, name: str, unit_s: float) -> Part:
    samples = entry.time.samples_s
    stride = -(-len(samples) // MAX_SAMPLES)
    # Each stretch is drawn as its slowest sample, so that thinning never hides a stall.
    shown = [max(samples[start : start + stride]) for start in range(0, len(samples), stride)]
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(shown) <= 30 else "lines",
        "name": name + " (≈)" * entry.time.estimate,
        "x0": 1,
        "dx": stride,
        "y": [sample / unit_s for sample in shown],
        "text": [units.seconds(sample) for sample in shown],
        "line": {"color": entry.colour, "width": 1.5},
        "marker": {"color": entry.colour, "size": 5},
        "hovertemplate": f"{text(entry.title)}<br>sample %{{x}}: {'≈ ' * entry.time.estimate}%{{text}}<extra></extra>",
    }


def methods_chart(result: Result, palette: Palette) -> Figure | None:
    """Median times with their spread, beside NumPy's time and the time at peak. Hatched bars are not ok."""
    entries = sorted(_entries(result, palette), key=lambda entry: entry.time.median_s)
    if not entries:
        return None
    reference_s = entries[min(1, len(entries) - 1)].time.median_s
    if result.baseline:
        entries.append(_TimedRow("NumPy", style.GREY, result.baseline.time))
    times = [entry.time for entry in entries]
    whisker = max(time.high_s for time in times if time.median_s <= OFF_SCALE * reference_s)
    # A stall must not flatten the bars: a spread that is cut short is given in words.
    scale = TimeScale.of([time.median_s for time in times], reference_s, min(whisker, 3 * reference_s))
    roomy = len(entries) <= ROOMY_ROWS
    labels = [
        scale.label(row, entry.time.median_s, entry.words + _overrun(entry.time, scale, roomy), roomy)
        for row, entry in enumerate(entries)
    ]
    traces = [*(_bar(row, entry, scale) for row, entry in enumerate(entries)), _whiskers(times, scale)]
    chart = bar_figure(traces, [entry.title for entry in entries], scale, "median time", annotations=labels)
    if result.limit and 0 < result.limit.floor_s <= scale.end_s:
        _mark_limit(chart, result.limit.floor_s, scale)
    return chart


def _overrun(time: Time, scale: TimeScale, roomy: bool) -> str:
    cut = time.median_s <= scale.end_s < time.high_s / 1.1
    return f"{'<br>' if roomy else ', '}up to {units.seconds(time.high_s)}" if cut else ""


def _bar(row: int, entry: _TimedRow, scale: TimeScale) -> Part:
    time = entry.time
    spread = f"10th to 90th percentile: {units.seconds(time.low_s)} to {units.seconds(time.high_s)}"
    fits = time.median_s <= scale.end_s
    return bars(
        [scale.length(time.median_s)],
        [row],
        name=text(entry.title),
        marker=bar_marker(entry.colour, entry.status) | {"opacity": 1 if fits else 0.4},
        hovertemplate=f"{text(entry.title)}: {entry.words}<br>{spread}<extra></extra>",
    )


def _whiskers(times: list[Time], scale: TimeScale) -> Part:
    """The whiskers run beneath the bars, which leaves the end of each bar free for the median's label."""
    rows = {row: time for row, time in enumerate(times) if time.low_s < time.high_s and time.median_s <= scale.end_s}
    lengths = [scale.length(time.high_s) - scale.length(time.low_s) for time in rows.values()]
    return {
        "type": "scatter",
        "mode": "none",
        "x": [scale.length(time.low_s) for time in rows.values()],
        "y": [row + WHISKER_OFFSET for row in rows],
        "error_x": {"array": lengths, "arrayminus": [0] * len(rows), "thickness": 1.2, "width": 2},
        "hoverinfo": "skip",
    }


def _mark_limit(chart: Figure, floor_s: float, scale: TimeScale) -> None:
    x, layout = scale.length(floor_s), chart["layout"]
    line = {"color": style.GREY, "width": 1.2, "dash": "dot"}
    layout["shapes"] = [{"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}]
    place = {"x": x, "y": 1, "yref": "paper", "xanchor": "left", "yanchor": "bottom", "xshift": -4}
    layout["annotations"].append(place | {"text": f"{units.seconds(floor_s)} at peak", "showarrow": False})
    layout["margin"]["t"] = 20
