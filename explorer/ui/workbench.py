"""Joins the sweep, the history and the exports to a session."""

from collections.abc import Callable

from explorer.ui.background import Background
from explorer.ui.journal import Journal
from explorer.ui.panels.base import Panel
from explorer.ui.panels.share import SharePanel
from explorer.ui.session import Session
from explorer.ui.sweeper import Sweeper
from explorer.ui.transfer import Scratch


class Workbench:
    """What must last whichever tab is open. The tabs' own panels are loaded when they are first opened."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._scratch = Scratch()
        self.journal = Journal()
        session.subscribe(self.journal.show)
        self.background = Background(session)
        self.sweeper = Sweeper(session, self.background, self.journal, self._scratch)
        self.share = SharePanel(session, self.background, self.journal, self.sweeper, self._scratch)

    def sweep_panel(self) -> Panel:
        from explorer.ui.panels.sweep import SweepPanel

        return SweepPanel(self._session, self.sweeper)

    def history_panel(self, show_sweep: Callable[[], object]) -> Panel:
        from explorer.ui.panels.history import HistoryPanel

        return HistoryPanel(self._session, self.journal, self.sweeper, show_sweep)

    def close(self) -> None:
        self._scratch.close()
