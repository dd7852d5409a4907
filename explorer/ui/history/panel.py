"""The History tab: what has been run or opened, and how the pinned entries compare."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from explorer.analysis import metrics
from explorer.analysis.comparison import ResultGroup
from explorer.analysis.grouping import split
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.io import store
from explorer.io.history import HistoryEntry
from explorer.report import html_tables
from explorer.ui.history.recorder import HistoryRecorder
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.sweep.controller import SweepController, view_stored
from explorer.ui.widgets.basic import Markup, badge, box, html, join, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, button, pill
from explorer.ui.widgets.file_transfer import Upload, UploadedFile

PAGE = 8  # entries shown at first, besides the pinned
_LARGEST = 50_000_000
_ABOUT = "Pin a run, a sweep or a file to compare it with the other pins and with your latest run."
_COLUMNS = ("", "Job", "Device", "Best method", "Time", "When", "")


class HistoryPanel:
    def __init__(
        self, session: Session, recorder: HistoryRecorder, controller: SweepController, show_sweep: Callable[[], object]
    ) -> None:
        self._session, self._recorder, self._controller, self._show_sweep = session, recorder, controller, show_sweep
        self._drawn, self._rows, self._remark = -1, PAGE, ""
        self._unfolded: HistoryEntry | None = None
        self._removed: tuple[HistoryEntry, ResultGroup, bool] | None = None
        self._actions: dict[str, Callable[[], None]] = {}
        instead = "For a larger one, run: gpu-explorer report FILE.jsonl"
        self.upload = Upload("Open a results file…", self._open, accept=".jsonl,.json", instead=instead, limit=_LARGEST)
        self.comparison, self.listing = ClickableHtml("gx-comparison"), ClickableHtml("gx-listing")
        top = box("gx-history-head", html("gx-small", _ABOUT), self.upload)
        self.widget = box("gx-history", top, self.comparison, self.listing)

    def show(self, state: State) -> None:
        if self._recorder.version != self._drawn:
            self._drawn, self._actions = self._recorder.version, {}
            comparison, listing = self._comparison(), self._listing()
            self.comparison.fill(comparison, actions=self._actions)
            self.listing.fill(listing, actions=self._actions)

    def _offer(self, name: str, action: Callable[[], object]) -> str:
        self._actions[name] = partial(self._act, action)
        return name

    def _act(self, action: Callable[[], object]) -> None:
        with self._session.runner.lock:
            self._remark = ""
            try:
                action()
            except ExplorerError as error:
                self._remark = str(error)
            self._recorder.version += 1
            self.show(self._session.state)

    def _open(self, file: UploadedFile) -> None:
        contents = store.parse(file.path.read_bytes(), file.name, allow_empty=False)
        file.path.unlink()

        def keep() -> None:
            self._recorder.add("file", contents.results, file.name).pin(True)
            self._remark = contents.warning

        self._act(keep)

    def _comparison(self) -> Markup:
        sources = self._recorder.compared()
        if len(sources) < 2:
            return Markup()
        choices = [
            pill(
                self._offer(f"base:{e.key}", partial(setattr, self._recorder, "baseline", e)),
                e == next(iter(sources)),
                tag("span", "", s.title),
                tag("small", "", _when(e.made)),
                title=f"{s.title} on {s.devices}",
            )
            for e, s in sorted(sources.items(), key=lambda item: item[0])
        ]
        picker = tag("div", "gx-baselines", tag("span", "gx-eyebrow", "Baseline"), *choices)
        return join([picker, html_tables.comparisons(list(sources.values()))])

    def _listing(self) -> Markup:
        entries = self._recorder.history.entries()
        pinned = [entry for entry in entries if entry.pinned]
        others = [entry for entry in entries if entry not in pinned]
        rows = [row for entry in (*pinned, *others[: self._rows]) for row in self._entry(entry, entry in pinned)]
        parts = [html_tables.banner("warn", words) for words in (self._recorder.problem, self._remark) if words]
        if self._removed:
            undo = button("gx-link", self._offer("undo", self._undo), "Undo")
            parts.append(tag("p", "gx-small", f"Removed {self._removed[1].title}. ", undo))
        if not rows:
            return join(
                [*parts, tag("p", "gx-sweep-placeholder", "Each run and sweep is kept here when it has finished.")]
            )
        parts.append(html_tables.table("gx-entries", _COLUMNS, rows))
        if (left := len(others) - self._rows) > 0:
            more = self._offer("more", partial(setattr, self, "_rows", self._rows + 3 * PAGE))
            parts.append(button("gx-link", more, f"Show more ({left:,} older)"))
        return join(parts)

    def _entry(self, entry: HistoryEntry, pinned: bool) -> list[list[str]]:
        source = ResultGroup(entry.name, self._recorder.read(entry))
        remove = self._offer(f"remove:{entry.key}", partial(self._remove, entry, source))
        bin_ = button("gx-remove", remove, "✕", title="Remove", aria_label="Remove")
        if not source.results:
            return [["", tag("span", "gx-muted", "Nothing can be read from this entry."), "", "", "", "", bin_]]
        toggle, word = self._offer(f"pin:{entry.key}", partial(entry.pin, not pinned)), "Unpin" if pinned else "Pin"
        pin = button("gx-pin", toggle, title=word, aria_label=word, aria_pressed=str(pinned).lower())
        single = source.results[0] if len(source.results) == 1 else None
        opens = self._offer(f"open:{entry.key}", partial(self._view, entry, source))
        name = button("gx-entry", opens, source.title, data_scrolls="yes" * bool(single), title="Show it")
        what = join([name, tag("span", "gx-small", source.contents if source.name else "")])
        row = [pin, what, source.devices, *(_leader(single) if single else ("", "")), _when(entry.made), bin_]
        return [row, *(self._contents(entry, source) if entry == self._unfolded else ())]

    def _contents(self, entry: HistoryEntry, source: ResultGroup) -> list[list[str]]:
        sweeps, singles = split(source.results)
        rows: list[list[str]] = []
        for place, series in enumerate(sweeps):
            opens = self._offer(f"sweep:{entry.key}:{place}", partial(self._view_sweep, source, place))
            rows.append(
                [
                    "",
                    button("gx-entry gx-inner", opens, series.title),
                    ResultGroup("", series.results).devices,
                    *[""] * 4,
                ]
            )
        for place, result in enumerate(singles[:200]):
            opens = self._offer(f"run:{entry.key}:{place}", partial(view_stored, self._session, result))
            name = button("gx-entry gx-inner", opens, ResultGroup("", [result]).title, data_scrolls="yes")
            rows.append(["", name, result.device.name, *_leader(result), "", ""])
        return rows

    def _view(self, entry: HistoryEntry, source: ResultGroup) -> None:
        sweeps, singles = split(source.results)
        if len(sweeps) + len(singles) > 1:
            self._unfolded = None if entry == self._unfolded else entry
        elif sweeps:
            self._view_sweep(source, 0)
        else:
            view_stored(self._session, singles[0])

    def _view_sweep(self, source: ResultGroup, place: int) -> None:
        self._controller.open(split(source.results)[0][place], source.name or "a sweep from the history")
        self._show_sweep()

    def _remove(self, entry: HistoryEntry, source: ResultGroup) -> None:
        self._removed = (entry, source, entry.pinned) if source.results else None
        entry.remove()

    def _undo(self) -> None:
        if self._removed:
            entry, source, pinned = self._removed
            entry.write(source.results, source.name)
            entry.pin(pinned)
        self._removed = None


def _leader(result: Result) -> tuple[str, str]:
    method = metrics.primary_method(result)
    if method is None or method.time is None:
        return badge((method or result.methods[0]).status), ""
    flag = "" if method.status == "ok" else badge(method.status)
    return join([flag, method.title or method.name]), metrics.duration(method.time)


def _when(moment: datetime) -> str:
    local = moment.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == datetime.now().date() else f"{local:%Y-%m-%d %H:%M}"
