"""HTML with buttons, as one widget. A separate widget for each button would slow the page's start."""

from collections.abc import Callable, Mapping

import anywidget
import traitlets

from explorer.report.html import join, static

Actions = Mapping[str, Callable[[], object]]


class ClickableHtml(anywidget.AnyWidget):  # type: ignore[misc]
    """A click on a button calls the action named by its data-action. static/clickable_html.js has more attributes."""

    _esm = static("clickable_html.js", "explorer.ui")
    value = traitlets.Unicode("").tag(sync=True)

    def __init__(self, classes: str, *content: str) -> None:
        super().__init__(value=join(content), _dom_classes=["gx-clickable", *classes.split()])
        self.actions: Actions = {}
        self.on_msg(lambda _, action, buffers: self.press(action))

    def fill(self, *content: str, actions: Actions | None = None) -> None:
        self.actions = actions or {}
        self.value = join(content)

    def press(self, action: object) -> None:
        """Ignores an action that is not on offer now, such as one from a late click."""
        if isinstance(action, str) and action in self.actions:
            self.actions[action]()
