"""The Sweep tab: the controls, the progress, and charts that grow as points arrive."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets

from explorer.analysis.grouping import SweepSeries
from explorer.core.errors import ExplorerError
from explorer.report import html_tables
from explorer.report.charts.sweep import Chart, clicked, views
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.sweep.controller import SweepController
from explorer.ui.sweep.form import SweepForm
from explorer.ui.widgets.basic import Input, Markup, box, html, join, new, progress_bar, set_class, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, button
from explorer.ui.widgets.plot import Plot

_VACANT = (
    "A sweep runs the current settings at each of these values, and draws time, throughput and error as they "
    "arrive. It marks where the GPU overtakes NumPy, and where the best method changes."
)


class SweepChart:
    def __init__(self, click: Callable[["SweepChart", dict[str, Any]], None]) -> None:
        self.plot = Plot(partial(click, self))
        self.title, self.caption = html("gx-title"), html("gx-caption")
        self.widget = box("gx-chart", box("gx-chart-head", self.title, self.caption), self.plot)

    def draw(self, chart: Chart) -> None:
        self.title.value, self.caption.value = join([chart.title]), join([chart.caption])
        self.plot.draw(chart.figure, chart.missing)
        for need in ("wide", "tall", "dense"):
            set_class(self.widget, f"gx-{need}", need in chart.sizing)


class SweepPanel:
    def __init__(self, session: Session, controller: SweepController) -> None:
        self._session, self._controller = session, controller
        self._series: SweepSeries | None = None  # as it was drawn
        self._picked, self._rejection, self._loaded, self._next_draw = "", "", "", 0.0
        self.form = SweepForm(session, partial(self._act, lambda: None))
        self.bar = ClickableHtml("gx-sweep-bar")
        self.heading, self.words, self.omissions = (
            ClickableHtml(f"gx-sweep-{part}") for part in ("title", "legend", "gaps")
        )
        self.picker = Input(new(ipywidgets.Dropdown, tooltip="View", _dom_classes=["gx-picker"]), self._on_pick)
        self.charts: list[SweepChart] = []
        self.findings = ClickableHtml("gx-told")
        self._grid = box("gx-sweep-charts")
        self._vacant = html("gx-sweep-placeholder", tag("p", "", _VACANT))
        head = box("gx-sweep-head", self.heading, self.picker.widget)
        self._results = box("gx-sweep-results gx-hidden", head, self.words, self._grid, self.omissions)
        self.widget = box("gx-sweep", box("gx-sweep-form", self.form.widget, self.bar), self._vacant, self._results)

    def show(self, state: State) -> None:
        self.form.show(state)
        series = self._controller.series
        # A long sweep is drawn less often, so that drawing takes a fifth of the time at most.
        due = self._controller.phase != "running" or series is None or time.monotonic() >= self._next_draw
        if series is not self._series and due:
            started, self._series, self._loaded = time.monotonic(), series, ""
            self._draw()
            self._next_draw = time.monotonic() + 4 * (time.monotonic() - started)
        self._show_bar(state)

    def _act(self, action: Callable[[], object]) -> None:
        with self._session.runner.lock:
            self._rejection = self._loaded = ""
            try:
                action()
            except ExplorerError as error:
                self._rejection = str(error)
            self.show(self._session.state)

    def _start(self) -> None:
        self._picked = ""
        self._controller.start(self.form.axes())

    def _show_bar(self, state: State) -> None:
        controller, (planned, valid) = self._controller, self._planned(state)
        offers: list[tuple[str, str, Callable[[], None]]] = [("cancel", "Cancel", controller.cancel)]
        if controller.phase != "running":
            offers = [("resume", "Resume", controller.resume)] if controller.resumable else []
            offers += (
                [("repeat", "Run it here", controller.repeat)] if controller.phase == "stored" and state.props else []
            )
            offers += [("start", "Start sweep", self._start)]
        buttons = [
            button(
                "gx-button" + " gx-primary" * (name == "start"),
                name,
                label,
                disabled="disabled" * (name == "start" and not valid),
            )
            for name, label, _ in offers
        ]
        running = controller.phase == "running"
        words = tag("div", "gx-sweep-status", "" if running else planned, self._status(), role="status")
        failure = controller.failure.message if controller.failure else ""
        self.bar.fill(
            tag("div", "gx-sweep-line", words, *buttons),
            progress_bar(round(controller.step.fraction, 2)) if running else "",
            *(html_tables.banner("bad", message) for message in (failure, self._rejection) if message),
            actions={name: partial(self._act, action) for name, _, action in offers},
        )

    def _planned(self, state: State) -> tuple[Markup, bool]:
        if state.props is None:
            return tag("p", "", "Waiting for the device."), False
        try:
            axes = self.form.axes()
        except ExplorerError as error:
            return tag("p", "gx-message", str(error)), False
        count = math.prod(map(len, axes.values()))
        lists = [f"{name} = {', '.join(v if len(v) <= 7 else [*v[:3], '…', v[-1]])}" for name, v in axes.items()]
        return tag("p", "", tag("b", "", f"{count:,} point{'s' * (count > 1)}: "), "; ".join(lists)), True

    def _status(self) -> Markup:
        controller, step = self._controller, self._controller.step
        count = f"{step.done:,} of {step.total:,} points"
        if controller.phase == "running":
            stage = "Paused for another job" if controller.waiting else step.stage
            return tag("p", "gx-sweep-stage", tag("b", "", f"{count} · " if step.total else ""), f"{stage}…")
        stopped = f"after {count}." if step.total else "before its first point."
        words = {
            "done": f"Finished {count}.",
            "cancelled": f"Cancelled {stopped}",
            "failed": f"Stopped {stopped}",
            "stored": f"Showing {controller.source}.",
        }.get(controller.phase, "")
        if self._loaded:
            return tag("p", "", f"{words} Loaded {self._loaded}. ", button("gx-link", "", "See it", data_scrolls="yes"))
        return tag("p", "", words, " Click a point to load it into the sliders." * bool(controller.series))

    def _draw(self) -> None:
        series = self._series
        offered = views(series) if series and series.results else {}
        set_class(self._results, "gx-hidden", not offered)
        set_class(self._vacant, "gx-hidden", bool(offered))
        if not (series and offered):
            return
        label = self._picked if self._picked in offered else next(iter(offered))
        self.picker.show(label, list(offered))
        set_class(self.picker.widget, "gx-hidden", len(offered) < 2)
        view = offered[label]()
        self.charts += [SweepChart(self._on_click) for _ in view.charts[len(self.charts) :]]
        for card, chart in zip(self.charts, view.charts, strict=False):
            card.draw(chart)
        for place, card in enumerate(self.charts):
            set_class(card.widget, "gx-hidden", place >= len(view.charts))
        self._grid.children = (self.findings, *(card.widget for card in self.charts))
        self.heading.fill(html_tables.about_sweep(series))
        self.words.fill(html_tables.legend(view))
        self.findings.fill(html_tables.findings(view))
        self.omissions.fill(html_tables.omissions(series))

    def _on_pick(self, label: str) -> None:
        with self._session.runner.lock:
            self._picked = label
            self._draw()

    def _on_click(self, card: SweepChart, click: dict[str, Any]) -> None:
        with self._session.runner.lock:
            index = clicked(card.plot.figure, click)
            if self._series and index is not None and index < len(self._series.results):
                self._act(partial(self._load, self._series, index))

    def _load(self, series: SweepSeries, index: int) -> None:
        self._controller.load(series.results[index])
        self._loaded = series.place(series.results[index])
