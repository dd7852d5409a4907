"""The tabs beneath the charts. One that is not open costs nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from explorer.ui.results.base import Panel
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import box, new


class Tabs:
    """A panel is made when it is first needed, and is shown the state only while its tab is open."""

    def __init__(self, session: Session, makers: Mapping[str, Callable[[], Panel]]) -> None:
        self._session, self._makers = session, makers
        self._slots = {title: box("gx-tab-page") for title in makers}
        self.panels: dict[str, Panel] = {}  # those made so far
        self.widget = new(
            ipywidgets.Tab, list(self._slots.values()), titles=list(makers), _dom_classes=["gx-panel", "gx-tabs"]
        )
        self.widget.observe(lambda _: self[self.current], "selected_index")

    @property
    def current(self) -> str:
        return list(self._makers)[self.widget.selected_index or 0]

    def __getitem__(self, title: str) -> Any:
        """The panel, brought up to date."""
        with self._session.runner.lock:
            if title not in self.panels:
                self.panels[title] = self._makers[title]()
            panel = self.panels[title]
            panel.show(self._session.state)
            self._slots[title].children = (panel.widget,)
            return panel

    def open(self, title: str) -> Any:
        self.widget.selected_index = list(self._makers).index(title)
        return self[title]

    def count(self, title: str, number: int) -> None:
        """Puts a number beside a title, or with 0 removes it."""
        self.widget.set_title(list(self._makers).index(title), f"{title} · {number}" if number else title)

    def show(self, state: State) -> None:
        self[self.current]
