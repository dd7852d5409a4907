"""Puts the panels on the page. A panel has a `widget`, and a `show(state)` that brings it up to date."""

import anywidget

from explorer.report import html
from explorer.ui.inputs.panel import InputsPanel
from explorer.ui.layout.header import Header
from explorer.ui.layout.status import Notice, RunBar
from explorer.ui.layout.tabs import Tabs
from explorer.ui.questions.panel import AnswerPanel, Gallery
from explorer.ui.results.advice import AdvicePanel
from explorer.ui.results.base import Panel
from explorer.ui.results.charts import BreakdownPanel, ErrorPanel, MethodsPanel, OutputPanel, SamplesPanel
from explorer.ui.results.code import CodePanel
from explorer.ui.results.launches import KernelsPanel
from explorer.ui.results.roofline import RooflinePanel
from explorer.ui.results.summary import Summary
from explorer.ui.results.tables import ConditionsTable, MethodsTable
from explorer.ui.settings.form import Form
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import box, dispose, static
from explorer.ui.workbench import Workbench


class Theme(anywidget.AnyWidget):  # type: ignore[misc]
    """Brings the style sheet, and keeps the page light or dark."""

    _esm = static("theme.js")
    _css = "\n".join(
        [
            html.static("layout.css"),
            static("controls.css"),
            html.static("results.css"),
            *map(static, ("questions.css", "tabs.css", "inputs.css")),
        ]
    )


class Page:
    def __init__(self, session: Session) -> None:
        self.workbench = Workbench(session)
        self.header = Header(session, self.workbench.share.widget, Theme())
        self.gallery = Gallery(session)
        self.inputs = InputsPanel(session)
        self.form = Form(session, self.inputs.widget)
        self.run_bar = RunBar(session, [self.inputs.operands.reader, self.workbench.background])
        self.notice = Notice()
        self.answer = AnswerPanel(session)
        self.summary = Summary()
        self.charts = {
            "samples": SamplesPanel(),
            "methods": MethodsPanel(),
            "output": OutputPanel(),
            "error": ErrorPanel(),
        }
        self.tabs = Tabs(
            session,
            {
                "Breakdown": BreakdownPanel,
                "Advice": lambda: AdvicePanel(session),
                "Sweep": self.workbench.sweep_panel,
                "Roofline": RooflinePanel,
                "Kernels": lambda: KernelsPanel(session, self.gallery),
                "Code": lambda: CodePanel(session),
                "Methods": MethodsTable,
                "Conditions": ConditionsTable,
                "History": lambda: self.workbench.history_panel(lambda: self.tabs.open("Sweep")),
            },
        )
        self.workbench.controller.progressed = lambda points: self.tabs.count("Sweep", points)
        side: list[Panel] = [self.gallery, self.form, self.run_bar]
        top: list[Panel] = [self.notice, self.answer, self.summary]
        grid = box("gx-grid", *(panel.widget for panel in self.charts.values()))
        body = box(
            "gx-body",
            box("gx-side gx-panel", *(panel.widget for panel in side)),
            box("gx-main", box("gx-first-screen", *(panel.widget for panel in top), grid), self.tabs.widget),
        )
        self.widget = box("gx", self.header.widget, body)
        panels: list[Panel] = [self.header, self.inputs, *side, *top, *self.charts.values(), self.tabs]
        for panel in panels:
            session.subscribe(panel.show)
        session.subscribe(self._count_advice)

    def _count_advice(self, state: State) -> None:
        if state.run and state.run.result and state.run.done:
            self.tabs.count("Advice", len(state.run.result.advice))

    def close(self) -> None:
        self.inputs.close()
        dispose(self.widget)
        self.workbench.close()
