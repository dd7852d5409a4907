"""The cards that hold a chart."""

import ipywidgets
import numpy as np

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.downsample import DisplayAxes
from explorer.core.result import Result
from explorer.report import charts
from explorer.report.charts import Figure
from explorer.ui.results.base import ResultPanel
from explorer.ui.state.model import RunState
from explorer.ui.widgets.basic import Input, box, html, join, new, set_class
from explorer.ui.widgets.plot import Plot

MOST_IN_LEGEND = 6


class ChartPanel(ResultPanel):
    title = ""
    placeholder = ""  # what will fill the panel
    missing = ""  # why a finished run left it empty

    def __init__(self) -> None:
        self.plot = Plot()
        self.plot.draw(None, self.placeholder)
        self.caption = html("gx-caption")
        self.picker = Input(new(ipywidgets.Dropdown, _dom_classes=["gx-picker", "gx-hidden"]), self._on_pick)
        self.picked: object = None
        self._source: tuple[object, object] = (None, None)
        self.heading = html("gx-title", self.title)
        head = box("gx-chart-head", self.heading, self.picker.widget, self.caption)
        super().__init__(box("gx-chart gx-panel", head, self.plot))

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        """The figure and its caption."""
        raise NotImplementedError

    def source(self, run: RunState) -> object:
        """What the chart is made from: it is drawn again only when this is another object."""
        return run.result

    def draw(self, run: RunState, result: Result) -> bool:
        source = self.source(run)
        if source is not None and source is self._source[0] and self.picked == self._source[1]:
            return True
        figure, caption = self.chart(run, result)
        if figure is None and not run.done:
            return False
        self._source = (source if figure else None, self.picked)
        self.plot.draw(figure, self.missing)
        self.caption.value = join([caption if figure else ""])
        return True

    def offer(self, choices: list[tuple[str, object]], fallback: object) -> object:
        """Fills the picker, and returns the user's pick while it is among the choices."""
        choice = self.picked if self.picked in [value for _, value in choices] else fallback
        self.picker.show(choice if choices else None, choices)
        set_class(self.picker.widget, "gx-hidden", len(choices) < 2)
        return choice

    def _on_pick(self, choice: object) -> None:
        self.picked = choice
        self.redraw()


class SamplesPanel(ChartPanel):
    title = "Live timing"
    placeholder = "Each timed call appears here as it is measured."
    missing = "No method was timed. The Methods tab says why."

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        self.heading.value = join(["Timed calls" if run.stored else self.title])
        clock = "device time" if result.device.kind == "cuda" else "wall time"
        return _uncrowded(charts.samples_chart(result, run.palette), f"{clock} · {result.conditions.cache} cache")


class MethodsPanel(ChartPanel):
    title = "Methods side by side"
    placeholder = "The methods line up here as each one is timed."
    missing = SamplesPanel.missing

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        figure = charts.methods_chart(result, run.palette)
        cut = figure and any(label["text"].startswith("▸▸") for label in figure["layout"]["annotations"])
        return figure, "shorter is faster · lines span 80% of calls" + " · ▸▸ off the scale" * bool(cut)


class OutputPanel(ChartPanel):
    title = "Result"
    placeholder = "The job's answer appears here."
    missing = "There is no answer to show: the output is empty, or no method gave one."

    def source(self, run: RunState) -> object:
        return run.result if run.stored else run.thumbnail

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        thumbnail = run.thumbnail
        self.heading.value = join(["Roofline" if run.stored else self.title])
        if run.stored:
            self.offer([], None)
            return _uncrowded(charts.roofline_chart(result, run.palette), "no result array is saved")
        if thumbnail is None:
            return None, ""
        pages = thumbnail.frame.pages
        page = self.offer([(_entry(thumbnail.frame, page), page) for page in pages], pages[0])
        colour = run.palette[result.default] if result.default else charts.GREY
        return charts.output_chart(thumbnail, pages.index(page), colour), charts.output_caption(thumbnail)


class ErrorPanel(ChartPanel):
    title = "Error against NumPy"
    placeholder = "A map of the error, against NumPy in double precision, appears here."
    missing = "Nothing was compared with NumPy: checking is off, or no method gave an answer."

    def source(self, run: RunState) -> object:
        return run.result if run.stored else run.error_maps

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        if run.stored:
            self.offer([], None)
            return charts.digits_chart(result, run.palette), "longer is closer · the error map is not saved"
        mapped = [method for method in result.methods if method.name in run.error_maps]
        if not mapped:
            return None, ""
        # A wrong method's map is the one worth seeing.
        first = next((method for method in mapped if method.status == "wrong"), mapped[0])
        name = str(self.offer([(method.title or method.name, method.name) for method in mapped], first.name))
        errors = run.error_maps[name]
        return charts.error_chart(errors, run.palette[name]), charts.error_caption(errors)


class BreakdownPanel(ChartPanel):
    title = "Where the time goes"
    placeholder = "One call, split into computing, launching and copying, appears here."
    missing = SamplesPanel.missing

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        timed = {method.name: method for method in result.methods if method.time}
        if not timed:
            return None, ""
        primary_method = metrics.primary_method(result)
        first = primary_method.name if primary_method and primary_method.name in timed else next(iter(timed))
        name = self.offer([(method.title or method.name, name) for name, method in timed.items()], first)
        caption = "the first call includes set-up, compilation and plans"
        if moved := result.transfers:
            sizes = f"{units.size(moved.upload_bytes)} up and {units.size(moved.download_bytes)} down"
            caption = f"{sizes}, from {moved.memory} memory · {caption}"
        return charts.breakdown_chart(result, timed[str(name)], run.palette), caption


def _uncrowded(figure: Figure | None, caption: str) -> tuple[Figure | None, str]:
    """A long legend would squeeze a small chart, and the methods' own chart already names the colours."""
    if figure and sum(trace.get("showlegend", True) for trace in figure["data"]) > MOST_IN_LEGEND:
        figure["layout"]["showlegend"] = False
        caption += " · colours as for the methods"
    return figure, caption


def _entry(frame: DisplayAxes, page: int) -> str:
    place = np.unravel_index(page, [frame.shape[axis] for axis in frame.page_axes] or [1])
    return f"Entry {', '.join(map(str, place))}"
