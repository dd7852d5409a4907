"""HTML with buttons, as one widget: a widget for each button would slow the page's start."""

from collections.abc import Callable, Mapping

import anywidget
import traitlets

from explorer.ui.widgets.basic import Markup, join, static, tag

Actions = Mapping[str, Callable[[], object]]


class ClickableHtml(anywidget.AnyWidget):  # type: ignore[misc]
    """static/board.js lists the attributes that act in the browser alone."""

    _esm = static("clickable_html.js")
    value = traitlets.Unicode("").tag(sync=True)

    def __init__(self, classes: str, *content: str) -> None:
        super().__init__(value=join(content), _dom_classes=["gx-clickable", *classes.split()])
        self.actions: Actions = {}
        self.on_msg(lambda _, action, buffers: self.press(action))

    def fill(self, *content: str, actions: Actions | None = None) -> None:
        self.actions = actions or {}
        self.value = join(content)

    def press(self, action: object) -> None:
        """Anything that the board does not offer now, such as a late click, is ignored."""
        if isinstance(action, str) and action in self.actions:
            self.actions[action]()


def button(classes: str, action: str, *content: str, **attributes: str) -> Markup:
    """Underscores in the names of `attributes` become hyphens."""
    named = {name.replace("_", "-"): value for name, value in {"data_action": action, **attributes}.items()}
    return tag("button", classes, *content, type="button", **named)


def pill(action: str, chosen: bool, *content: str, **attributes: str) -> Markup:
    """One of a row of choices."""
    return button("gx-pill", action, *content, aria_pressed=str(chosen).lower(), **attributes)
