"""The chart that splits one method's time into computing, launch overhead, set-up and transfers."""

from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result
from explorer.report.charts.bars import TimeScale, bar_figure, bars
from explorer.report.charts.style import GREY, Figure, Palette, Part

# Muted, so that none is taken for a method's colour. In the order in which they happen.
_PARTS = {
    "Upload": "#5f7391",
    "Set-up": "#b9a99a",
    "Python and launch": "#a9b8cf",
    "Computing": "",
    "Download": "#7d9a9a",
    "NumPy": GREY,
}


def breakdown_chart(result: Result, method: MethodResult, palette: Palette) -> Figure | None:
    if method.time is None or method.time.median_s <= 0:
        return None
    rows = _rows(result, method.time)
    totals = {name: sum(parts.values()) for name, parts in rows.items()}
    reference_s = max(total for name, total in totals.items() if name not in ("First call", "NumPy"))
    scale = TimeScale.of(list(totals.values()), reference_s)
    estimates = {
        "With transfers": result.transfers and result.transfers.estimate,
        "NumPy": result.baseline and result.baseline.time.estimate,
    }
    labels = [
        scale.label(row, total, ("≈ " if estimates.get(name) else "") + units.seconds(total))
        for row, (name, total) in enumerate(totals.items())
    ]
    traces = [
        _part(part, colour or palette[method.name], list(rows.values()), scale)
        for part, colour in _PARTS.items()
        if any(parts.get(part) for parts in rows.values())
    ]
    return bar_figure(traces, list(rows), scale, "time", annotations=labels, barmode="stack", showlegend=True)


def _rows(result: Result, time: Time) -> dict[str, dict[str, float]]:
    call = {"Computing": time.median_s}
    rows = {"On the device" if time.clock == "device" else "A warm call": call}
    if time.clock == "device" and time.call_s is not None:
        call = rows["Called from Python"] = {**call, "Python and launch": max(0, time.call_s - time.median_s)}
    if (moved := result.transfers) and not time.with_transfers:
        rows["With transfers"] = {**call, "Upload": moved.upload_s, "Download": moved.download_s}
    if time.first_call_s is not None:
        extra = time.first_call_s - sum(call.values())
        rows["First call"] = {**call, "Set-up": extra} if extra > 0 else {"Computing": time.first_call_s}
    if result.baseline:
        rows["NumPy"] = {"NumPy": result.baseline.time.median_s}
    return rows


def _part(name: str, colour: str, rows: list[dict[str, float]], scale: TimeScale) -> Part:
    # A row that is off the scale shrinks as a whole, so that its parts keep their proportions.
    totals = [sum(parts.values()) for parts in rows]
    lengths = [parts.get(name, 0) / total * scale.length(total) for parts, total in zip(rows, totals, strict=True)]
    marker = {"color": colour, "opacity": [0.4 if total > scale.end_s else 1 for total in totals]}
    words = [units.seconds(parts.get(name, 0)) for parts in rows]
    hover = f"{name}: %{{customdata}}<extra></extra>"
    return bars(lengths, range(len(rows)), name=name, marker=marker, customdata=words, hovertemplate=hover)
