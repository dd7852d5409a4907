"""The run against the device's measured ceilings."""

from explorer.core.result import Result
from explorer.report import charts
from explorer.report.charts import Figure
from explorer.ui.results.base import ResultPanel
from explorer.ui.results.charts import ChartPanel
from explorer.ui.state.model import RunState, State
from explorer.ui.widgets.basic import box, html, tag


class _Roof(ChartPanel):
    title = "Roofline"
    placeholder = "Each method appears here under the device's measured ceilings."
    missing = "No ceiling to show: no method was timed, or the job is empty."
    others: tuple[Result, ...] = ()

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        caption = f"ceilings {'recorded' if result.recording else 'measured'} on {result.device.name}"
        return charts.roofline_chart(result, run.palette, self.others), caption


class _Ceilings(ChartPanel):
    title = "The least time that each ceiling allows"
    placeholder = "Launch cost, memory and arithmetic are compared here."
    missing = _Roof.missing

    def chart(self, run: RunState, result: Result) -> tuple[Figure | None, str]:
        return charts.peaks_chart(result, run.palette), "the longest of the three limits the job"


class _Verdict(ResultPanel):
    def __init__(self) -> None:
        super().__init__(html("gx-verdict"))

    def draw(self, run: RunState, result: Result) -> bool:
        words = result.limit.verdict if result.limit else ""
        if not (words or run.done):
            return False
        self.widget.value = tag("p", "", words) if words else ""
        return True


class RooflinePanel:
    def __init__(self) -> None:
        self.verdict, self.roof, self.ceilings = _Verdict(), _Roof(), _Ceilings()
        pair = box("gx-roofs", self.roof.widget, self.ceilings.widget)
        self.widget = box("gx-stack gx-roofline", self.verdict.widget, pair)

    def show(self, state: State) -> None:
        answer = state.inquiry.answer if state.inquiry else None
        self.roof.others = answer.results if answer else state.recent
        for panel in (self.verdict, self.roof, self.ceilings):
            panel.show(state)
