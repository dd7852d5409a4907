"""Joins the sweep, the history and the exports to a session."""

from collections.abc import Callable

from explorer.ui.history.recorder import HistoryRecorder
from explorer.ui.results.base import Panel
from explorer.ui.share.panel import SharePanel
from explorer.ui.state.session import Session
from explorer.ui.state.task_queue import Background
from explorer.ui.sweep.controller import SweepController
from explorer.ui.widgets.file_transfer import TempFolder


class Workbench:
    """What must last whichever tab is open. The tabs' own panels are loaded when they are first opened."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._temp = TempFolder()
        self.recorder = HistoryRecorder()
        session.subscribe(self.recorder.show)
        self.background = Background(session)
        self.controller = SweepController(session, self.background, self.recorder, self._temp)
        self.share = SharePanel(session, self.background, self.recorder, self.controller, self._temp)

    def sweep_panel(self) -> Panel:
        from explorer.ui.sweep.panel import SweepPanel

        return SweepPanel(self._session, self.controller)

    def history_panel(self, show_sweep: Callable[[], object]) -> Panel:
        from explorer.ui.history.panel import HistoryPanel

        return HistoryPanel(self._session, self.recorder, self.controller, show_sweep)

    def close(self) -> None:
        self._temp.close()
