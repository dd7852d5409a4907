"""The run against the device's measured ceilings."""

from explorer.core.result import Result
from explorer.report import charts
from explorer.report.charts import Figure
from explorer.ui.panels.base import ResultPanel
from explorer.ui.panels.charts import ChartPanel
from explorer.ui.parts import box, html, tag
from explorer.ui.state import Outcome, State


class _Roof(ChartPanel):
    title = "Roofline"
    awaited = "Each method appears here under the device's measured ceilings."
    missing = "No ceiling to show: no method was timed, or the job is empty."
    others: tuple[Result, ...] = ()

    def chart(self, outcome: Outcome, result: Result) -> tuple[Figure | None, str]:
        caption = f"ceilings {'recorded' if result.recording else 'measured'} on {result.device.name}"
        return charts.roofline_chart(result, outcome.palette, self.others), caption


class _Ceilings(ChartPanel):
    title = "The least time that each ceiling allows"
    awaited = "Launch cost, memory and arithmetic are compared here."
    missing = _Roof.missing

    def chart(self, outcome: Outcome, result: Result) -> tuple[Figure | None, str]:
        return charts.ceilings_chart(result, outcome.palette), "the longest of the three limits the job"


class _Verdict(ResultPanel):
    def __init__(self) -> None:
        super().__init__(html("gx-verdict"))

    def draw(self, outcome: Outcome, result: Result) -> bool:
        words = result.limit.verdict if result.limit else ""
        if not (words or outcome.done):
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
