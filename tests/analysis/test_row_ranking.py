"""The totals and the order of a table's rows, on results whose times are chosen."""

import csv
import io

import pytest

import explorer
from explorer.analysis.comparison import ResultGroup
from explorer.core.errors import ExplorerError
from explorer.core.records import Advice, Limit, SweepPoint
from explorer.core.rows import Row
from explorer.io import csv_export
from explorer.report import html_ranking, html_report
from tests.hostile import H100, require_only_text, with_hostile_text
from tests.timings import CPU, job

ADVICE = [
    Advice(kind="alignment", text="Pad the rows.", label="Try n=8", changes={}),
    Advice(kind="transfers", text="Use the CPU.", label="Try the CPU", changes={}),
]


def row(number, name, count, floor_s, table="t", **methods):
    return job(8 * number, **methods).replace(
        row=Row(number=number, name=name, count=count, table=table, rows=4, source="layers.csv"),
        sweep=SweepPoint(point={"row": number}),
        limit=Limit(bytes_per_s=1, flops_per_s=1, launch_s=0, floor_s=floor_s, bound="memory"),
        advice=ADVICE,
    )


MODEL = [
    row(1, "qkv", 10, 0.9, cublas=1.0, padded=2.0),
    row(2, "head", 1, 1.0, cublas=9.0, padded=4.0, mine=("wrong", 0.1)),
    row(3, "cached", 2, 0.0, cublas=3.0, padded="skipped"),  # faster than the measured peak
    row(4, "huge", 5, 0.0, cublas="skipped"),
]


def test_rows_are_ranked_by_total_time_and_by_time_lost():
    (ranking,) = explorer.rank_rows(MODEL[::-1])
    assert [(r.name, r.method, r.total_s, r.share) for r in ranking.by_total] == [
        ("qkv", "cublas", 10.0, 0.5),
        ("cached", "cublas", 6.0, 0.3),
        ("head", "padded", 4.0, 0.2),
    ]
    assert [(r.name, r.lost_s) for r in ranking.by_loss] == [("head", 3.0), ("qkv", pytest.approx(1.0))]
    assert (ranking.total_s, ranking.lost_s, ranking.method_totals_s) == (20.0, pytest.approx(4.0), {"cublas": 25.0})
    assert ranking.by_loss[0].advice == ("Try n=8: Pad the rows.",)
    assert ranking.left_out == ("line 4 (huge): the reason for skipped.",)
    assert ranking.warnings[0] == "mine is marked wrong in head."
    assert [r.of_peak for r in ranking.by_total] == [0.9, None, 0.25]
    assert "1 of the rows ran faster than the measured peak" in ranking.warnings[1]
    assert "1. head loses 3 s, which is 15% of the total time.\n   Try n=8: Pad the rows.\n" in str(ranking)
    assert "   Try n=8, as for head." in str(ranking)


def test_no_total_mixes_tables_or_devices_or_counts_a_row_twice():
    others = [row(1, "qkv", 10, 0.9, table="edited", cublas=1.0), MODEL[0].replace(device=CPU)]
    first, edited, on_cpu = explorer.rank_rows([*MODEL, *others, row(1, "qkv", 10, 0.9, cublas=2.0), *H100])
    assert [ranking.total_s for ranking in (first, edited, on_cpu)] == [30.0, 10.0, 10.0]
    assert edited.left_out == ("3 of the 4 rows: not measured on this device yet.",)


def test_a_row_with_only_wrong_methods_or_no_calls_adds_no_time():
    (ranking,) = explorer.rank_rows([row(1, "a", 1, 0.1, mine=("wrong", 1.0)), row(2, "b", 0, 0.1, mine=1.0)])
    assert (ranking.total_s, ranking.by_loss) == (0, ())
    assert "line 1 (a): mine is marked wrong" in str(ranking)
    with pytest.raises(ExplorerError, match="points="):
        explorer.rank_rows(H100)


def test_a_comparison_gives_the_totals_if_both_sides_timed_the_same_rows():
    slower = [row(1, "qkv", 10, 0.9, cublas=2.0, padded=2.0), *MODEL[1:]]
    assert explorer.compare(MODEL, slower).notes[0] == "The rows, times their counts, take 30 s against 20 s."
    assert explorer.compare(MODEL, slower[:2]).notes == ()


def test_the_csv_has_each_methods_totals_only_for_a_table():
    def records(results):
        return list(csv.DictReader(io.StringIO(csv_export.to_csv(results).decode("utf-8-sig"))))

    first = records([MODEL[1].replace(row=MODEL[1].row.replace(name="=1+1", count=3))])[0]
    assert [first[key] for key in ("row", "name", "count", "total_s", "lost_s")] == ["2", "'=1+1", "3", "27.0", "24.0"]
    assert not {"row", "total_s"} & records(H100)[0].keys()


def test_the_report_ranks_the_rows_and_hostile_text_stays_text():
    page = html_report.report([ResultGroup("results", MODEL)])
    assert page.index("<td>qkv") < page.index("<td>cached") < page.index("<td>head")
    assert "The 3 rows that were timed take 20 s, in 13 calls." in page
    require_only_text(html_ranking.rankings(list(map(with_hostile_text, MODEL))))
