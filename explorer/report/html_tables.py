"""The words and tables that go with sweeps and comparisons, as HTML for the dashboard and the report alike."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

from explorer.analysis import launches, metrics
from explorer.analysis.comparison import Comparison, Judged, ResultGroup, compare
from explorer.analysis.grouping import SweepSeries, absences, gaps
from explorer.core import units
from explorer.core.records import Kernel, MethodResult
from explorer.core.result import Result
from explorer.report import plain_text
from explorer.report.charts.sweep import View, palette_of
from explorer.report.headline import headline
from explorer.report.html import badge, join, render, swatch, tag

KERNEL_COLUMNS = ("kernel", "launches", "grid", "block", "registers", "shared memory", "blocks per SM", "waves")
_OPEN_ROWS = 12  # a longer list is folded away
_MOST_ROWS = 500


def table(classes: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    head = tag("thead", "", tag("tr", "", *(tag("th", "", name) for name in columns)))
    body = tag("tbody", "", *(tag("tr", "", *(tag("td", "", cell) for cell in row)) for row in rows))
    return tag("div", "gx-ledger-scroll", tag("table", f"gx-ledger {classes}", head, body))


def fold(title: str, *content: str, opened: bool = False) -> Markup:
    return tag("details", "gx-folded", tag("summary", "", title), *content, open="open" * opened)


def banner(tone: str, *words: str) -> Markup:
    return tag("div", f"gx-banner gx-{tone}", *words, role="alert")


def notebook_html(result: Result) -> Markup:
    """How a notebook shows a result."""
    return render("result.html", result=result, text=plain_text, headline=headline(result))


def kernel_row(kernel: Kernel) -> tuple[str, ...]:
    """A table's cells, under KERNEL_COLUMNS."""
    if not kernel.grid:
        return (kernel.name, f"{kernel.count:,}", *[""] * (len(KERNEL_COLUMNS) - 2))
    return (
        kernel.name,
        f"{kernel.count:,}",
        launches.extent(kernel.grid),
        launches.extent(kernel.block),
        str(kernel.registers),
        units.size(kernel.shared_bytes or 0),
        str(kernel.blocks_per_processor or ""),
        units.figure(kernel.waves) if kernel.waves else "",
    )


def about_sweep(series: SweepSeries) -> Markup:
    facts = [series.fixed, ResultGroup("", series.results).devices]
    return join([tag("h3", "gx-heading", series.title), tag("p", "gx-small", " · ".join(filter(None, facts)))])


def legend(view: View) -> Markup:
    keys = [
        tag("span", "", tag("i", f"gx-key gx-key-{dash}", style=f"color:{colour}"), title[:80])
        for title, colour, dash in view.legend
    ]
    return tag("div", "gx-legend", *keys) if keys else Markup()


def findings(view: View) -> Markup:
    """A number is that of a mark in the chart of time."""
    items = [
        tag(
            "li",
            "",
            tag("b", "gx-mark" if label.isdecimal() else "gx-lead" if label else "gx-dot", label),
            tag("span", "", words),
        )
        for label, words in view.findings
    ]
    return tag("ul", "gx-findings", *items) if items else Markup()


def omissions(series: SweepSeries) -> Markup:
    """Warnings, the points that did not run or went wrong, and the holes in the methods' curves."""
    told = [metrics.provenance(result) for result in series.results[:1]]
    warnings = dict.fromkeys(filter(None, [*told, *(w for result in series.results for w in result.warnings)]))
    parts = [banner("warn", warning) for warning in list(warnings)[:5]]
    if missed := gaps(series):
        lines = [_reason(badge(status), place, reason) for status, place, reason in missed[:_MOST_ROWS]]
        parts.append(fold(f"Skipped or not ok ({len(missed):,})", *lines, opened=len(missed) <= _OPEN_ROWS))
    if holes := absences(series):
        lines = [_reason("", f"{title} at {place}", reason) for title, place, reason in holes]
        parts.append(fold(f"Methods that sat out some points ({len(holes)})", *lines))
    return join(parts)


def comparisons(sources: Sequence[ResultGroup]) -> Markup:
    """Each source against the first."""
    return join([_against(source, compare(sources[0].results, source.results)) for source in sources[1:]])


def _against(source: ResultGroup, found: Comparison) -> Markup:
    single = found.pairs[0] if len(found.pairs) == 1 else None
    name = tag("div", "", tag("b", "", source.title), tag("span", "gx-small", source.devices))
    outcome = _verdict(single.best) if single and single.best.verdict != "unknown" else ""
    parts = [tag("div", "gx-rival-head", name, tag("p", "", outcome, found.sentence))]
    if single and single.methods:
        palette = palette_of(single.other.experiment)
        rows = [_row(tag("b", "", "Best of each"), single.best, True)] * (
            len(single.methods) > 1 or single.best != single.methods[0]
        )
        rows += [
            _row(join([swatch(palette[j.after.name]), _title(j.after)]), j, False) for j in single.methods if j.after
        ]
        parts.append(table("gx-versus", ("Method", "Baseline", "This", "Verdict"), rows))
    elif found.pairs:
        rows = [_row(job, pair.best, True) for job, pair in zip(found.jobs[:_MOST_ROWS], found.pairs, strict=False)]
        ledger = table("gx-versus", ("Job", "Baseline", "This", "Verdict"), rows)
        cut = f", the first {len(rows)} shown" * (len(rows) < len(found.pairs))
        parts.append(ledger if len(rows) <= _OPEN_ROWS else fold(f"{len(found.pairs):,} jobs{cut}", ledger))
    parts.append(tag("p", "gx-small", " ".join(found.caveats)) if found.caveats else Markup())
    return tag("section", "gx-rival", *parts)


def _row(name: str, judged: Judged, named: bool) -> list[str]:
    return [name, _timed(judged.before, named), _timed(judged.after, named), join([_verdict(judged), judged.margin])]


def _timed(method: MethodResult | None, named: bool) -> Markup:
    if method is None or method.time is None:
        return join(["–"])
    return join([tag("span", "gx-small", _title(method)) if named else "", metrics.duration(method.time)])


def _verdict(judged: Judged) -> Markup:
    return Markup() if judged.verdict == "unknown" else badge(judged.verdict)


def _title(method: MethodResult) -> str:
    return method.title or method.name


def _reason(flag: str, place: str, reason: str) -> Markup:
    return tag("p", "gx-reason", flag, tag("b", "", place), tag("span", "gx-muted", reason))
