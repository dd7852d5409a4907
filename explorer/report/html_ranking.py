"""The ranking of a table's rows as HTML, shared by the dashboard and the report."""

from collections.abc import Callable, Iterator, Sequence

from markupsafe import Markup

from explorer.analysis import metrics, row_ranking
from explorer.analysis.row_ranking import RankedRow, RowRanking
from explorer.core.result import Result
from explorer.report import ranking_text
from explorer.report.html import badge, join, tag
from explorer.report.html_tables import banner, fold, table

_OPEN_ROWS, _MAX_ROWS = 20, 500
_COLUMNS = ("Row", "Best method", "Time", "Count", "Total", "Share", "Of peak", "Lost", "")
_PARTS = {"needed": "time at the peak", "lost": "time lost"}

Link = Callable[[Result, str], str]  # turns a row's name into a button that opens its result


def rankings(results: Sequence[Result], link: Link = lambda result, name: name) -> Markup:
    """A ranking for each device and each combination of listed values."""
    tables = row_ranking.tables(results)
    recorded = [banner("warn", metrics.provenance(result)) for result in results[:1] if result.recording]
    return join([*recorded, *(_ranking(group, link, titled=len(tables) > 1) for group in tables)])


def _ranking(results: Sequence[Result], link: Link, titled: bool) -> Markup:
    ranking = row_ranking.ranking_of(results)
    by_number = {result.row.number: result for result in results if result.row}
    parts = [tag("h4", "gx-eyebrow", ranking.title)] * titled
    parts.append(tag("p", "", tag("b", "", ranking.summary), " ", tag("span", "gx-muted", ranking.single_methods)))
    if ranking.left_out:
        lines = [tag("p", "", line) for line in ranking.left_out[:_OPEN_ROWS]]
        more = f"… and {len(ranking.left_out) - len(lines):,} more." * (len(ranking.left_out) > len(lines))
        parts.append(banner("warn", tag("b", "", "Left out of the totals"), *lines, more))
    if rows := [_cells(ranking, row, link(by_number[row.number], row.name)) for row in ranking.by_total[:_MAX_ROWS]]:
        keys = [tag("span", "", tag("i", f"gx-part-{part}"), words) for part, words in _PARTS.items()]
        parts.append(tag("div", "gx-ranking-head", tag("b", "", "By total time"), tag("div", "gx-legend", *keys)))
        parts.append(table("gx-ranked", _COLUMNS, rows[:_OPEN_ROWS]))
    if rest := rows[_OPEN_ROWS:]:
        parts.append(fold(f"The next {len(rest):,} rows", table("gx-ranked", _COLUMNS, rest)))
    if ranking.by_loss:
        parts += [tag("b", "", "By time lost against the peak"), tag("ul", "gx-findings", *_losses(ranking))]
    parts += [tag("p", "gx-small", f"Warning: {warning}") for warning in ranking.warnings[:_OPEN_ROWS]]
    return tag("section", "gx-ranking", *parts)


def _cells(ranking: RowRanking, row: RankedRow, name: str) -> list[str]:
    _, settings, _, *figures = ranking_text.cells(row)
    longest, lost_s = ranking.by_total[0].total_s or 1.0, row.lost_s or 0.0
    lengths = {"needed": row.total_s - lost_s, "lost": lost_s}
    parts = [tag("i", f"gx-part-{part}", style=f"width:{100 * s / longest:.1f}%") for part, s in lengths.items()]
    return [
        join([name, tag("span", "gx-small", settings)]),
        join([badge(row.status) if row.status != "ok" else "", row.method]),
        *figures,
        tag("div", "gx-parts", *parts),
    ]


def _losses(ranking: RowRanking) -> Iterator[Markup]:
    for place, (name, loss, details) in enumerate(ranking_text.losses(ranking), 1):
        lines = [tag("p", "", tag("b", "", name), f" {loss}"), *(tag("p", "gx-muted", line) for line in details)]
        yield tag("li", "", tag("b", "gx-mark", str(place)), tag("div", "", *lines))
