"""Each method's accuracy, which a result holds even when its error maps are gone."""

import math

from explorer.core import units
from explorer.core.records import ErrorMetrics
from explorer.core.result import Result
from explorer.report.charts.bars import rows_figure
from explorer.report.charts.style import GREY, Figure, Palette, Part, axis, text


def digits_chart(result: Result, palette: Palette) -> Figure | None:
    """Correct digits against NumPy in double precision. Hatched bars are not ok."""
    rows = [(m.title or m.name, palette[m.name], m.error, m.status) for m in result.methods if m.error]
    if result.baseline and result.baseline.error:
        rows.append((f"NumPy {result.baseline.dtype}", GREY, result.baseline.error, "ok"))
    if not rows:
        return None
    bars = [_bar(row, *entry) for row, entry in enumerate(rows)]
    labels = [
        {
            "x": bar["x"][0],
            "y": row,
            "text": _words(error, status),
            "xanchor": "left",
            "xshift": 4,
            "showarrow": False,
        }
        for row, (bar, (_, _, error, status)) in enumerate(zip(bars, rows, strict=True))
    ]
    x = axis("correct digits", range=[0, 1.3 * max(1, *(bar["x"][0] for bar in bars))], nticks=6)
    return rows_figure(bars, [title for title, *_ in rows], x, annotations=labels)


def _words(error: ErrorMetrics, status: str) -> str:
    words = "exact" if error.relative == 0 else f"error {units.error(error.relative)}"
    return words if status == "ok" else f"{words} · {status}"


def _bar(row: int, title: str, colour: str, error: ErrorMetrics, status: str) -> Part:
    return {
        "type": "bar",
        "orientation": "h",
        "name": text(title),
        "x": [error.digits if math.isfinite(error.digits) else 0],
        "y": [row],
        "width": 0.56,
        "marker": {"color": colour, "cornerradius": 3, "pattern": {"shape": "/" * (status != "ok"), "solidity": 0.5}},
        "hovertemplate": f"{text(title)}: %{{x:.1f}} correct digits<extra></extra>",
    }
