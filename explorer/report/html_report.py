"""Results as one HTML file that needs no network: the dashboard's own charts, styles and plotly.js, inline."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from itertools import islice

from markupsafe import Markup

from explorer.analysis import metrics
from explorer.analysis.comparison import ResultGroup, kept_apart
from explorer.analysis.grouping import SweepSeries, point_names, split
from explorer.core import units
from explorer.core.result import Result
from explorer.report import charts, html_tables, plain_text
from explorer.report.charts.sweep import Chart, View, palette_of, views
from explorer.report.headline import headline
from explorer.report.html import badge, join, static, tag

_MOST_CHARTED = 20  # single runs; further ones are in the table only
_MOST_VIEWS = 12
_STYLES = ("layout.css", "results.css", "workbench.css", "report.css")


def report(sources: Sequence[ResultGroup]) -> str:
    """With several sources, each is compared with the first."""
    results = [result for source in sources for result in source.results]
    sweeps, singles = split(kept_apart(sources))
    sections = [
        *(_section(tag("h2", "", s.name), tag("p", "gx-lede", s.text)) for s in sources if s.text),
        *([_comparison(sources)] if len(sources) > 1 else []),
        *map(_sweep, sweeps),
        *([_section(tag("h2", "", "Runs"), _overview(singles))] if len(singles) > 1 else []),
        *map(_run, singles[-_MOST_CHARTED:]),
        _machines(results),
    ]
    names = ", ".join(source.name for source in sources if source.name)
    facts = [names, f"{len(results):,} result{'s' * (len(results) != 1)}", f"written {datetime.now(UTC):%Y-%m-%d}"]
    title = tag("h1", "", tag("span", "gx-logo", *[tag("i", "")] * 4), "GPU Explorer report")
    header = tag("header", "", title, tag("p", "gx-muted", " · ".join(filter(None, facts))))
    return _document(names or "Results", tag("div", "gx jupyter-widgets", tag("main", "gx-main", header, *sections)))


def _document(title: str, body: Markup) -> str:
    """The policy lets only these two scripts run, and lets nothing be fetched."""
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    scripts = [plotly.replace("</script", r"<\/script"), static("plot.js") + static("report.js")]
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    policy = f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:"
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', '', f'{title} · GPU Explorer')}<style>{''.join(map(static, _STYLES))}</style></head>\n"
        f'<body>{body}\n<script>{scripts[0]}</script>\n<script type="module">{scripts[1]}</script></body></html>\n'
    )


def _section(*content: str) -> Markup:
    return tag("section", "gx-panel gx-section", *content)


def _charts(drawn: Sequence[Chart], findings: str = "") -> Markup:
    def card(chart: Chart) -> Markup:
        head = tag("div", "gx-chart-head", tag("div", "gx-title", chart.title), tag("div", "gx-caption", chart.caption))
        data = {"data-spec": json.dumps(chart.figure), "data-message": "" if chart.figure else chart.missing}
        return tag("div", " gx-".join(["gx-chart", *chart.room]), head, tag("div", "gx-plot", **data))

    return tag("div", "gx-sweep-charts", tag("div", "gx-told", findings), *map(card, drawn))


def _comparison(sources: Sequence[ResultGroup]) -> Markup:
    about = tag("p", "gx-small", f"The baseline is {sources[0].title}, on {sources[0].devices}.")
    return _section(tag("div", "", tag("h2", "", "Comparison"), about), html_tables.comparisons(sources))


def _sweep(series: SweepSeries) -> Markup:
    def drawn(view: View) -> Markup:
        return join([html_tables.legend(view), _charts(view.charts, html_tables.findings(view))])

    (label, first), *others = islice(views(series).items(), _MOST_VIEWS)
    return _section(
        tag("div", "", html_tables.about_sweep(series)),
        tag("p", "gx-eyebrow", label) if others else "",
        drawn(first()),
        html_tables.omissions(series),
        *(html_tables.fold(label, drawn(view())) for label, view in others),
        html_tables.fold(f"The figures at each point ({len(series.results):,})", _overview(series.results)),
    )


def _overview(results: Sequence[Result]) -> Markup:
    def row(name: str, result: Result) -> list[str]:
        method = metrics.primary_method(result) or result.methods[0]
        leads = [units.times(lead) if lead else "" for lead in metrics.speedups(result, method)]
        return [
            name,
            join([badge(method.status), (method.title or method.name) if method.time else ""]),
            metrics.duration(method.time) if method.time else "",
            metrics.throughput(result, method),
            units.error(method.error.relative) if method.error else "",
            *(leads if on_gpu else ()),
        ]

    on_gpu = any(result.baseline for result in results)
    alike = len({result.experiment for result in results}) == 1
    sources = [ResultGroup("", [result]) for result in results]
    names = point_names(results) if alike else [f"{source.title}, {source.devices}" for source in sources]
    names = [name or source.title for name, source in zip(names, sources, strict=True)]
    columns = ["Job", "Best method", "Time", "Throughput", "Error", *["Against NumPy", "With transfers"] * on_gpu]
    return html_tables.table("gx-figures", columns, map(row, names, results))


def _run(result: Result) -> Markup:
    source, palette = ResultGroup("", [result]), palette_of(result.experiment)
    drawn = [
        Chart("Methods side by side", "shorter is faster", charts.methods_chart(result, palette)),
        Chart("Timed calls", f"{result.conditions.cache} cache", charts.samples_chart(result, palette)),
    ]
    facts = [result.question.label if result.question else "", source.devices, result.created[:10]]
    rows = [(name, badge(status), *rest) for name, status, *rest in plain_text.rows(result)]
    return _section(
        tag("div", "", tag("h2", "", source.title), tag("p", "gx-small", " · ".join(filter(None, facts)))),
        *(html_tables.banner("warn", words) for words in [metrics.provenance(result)] if words),
        tag("p", "gx-lede", headline(result)) if rows else "",
        _charts(drawn) if drawn[0].figure else "",
        html_tables.table("gx-figures", [column.capitalize() for column in plain_text.COLUMNS], rows) if rows else "",
        *(tag("p", "", line) for line in plain_text.explanations(result)),
        html_tables.fold(
            "Details", *(tag("p", "gx-small", line) for line in plain_text.details(result)), opened=not rows
        ),
    )


def _machines(results: Sequence[Result]) -> Markup:
    def lines() -> Iterator[tuple[str, str]]:
        for result in results:
            device, versions = result.device, ", ".join(f"{name} {v}" for name, v in result.versions.items())
            if versions:
                yield device.name, " · ".join(filter(None, [units.size(device.memory_bytes), device.uuid, versions]))

    found = [tag("p", "gx-small", tag("b", "", name), f" · {rest}") for name, rest in dict.fromkeys(lines())]
    return tag("footer", "", *found)
