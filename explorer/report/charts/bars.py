"""Building blocks for charts of horizontal bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from explorer.report.charts.style import Figure, Part, axis, figure, labels, time_unit

OFF_SCALE = 15  # a bar this many times the reference is cut short, since it would flatten the others


@dataclass(frozen=True)
class TimeScale:
    end_s: float  # where the longest bar ends
    unit: str
    unit_s: float

    @classmethod
    def of(cls, times: Sequence[float], reference_s: float, at_least_s: float = 0.0) -> "TimeScale":
        """A scale long enough for `at_least_s`, and for each of the `times` that is not off the scale."""
        shown = max(time for time in times if time <= OFF_SCALE * reference_s)
        end = max(at_least_s, shown * (1.3 if shown < max(times) else 1.0))
        return cls(end, *time_unit(end))

    def length(self, seconds: float) -> float:
        return min(seconds, self.end_s) / self.unit_s

    def label(self, row: int, seconds: float, words: str, roomy: bool = True) -> Part:
        """A label at the bar's end. It marks a bar that was cut short, in words if `roomy`."""
        cut = seconds > self.end_s
        shown = f"▸▸ {words}" + "<br>off the scale" * roomy if cut else words
        return bar_label(row, self.length(seconds), shown)


def bar_label(row: int, x: float, words: str) -> Part:
    return {"x": x, "y": row, "text": words, "align": "left", "xanchor": "left", "xshift": 4, "showarrow": False}


def bars(x: Sequence[float], y: Sequence[int], **settings: Any) -> Part:
    """A trace of horizontal bars, of lengths `x` in the rows `y`."""
    return {"type": "bar", "orientation": "h", "x": list(x), "y": list(y), "width": 0.56, **settings}


def bar_marker(colour: str, status: str) -> Part:
    """A bar is hatched unless its method is ok."""
    return {"color": colour, "cornerradius": 3, "pattern": {"shape": "/" * (status != "ok"), "solidity": 0.5}}


def bar_figure(traces: Sequence[Part], names: Sequence[str], scale: TimeScale, title: str, **layout: Any) -> Figure:
    x = axis(f"{title} ({scale.unit})", range=[0, 1.3 * scale.end_s / scale.unit_s], nticks=6)
    return rows_figure(traces, names, x, **layout)


def rows_figure(traces: Sequence[Part], names: Sequence[str], x: Part, **layout: Any) -> Figure:
    """The traces' y counts the named rows from the top."""
    rows = len(names)
    spare = max(0, 3 - rows) / 2  # so that one or two bars are not drawn huge
    y = axis(
        tickvals=list(range(rows)),
        ticktext=labels(names),
        range=[rows - 0.5 + spare, -0.5 - spare],
        showgrid=False,
    )
    # The last label may run on into the margin.
    return figure(traces, x, y, margin={"l": 8, "r": 44, "t": 8, "b": 8}, **layout)
