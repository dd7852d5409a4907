"""The header's Share and Export menus. Nothing is worked out until one is opened."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import anywidget
import traitlets

from explorer.core.errors import ExplorerError
from explorer.io import output_files
from explorer.report import html
from explorer.ui.history.recorder import HistoryRecorder
from explorer.ui.share import exports, permalink
from explorer.ui.state.session import Session
from explorer.ui.state.task_queue import Background, Errand
from explorer.ui.sweep.controller import SweepController
from explorer.ui.widgets.basic import Markup, box, join, static, tag
from explorer.ui.widgets.clickable_html import button
from explorer.ui.widgets.file_transfer import Download, TempFolder
from explorer.worker import Done, Event, Failure, Update, errands


class Menus(anywidget.AnyWidget):  # type: ignore[misc]
    """The browser makes the link from its own address and `query`, so the token never comes near it."""

    _esm = static("share.js")
    _css = html.static("workbench.css")
    query = traitlets.Unicode().tag(sync=True)
    about = traitlets.Unicode().tag(sync=True)  # text beneath the link
    sheet = traitlets.Unicode().tag(sync=True)  # the Export menu, as HTML
    notice = traitlets.Unicode().tag(sync=True)  # text, shown until it is dismissed


class SharePanel:
    def __init__(
        self,
        session: Session,
        background: Background,
        recorder: HistoryRecorder,
        controller: SweepController,
        temp: TempFolder,
    ) -> None:
        self._session, self._background, self._temp = session, background, temp
        self._recorder, self._controller = recorder, controller
        self._download: Download | None = None
        self._computing: Errand | None = None
        self._actions: dict[str, Callable[[], None]] = {}
        self.menus = Menus(_dom_classes=["gx-menus"])
        self.menus.on_msg(lambda _, message, buffers: self.hear(message))
        self.widget = box("gx-share", self.menus)

    @property
    def download(self) -> Download:
        if self._download is None:
            self._download = Download()
            self.widget.children = (self.menus, self._download)
        return self._download

    def hear(self, message: object) -> None:
        """A link to open comes as {"link": text}, and anything else as the name of an action."""
        actions = {"share": self._share, "export": self._list, "dismiss": self._dismiss, **self._actions}
        with self._session.runner.lock:
            try:
                if isinstance(message, dict):
                    self._open(str(message.get("link")))
                elif isinstance(message, str) and message in actions:
                    actions[message]()
            except ExplorerError as error:
                self.menus.notice = str(error)

    def _dismiss(self) -> None:
        self._background.cancel(self._computing)
        self.menus.notice = ""

    def _share(self) -> None:
        state = self._session.state
        inputs = "Your own operands and functions are not in it: it generates operands of the same sizes."
        remarks = [
            "It holds these settings, and no token.",
            inputs * bool(state.operands or state.arguments.get("extra")),
        ]
        if state.failure and state.plan is None:
            remarks.append("The current settings cannot run, so these are the last that could.")
        self.menus.query = permalink.to_query(state.experiment, state.params, state.arguments)
        self.menus.about = " ".join(filter(None, remarks))

    def _open(self, link: str) -> None:
        try:
            settings = permalink.from_link(link)
        except ExplorerError as error:
            raise ExplorerError(f"The link was not opened. {error}") from None
        if settings is None:
            raise ExplorerError("That link holds no settings. Share gives one that does.")
        self.menus.notice = settings.note
        self._session.load(settings.experiment, settings.arguments)

    def _list(self) -> None:
        self._actions, rows = {"output.npy": self._save_output}, []
        for name, scope in exports.scopes(self._session.state, self._controller, self._recorder).items():
            self._actions |= {
                f"{name}.{suffix}": partial(self._save, name, scope, suffix) for suffix in exports.FORMATS
            }
            buttons = [button("", f"{name}.{suffix}", label) for suffix, (label, _) in exports.FORMATS.items()]
            rows.append(_row(scope.title, scope.about, *buttons))
        try:
            _, about = exports.output_job(self._session.state)
            output = _row("Its output", about, button("", "output.npy", ".npy"))
        except ExplorerError as error:
            output = _row("The output", str(error))
        self.menus.sheet = join([*rows[:1], output, *rows[1:]])

    def _save(self, name: str, scope: exports.ResultSet, suffix: str) -> None:
        self.download.save(exports.file_name(name, suffix), exports.FORMATS[suffix][1](scope.gather()))

    def _save_output(self) -> None:
        state, path = self._session.state, self._temp.new_path(".npy")
        arguments, _ = exports.output_job(state)
        assert state.run is not None
        assert state.run.result is not None
        result = state.run.result
        if result.output is not None:
            with output_files.open_atomic(path) as file:
                output_files.write_npy(file, result.output)
            return self._deliver(path, Done(None))
        self._background.cancel(self._computing)
        self.menus.notice = f"Computing the output with {arguments['method']}…"
        job = (result.experiment, arguments, path)
        self._computing = Errand(errands.save_output, job, partial(self._deliver, path), "Computing the output")
        self._background.add(self._computing)

    def _deliver(self, path: Path, event: Event) -> None:
        if isinstance(event, Done):
            self.download.save(exports.file_name("output", "npy"), path)
        if not isinstance(event, Update):
            self.menus.notice = event.message if isinstance(event, Failure) else ""


def _row(title: str, about: str, *buttons: Markup) -> Markup:
    return tag("div", "gx-export", tag("div", "", tag("b", "", title), tag("span", "gx-small", about)), *buttons)
