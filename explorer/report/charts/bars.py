"""Horizontal bars of time on one linear scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from explorer.report.charts.style import Figure, Part, axis, figure, text, time_unit

OFF_SCALE = 15  # times the yardstick; one longer bar would flatten all the others


@dataclass(frozen=True)
class TimeScale:
    end_s: float  # where the longest bar ends
    unit: str
    unit_s: float

    @classmethod
    def of(cls, times: Sequence[float], yardstick_s: float, reach_s: float = 0.0) -> "TimeScale":
        """Holds `reach_s`, and each of the `times` that is not off the scale."""
        shown = max(time for time in times if time <= OFF_SCALE * yardstick_s)
        end = max(reach_s, shown * (1.3 if shown < max(times) else 1.0))
        return cls(end, *time_unit(end))

    def length(self, seconds: float) -> float:
        return min(seconds, self.end_s) / self.unit_s

    def label(self, row: int, seconds: float, words: str, clear_s: float = 0.0, roomy: bool = True) -> Part:
        """Words after a bar's end, and after `clear_s`. Those of a bar that was cut short say so.

        Only a `roomy` row has a second line for that.
        """
        cut = seconds > self.end_s
        return {
            "x": self.length(max(seconds, clear_s)),
            "y": row,
            "text": f"▸▸ {words}" + "<br>off the scale" * roomy if cut else words,
            "align": "left",
            "xanchor": "left",
            "xshift": 4,
            "showarrow": False,
        }


def bar_figure(traces: Sequence[Part], names: Sequence[str], scale: TimeScale, title: str, **layout: Any) -> Figure:
    x = axis(f"{title} ({scale.unit})", range=[0, 1.3 * scale.end_s / scale.unit_s], nticks=6)
    return rows_figure(traces, names, x, **layout)


def rows_figure(traces: Sequence[Part], names: Sequence[str], x: Part, **layout: Any) -> Figure:
    """The traces' y counts the named rows from the top."""
    rows = len(names)
    spare = max(0, 3 - rows) / 2  # so that one or two bars are not drawn huge
    y = axis(
        tickvals=list(range(rows)),
        ticktext=[text(name, 24) for name in names],
        range=[rows - 0.5 + spare, -0.5 - spare],
        showgrid=False,
    )
    # The last label may run on into the margin.
    return figure(traces, x, y, margin={"l": 8, "r": 44, "t": 8, "b": 8}, **layout)
