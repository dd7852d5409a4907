"""The options of a run: which methods race, how they are checked, and the state of the cache."""

from functools import partial

import ipywidgets

from explorer.engine.request import CACHES, CHECKS
from explorer.report.charts import Palette
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import Input, box, html, new, set_class, swatch, tag

# The choices, with the default first, and the help.
_MENUS = {
    "check": (CHECKS, "auto samples a large output; full compares all of it with NumPy."),
    "cache": (CACHES, "cold empties the GPU's cache before each timed call."),
}


class RunOptions:
    def __init__(self, session: Session, state: State) -> None:
        self._session = session
        self.methods: dict[str, Input] = {}
        self.menus: dict[str, Input] = {}
        self._rows = {}
        palette = Palette(state.methods)
        abouts = {method.name: method.about for method in state.experiment.methods}
        for name, title in state.methods.items():
            self.methods[name] = Input(new(ipywidgets.Checkbox, True, indent=False), self._on_method)
            label = tag("span", "", swatch(palette[name]), title, title=abouts.get(name, "Your function"))
            self._rows[name] = box("gx-method", self.methods[name].widget, html("", label))
        rows = list(self._rows.values())
        for name, (choices, about) in _MENUS.items():
            menu = new(ipywidgets.Dropdown, options=choices, tooltip=about)
            self.menus[name] = Input(menu, partial(self._on_menu, name))
            rows.append(box("gx-row", html("gx-label", tag("span", "", name, title=about)), menu))
        about = "The most device memory to use, such as 4GiB. A larger product is streamed in panels."
        limit = new(ipywidgets.Text, continuous_update=False, placeholder="no limit", tooltip=about)
        self.memory = Input(limit, self._on_memory)
        rows.append(box("gx-row", html("gx-label", tag("span", "", "memory", title=about)), limit))
        self.widget = box("gx-stack", *rows)

    def show(self, state: State) -> None:
        for name, menu in self.menus.items():
            choice = state.arguments.get(name) or menu.widget.options[0]
            menu.show(choice if choice in menu.widget.options else None)
        self.memory.show(str(state.arguments.get("memory_limit") or ""))
        chosen, offered = state.arguments.get("method"), state.offered
        chosen = [chosen] if isinstance(chosen, str) else chosen or list(offered)
        for name, tick in self.methods.items():
            tick.show(name in chosen)
            set_class(self._rows[name], "gx-hidden", name not in offered and name not in chosen)
        for name in state.arguments.get("extra") or ():  # the user's own functions always race
            self.methods[name].show(True)
            self.methods[name].widget.disabled = True

    def _on_menu(self, name: str, choice: str) -> None:
        self._session.change(**{name: choice})

    def _on_memory(self, text: str) -> None:
        self._session.change("memory_limit", **({"memory_limit": text} if text.strip() else {}))

    def _on_method(self, _: bool) -> None:
        chosen = [name for name, tick in self.methods.items() if tick.widget.value]
        if chosen and chosen != list(self._session.state.offered):
            self._session.change(method=chosen)
        else:
            self._session.change("method")
