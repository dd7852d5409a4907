"""The Code tab: code that reproduces the job on screen."""

from functools import lru_cache, partial

from markupsafe import Markup

from explorer.analysis import metrics
from explorer.codegen.generate import snippets
from explorer.codegen.scripts import FUNCTION_TITLE
from explorer.codegen.snippet import Snippet
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.report.html import swatch, tag
from explorer.ui.results.base import ResultPanel
from explorer.ui.state.model import RunState
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import button, pill
from explorer.ui.widgets.clickable_html import ClickableHtml


class CodePanel(ResultPanel):
    """Keeps the user's choice of method and file for as long as later results have them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._chosen: dict[str, str] = {}
        self.snippet: Snippet | None = None
        placeholder = "Python, C and kernel source code for these settings appears here after a run."
        super().__init__(ClickableHtml("gx-pane gx-code", tag("p", "gx-muted", placeholder)))

    def draw(self, run: RunState, result: Result) -> bool:
        if not (run.default_done or run.done):
            return False
        ran = {m.name: m.title or m.name for m in result.methods if m.status != "skipped"}
        primary, chosen = metrics.primary_method(result), self._chosen.get("method")
        method = chosen if chosen in ran else primary.name if primary else None
        try:
            found = snippets(result, method)
        except ExplorerError as error:
            self.snippet = None
            self.widget.fill(tag("p", "gx-muted", str(error)))
            return True
        if chosen not in ran:  # the shortest code comes first, until the user asks for a particular method
            found.sort(key=lambda snippet: not snippet.title.startswith(FUNCTION_TITLE))
        files = {snippet.title: snippet for snippet in found}
        self.snippet = shown = files.get(self._chosen.get("file", ""), next(iter(files.values())))
        notes = {result.best: tag("small", "", "fastest")}
        methods = [
            pill(f"method:{name}", name == method, swatch(run.palette[name]), title, notes.get(name, ""))
            for name, title in ran.items()
        ]
        tabs = [pill(f"file:{title}", title == shown.title, title) for title in files]
        offers = [("method", name) for name in ran] + [("file", title) for title in files]
        self.widget.fill(
            tag("div", "gx-choices", tag("span", "gx-eyebrow", "Method"), tag("div", "", *methods)) if ran else "",
            tag("div", "gx-choices", tag("span", "gx-eyebrow", "File"), tag("div", "", *tabs)),
            tag("p", "gx-about", shown.note) if shown.note else "",
            tag("div", "gx-source", button("gx-button", "", "Copy", data_copies="1"), _highlighted(shown)),
            actions={f"{what}:{name}": partial(self._choose, what, name) for what, name in offers},
        )
        return True

    def _choose(self, what: str, name: str) -> None:
        with self._session.lock:
            self._chosen[what] = name
            self.redraw()


@lru_cache(8)
def _highlighted(snippet: Snippet) -> Markup:
    """Pygments is imported here, so that it costs nothing until the tab is opened."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    lexer = get_lexer_by_name(snippet.language, stripnl=False)
    return tag("pre", "", Markup(highlight(snippet.text, lexer, HtmlFormatter(nowrap=True))), tabindex="0")
