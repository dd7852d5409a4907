"""Puts the panels on the page. A panel has a `widget`, and a `show(state)` that brings it up to date."""

import anywidget

from explorer.report import html
from explorer.ui.form import Form
from explorer.ui.panels.advice import AdvicePanel
from explorer.ui.panels.base import Panel
from explorer.ui.panels.charts import BreakdownPanel, ErrorPanel, MethodsPanel, OutputPanel, SamplesPanel
from explorer.ui.panels.code import CodePanel
from explorer.ui.panels.header import Header
from explorer.ui.panels.kernels import KernelsPanel
from explorer.ui.panels.own import OwnPanel
from explorer.ui.panels.questions import AnswerCard, Gallery
from explorer.ui.panels.roofline import RooflinePanel
from explorer.ui.panels.status import Notice, RunBar
from explorer.ui.panels.summary import Summary
from explorer.ui.panels.tables import ConditionsTable, MethodsTable
from explorer.ui.parts import box, dispose, static
from explorer.ui.session import Session
from explorer.ui.state import State
from explorer.ui.tabs import Tabs
from explorer.ui.workbench import Workbench


class Theme(anywidget.AnyWidget):  # type: ignore[misc]
    """Brings the style sheet, and keeps the page light or dark."""

    _esm = static("theme.js")
    _css = "\n".join(
        [
            html.static("layout.css"),
            static("controls.css"),
            html.static("results.css"),
            *map(static, ("questions.css", "explaining.css", "own.css")),
        ]
    )


class Page:
    def __init__(self, session: Session) -> None:
        self.workbench = Workbench(session)
        self.header = Header(session, self.workbench.share.widget, Theme())
        self.gallery = Gallery(session)
        self.own = OwnPanel(session)
        self.form = Form(session, self.own.widget)
        self.run_bar = RunBar(session, [self.own.operands.reader, self.workbench.background])
        self.notice = Notice()
        self.answer = AnswerCard(session)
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
        self.workbench.sweeper.progressed = lambda points: self.tabs.count("Sweep", points)
        side: list[Panel] = [self.gallery, self.form, self.run_bar]
        top: list[Panel] = [self.notice, self.answer, self.summary]
        grid = box("gx-grid", *(panel.widget for panel in self.charts.values()))
        body = box(
            "gx-body",
            box("gx-side gx-card", *(panel.widget for panel in side)),
            box("gx-main", box("gx-fold", *(panel.widget for panel in top), grid), self.tabs.widget),
        )
        self.widget = box("gx", self.header.widget, body)
        panels: list[Panel] = [self.header, self.own, *side, *top, *self.charts.values(), self.tabs]
        for panel in panels:
            session.subscribe(panel.show)
        session.subscribe(self._count_advice)

    def _count_advice(self, state: State) -> None:
        if state.outcome and state.outcome.result and state.outcome.done:
            self.tabs.count("Advice", len(state.outcome.result.advice))

    def close(self) -> None:
        self.own.close()
        dispose(self.widget)
        self.workbench.close()
