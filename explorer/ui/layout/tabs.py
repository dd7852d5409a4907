"""The tabs beneath the charts. A closed tab takes no time to update."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from explorer.ui.results.base import Panel
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import box, new


class Tabs:
    """Creates each panel when it is first needed, and updates it only while its tab is open."""

    def __init__(self, session: Session, factories: Mapping[str, Callable[[], Panel]]) -> None:
        self._session, self._factories = session, factories
        self._pages = {title: box("gx-tab-page") for title in factories}
        self.panels: dict[str, Panel] = {}  # those created so far
        self.widget = new(
            ipywidgets.Tab, list(self._pages.values()), titles=list(factories), _dom_classes=["gx-panel", "gx-tabs"]
        )
        self.widget.observe(lambda _: self[self.current], "selected_index")

    @property
    def current(self) -> str:
        return list(self._factories)[self.widget.selected_index or 0]

    def __getitem__(self, title: str) -> Any:
        """Returns a tab's panel, after updating it."""
        with self._session.lock:
            if title not in self.panels:
                self.panels[title] = self._factories[title]()
            panel = self.panels[title]
            panel.show(self._session.state)
            self._pages[title].children = (panel.widget,)
            return panel

    def open(self, title: str) -> Any:
        self.widget.selected_index = list(self._factories).index(title)
        return self[title]

    def set_count(self, title: str, number: int) -> None:
        """Puts a number beside a title, or removes it if it is 0."""
        self.widget.set_title(list(self._factories).index(title), f"{title} · {number}" if number else title)

    def show(self, state: State) -> None:
        self[self.current]
