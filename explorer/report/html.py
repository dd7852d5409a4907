"""Building blocks for HTML, shared by the report, the notebook output and the dashboard.

`Markup` is HTML that is safe to show. Any other string is escaped when it is put in a tag or a template.
"""

from collections.abc import Iterable
from importlib.resources import files

import jinja2
from markupsafe import Markup

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("explorer.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> Markup:
    """Fills in a file of report/templates/."""
    return Markup(TEMPLATES.get_template(template).render(values))


def static(name: str, package: str = "explorer.report") -> str:
    """The text of a style sheet or a script in a package's static/ folder."""
    return (files(package) / "static" / name).read_text(encoding="utf-8")


def tag(name: str, classes: str, *content: str, **attributes: str) -> Markup:
    """An element. Attributes whose value is empty are left out."""
    named = {"class": classes, **attributes}
    opening = join(Markup(' {}="{}"').format(key, value) for key, value in named.items() if value)
    return Markup(f"<{name}{opening}>{join(content)}</{name}>")


def join(content: Iterable[str]) -> Markup:
    return Markup().join(content)


def swatch(colour: str) -> Markup:
    return tag("span", "gx-swatch", style=f"background:{colour}")


def badge(status: str, words: str = "") -> Markup:
    """A label in the colour of a status. It shows the status, unless other words are given."""
    return tag("span", f"gx-badge gx-is-{status}", words or status)
