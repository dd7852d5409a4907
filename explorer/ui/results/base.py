"""The interface of every panel, and the base class of the panels that show a result."""

from typing import Protocol

from explorer.core.result import Result
from explorer.ui.state.model import RunState, State
from explorer.ui.widgets.basic import Widget, set_class


class Panel(Protocol):
    widget: Widget

    def show(self, state: State) -> None: ...


class ResultPanel:
    """Redraws only when the run changes, and is dimmed while its content does not match the current settings."""

    def __init__(self, widget: Widget) -> None:
        self.widget = widget
        self._run: RunState | None = None
        self._current = False

    def draw(self, run: RunState, result: Result) -> bool:
        """Returns False if this run has nothing to show here yet. The previous content then stays, dimmed."""
        raise NotImplementedError

    def show(self, state: State) -> None:
        if state.run is not self._run:
            self._run = state.run
            self.redraw()
        set_class(self.widget, "gx-outdated", self._run is not None and (state.outdated or not self._current))

    def redraw(self) -> None:
        if self._run and self._run.result:
            self._current = self.draw(self._run, self._run.result)
