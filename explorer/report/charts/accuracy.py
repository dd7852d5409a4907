"""The chart of each method's correct digits. It works for saved results, which have no error map."""

import math

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.result import Result
from explorer.report.charts.bars import bar_label, bar_marker, bars, rows_figure
from explorer.report.charts.style import GREY, Figure, Palette, axis, text


def digits_chart(result: Result, palette: Palette) -> Figure | None:
    """Correct digits against NumPy in double precision. Hatched bars are not ok."""
    rows = [(metrics.title(m), palette[m.name], m.error, m.status) for m in result.methods if m.error]
    if result.baseline and result.baseline.error:
        rows.append((f"NumPy {result.baseline.dtype}", GREY, result.baseline.error, "ok"))
    if not rows:
        return None
    traces, labels = [], []
    for row, (title, colour, error, status) in enumerate(rows):
        digits = error.digits if math.isfinite(error.digits) else 0
        hover = f"{text(title)}: %{{x:.1f}} correct digits<extra></extra>"
        traces.append(bars([digits], [row], name=text(title), marker=bar_marker(colour, status), hovertemplate=hover))
        words = "exact" if error.relative == 0 else f"error {units.error(error.relative)}"
        labels.append(bar_label(row, digits, words if status == "ok" else f"{words} · {status}"))
    x = axis("correct digits", range=[0, 1.3 * max(1, *(label["x"] for label in labels))], nticks=6)
    return rows_figure(traces, [title for title, *_ in rows], x, annotations=labels)
