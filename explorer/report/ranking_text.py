"""The ranking of a table's rows, as plain text. The page shows the same cells and sentences."""

from collections.abc import Collection, Iterator, Sequence

from explorer.analysis.row_ranking import RankedRow, RowRanking
from explorer.core import units
from explorer.core.text import printable, sanitize

COLUMNS = ("row", "job", "best method", "time", "count", "total", "share", "of peak", "lost")
_MAX_LOSSES = 5
_EXPLAINED = 3  # this many of the worst rows get the roofline's verdict as well as the advice


class PrintedRanking(RowRanking):
    """What `explorer.rank_rows` returns."""

    def __repr__(self) -> str:
        return as_text(self)

    __str__ = __repr__


def cells(row: RankedRow) -> tuple[str, ...]:
    """In the order of COLUMNS."""
    known = row.lost_s is not None
    return (
        row.name,
        row.settings,
        row.method + f" ({row.status})" * (row.status != "ok"),
        units.seconds(row.time_s),
        f"{row.count:,}",
        units.seconds(row.total_s) if row.total_s else "0",
        units.percent(row.share),
        units.percent(row.of_peak) if row.of_peak else ">100%" * known,
        units.seconds(row.lost_s) if row.lost_s else "0" * known,
    )


def losses(ranking: RowRanking) -> Iterator[tuple[str, str, list[str]]]:
    """For the rows that lose the most time: the name, what the row loses, and the cause and the advice.

    Advice that applies to several rows is given in full only for the first.
    """
    first_with: dict[str, str] = {}
    for place, row in enumerate(ranking.by_loss[:_MAX_LOSSES]):
        is_new = all(row.verdict != other.verdict for other in ranking.by_loss[:place])
        lines = [row.verdict] if row.verdict and is_new and place < _EXPLAINED else []
        for advice in row.advice:
            label = advice.partition(": ")[0]
            lines.append(f"{label}, as for {first_with[label]}." if label in first_with else advice)
            first_with.setdefault(label, row.name)
        yield row.name, ranking.loss(row), lines


def aligned(rows: Sequence[Sequence[str]], text: Collection[int]) -> list[str]:
    """The lines of a table. The columns at the places in `text` are aligned left, and the others right."""
    shown = [[sanitize(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    padded = [[f"{cell:{'<' if at in text else '>'}{widths[at]}}" for at, cell in enumerate(row)] for row in shown]
    return ["  ".join(row).rstrip() for row in padded]


def as_text(ranking: RowRanking) -> str:
    lines = [f"{ranking.experiment} over {ranking.source or 'a list of jobs'}: {ranking.title}"]
    lines += filter(None, [ranking.summary, ranking.single_methods])
    if ranking.by_total:
        lines += ["", "By total time:", *aligned([COLUMNS, *map(cells, ranking.by_total)], range(3))]
    if ranking.by_loss:
        lines += ["", "By time lost against the peak:"]
    for place, (name, loss, details) in enumerate(losses(ranking), 1):
        lines += [f"{place}. {name} {loss}", *(f"   {line}" for line in details)]
    if ranking.left_out:
        lines += ["", "Left out of the totals:", *(f"  {line}" for line in ranking.left_out)]
    if ranking.warnings:
        lines += ["", *(f"Warning: {warning}" for warning in ranking.warnings)]
    return printable(sanitize("\n".join(lines)))
