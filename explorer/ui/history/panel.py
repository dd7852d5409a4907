"""The History tab: past runs, sweeps and opened files, and a comparison of the pinned entries."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import partial

from markupsafe import Markup

from explorer.analysis import metrics
from explorer.analysis.comparison import ResultGroup
from explorer.analysis.grouping import SweepSeries, split
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.core.text import sanitize
from explorer.experiments import catalog
from explorer.io import store
from explorer.io.history import HistoryEntry, RunOptions
from explorer.report import html_tables
from explorer.report.html import badge, join, tag
from explorer.ui.settings.description import changed_options, listed, user_files
from explorer.ui.state.history_recorder import HistoryRecorder
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.sweep.controller import SweepController
from explorer.ui.widgets.basic import box, button, html, pill
from explorer.ui.widgets.clickable_html import ClickableHtml
from explorer.ui.widgets.file_transfer import Upload, UploadedFile

FIRST_ROWS = 8  # entries shown at first, besides the pinned ones
_MAX_FILE_BYTES = 50_000_000
_ABOUT = "Pin a run, a sweep or a file to compare it with the other pins and with your latest run."
_COLUMNS = ("", "Job", "Device", "Best method", "Time", "When", "")


class HistoryPanel:
    def __init__(
        self, session: Session, recorder: HistoryRecorder, sweep: SweepController, show_sweep: Callable[[], object]
    ) -> None:
        self._session, self._recorder, self._sweep, self._show_sweep = session, recorder, sweep, show_sweep
        self._drawn_version, self._rows, self._warning = -1, FIRST_ROWS, ""
        self._expanded: HistoryEntry | None = None
        self._removed: list[tuple[HistoryEntry, str, dict[str, bytes]]] = []  # with each title and backup
        self._actions: dict[str, Callable[[], None]] = {}
        hint = "For a larger file, run: gpu-explorer report FILE.jsonl"
        self.upload = Upload("Open a results file…", self._open, hint, accept=".jsonl,.json", limit=_MAX_FILE_BYTES)
        self.comparison, self.listing = ClickableHtml("gx-comparison"), ClickableHtml("gx-listing")
        top = box("gx-history-head", html("gx-small", _ABOUT), self.upload)
        self.widget = box("gx-history", top, self.comparison, self.listing)

    def show(self, state: State) -> None:
        if self._recorder.version != self._drawn_version:
            self._drawn_version, self._actions = self._recorder.version, {}
            comparison, listing = self._comparison(), self._listing()
            self.comparison.fill(comparison, actions=self._actions)
            self.listing.fill(listing, actions=self._actions)

    def _register(self, name: str, action: Callable[[], object]) -> str:
        self._actions[name] = partial(self._act, action)
        return name

    def _act(self, action: Callable[[], object]) -> None:
        with self._session.lock:
            self._warning = ""
            try:
                action()
            except ExplorerError as error:
                self._warning = str(error)
            self._recorder.version += 1
            self.show(self._session.state)

    def _open(self, file: UploadedFile) -> None:
        contents = store.parse(file.path.read_bytes(), file.name, allow_empty=False)
        file.path.unlink()

        def keep() -> None:
            self._recorder.add("file", contents.results, file.name).pin(True)
            self._warning = contents.warning

        self._act(keep)

    def _comparison(self) -> Markup:
        groups = self._recorder.compared()
        if len(groups) < 2:
            return Markup()
        choices = [
            pill(
                self._register(f"base:{e.key}", partial(self._recorder.history.choose_baseline, e)),
                e == next(iter(groups)),
                tag("span", "", s.title),
                tag("small", "", _when(e.made)),
                title=f"{s.title} on {s.devices}",
            )
            for e, s in sorted(groups.items(), key=lambda item: item[0])
        ]
        picker = tag("div", "gx-baselines", tag("span", "gx-eyebrow", "Baseline"), *choices)
        return join([picker, html_tables.comparisons(list(groups.values()))])

    def _listing(self) -> Markup:
        entries = self._recorder.history.entries()
        pinned = [entry for entry in entries if entry.pinned]
        others = [entry for entry in entries if entry not in pinned]
        rows = [row for entry in (*pinned, *others[: self._rows]) for row in self._entry(entry, entry in pinned)]
        parts = [html_tables.banner("warn", text) for text in (self._recorder.error, self._warning) if text]
        if self._removed:
            undo = button("gx-link", self._register("undo", self._undo), "Undo")
            earlier = f" ({len(self._removed) - 1:,} more can be restored after that)" * (len(self._removed) > 1)
            parts.append(tag("p", "gx-small", f"Removed {self._removed[-1][1]}. ", undo, earlier, role="status"))
        if not rows:
            return join([*parts, tag("p", "gx-sweep-placeholder", "Each finished run and sweep is listed here.")])
        parts.append(html_tables.table("gx-entries", _COLUMNS, rows))
        if (left := len(others) - self._rows) > 0:
            more = self._register("more", partial(setattr, self, "_rows", self._rows + 3 * FIRST_ROWS))
            parts.append(button("gx-link", more, f"Show more ({left:,} older)"))
        return join(parts)

    def _entry(self, entry: HistoryEntry, pinned: bool) -> list[list[str]]:
        group = ResultGroup(entry.name, self._recorder.read(entry))
        running, remove_button = self._sweep.is_running(entry), Markup()
        if not running:  # a running sweep would write its file again
            remove = self._register(f"remove:{entry.key}", partial(self._remove, entry, group))
            remove_button = button("gx-remove", remove, "✕", title="Remove", aria_label="Remove")
        if not group.results:
            return [["", tag("span", "gx-muted", "This entry cannot be read."), "", "", "", "", remove_button]]
        toggle, label = self._register(f"pin:{entry.key}", partial(entry.pin, not pinned)), "Unpin" if pinned else "Pin"
        pin = button("gx-pin", toggle, title=label, aria_label=label, aria_pressed=str(pinned).lower())
        count = self._recorder.unfinished(entry)
        single = group.results[0] if len(group.results) == 1 and not count else None
        opens = self._register(f"open:{entry.key}", partial(self._view, entry, group))
        name = button("gx-entry", opens, group.title, data_scrolls="yes" * bool(single), title="Open")
        details = _details(single, _options(entry, group)[id(single)]) if single else [user_files(group.results)]
        about = [group.contents if group.name else "", *details]
        what = join([name, tag("span", "gx-small", " · ".join(filter(None, about)))])
        flag = badge("unfinished", "running" if running else "")
        progress = join([flag, tag("div", "gx-small", count)]) if count else ""
        row = [
            pin,
            what,
            group.devices,
            *(_best_method(single) if single else (progress, "")),
            _when(entry.made),
            remove_button,
        ]
        return [row, *(self._contents(entry, group) if entry == self._expanded else ())]

    def _contents(self, entry: HistoryEntry, group: ResultGroup) -> list[list[str]]:
        sweeps, singles = split(group.results)
        rows: list[list[str]] = []
        for index, series in enumerate(sweeps):
            opens = self._register(f"sweep:{entry.key}:{index}", partial(self._view_sweep, entry, series))
            name = button("gx-entry gx-inner", opens, series.title)
            what = join([name, tag("span", "gx-small", series.label)])
            rows.append(["", what, ResultGroup("", series.results).devices, "", "", "", ""])
        stored = _options(entry, group)
        for index, result in enumerate(singles[:200]):
            options = stored[id(result)]
            opens = self._register(f"run:{entry.key}:{index}", partial(self._session.view, result, options))
            name = button("gx-entry gx-inner", opens, ResultGroup("", [result]).title, data_scrolls="yes")
            what = join([name, tag("span", "gx-small", " · ".join(_details(result, options)))])
            rows.append(["", what, result.device.name, *_best_method(result), "", ""])
        return rows

    def _view(self, entry: HistoryEntry, group: ResultGroup) -> None:
        sweeps, singles = split(group.results)
        if self._recorder.unfinished(entry):
            self._sweep.open_unfinished(entry)
            self._show_sweep()
        elif len(sweeps) + len(singles) > 1:
            self._expanded = None if entry == self._expanded else entry
        elif sweeps:
            self._view_sweep(entry, sweeps[0])
        else:
            self._session.view(singles[0], _options(entry, group)[id(singles[0])])

    def _view_sweep(self, entry: HistoryEntry, series: SweepSeries) -> None:
        self._sweep.open(entry, series)
        self._show_sweep()

    def _remove(self, entry: HistoryEntry, group: ResultGroup) -> None:
        self._removed.append((entry, group.title if group.results else "an unreadable entry", entry.backup()))
        entry.remove()

    def _undo(self) -> None:
        if self._removed:
            entry, _, backup = self._removed[-1]
            if not entry.path.exists():  # a sweep that has resumed since has written the file again
                entry.restore(backup)
            self._removed.pop()


def _options(entry: HistoryEntry, group: ResultGroup) -> dict[int, RunOptions]:
    """Reads the options of each result, by the result's id. Those that were not stored are at their defaults."""
    return defaultdict(RunOptions, zip(map(id, group.results), entry.options, strict=False))


def _details(result: Result, options: RunOptions) -> list[str]:
    """What tells a run from others with the same parameters: the user's operands and functions, and the options."""
    experiment = catalog().get(result.experiment)
    changed = changed_options(experiment, dict(options), on_gpu=False) if experiment else []
    functions = [sanitize(method.name) for method in result.methods if method.from_user]
    return list(filter(None, [user_files([result]), f"with {listed(functions)}" if functions else "", *changed]))


def _best_method(result: Result) -> tuple[str, str]:
    method = metrics.primary_method(result)
    if method is None or method.time is None:
        return badge((method or result.methods[0]).status), ""
    flag = "" if method.status == "ok" else badge(method.status)
    return join([flag, method.title or method.name]), metrics.duration(method.time)


def _when(made: datetime | None) -> str:
    if made is None:
        return "unknown"
    return f"{made:%H:%M:%S}" if made.date() == datetime.now().date() else f"{made:%Y-%m-%d %H:%M}"
