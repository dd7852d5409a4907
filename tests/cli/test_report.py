"""The `report` and `compare` commands, and results files that are hostile or damaged."""

import csv
import io
import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.analysis.comparison import ResultGroup
from explorer.analysis.grouping import split
from explorer.core.records import Time
from explorer.io import csv_export, store
from explorer.io.history import HistoryEntry, to_jsonl
from explorer.report import html_report
from explorer.report.charts.sweep import views
from tests.hostile import H100, H100_FILE, HOSTILE, require_only_text, with_hostile_text


def body(page):
    return page[page.index("<body>") : page.index("\n<script>")]


def figures(page):
    return [figure for spec in re.findall(r'data-spec="([^"]*)"', body(page)) if (figure := json.loads(unescape(spec)))]


def twin(result, factor):
    """On a second GPU of the same model."""
    methods = [
        m.replace(time=m.time and Time.of([factor * s for s in m.time.samples_s], clock=m.time.clock))
        for m in result.methods
    ]
    return result.replace(methods=methods, device=result.device.replace(uuid="GPU-second"))


def test_a_sweeps_report_marks_the_crossings_and_gives_the_skipped_point(command):
    assert command("report --out r.html", str(H100_FILE)).status == 0
    page = Path("r.html").read_text("utf-8")
    require_only_text(page, scripts=2)
    assert "With transfers, the GPU overtakes NumPy between size=128 and 1024." in page
    assert "This job needs 12 TB" in page
    assert str(H100_FILE.parent) not in page
    time, rate, error = map(go.Figure, figures(page))
    alone, with_transfers = (shape.x0 for shape in time.layout.shapes)
    assert 16 < alone < 128 < with_transfers < 1024
    seconds = H100[2].methods[0].time.median_s
    drawn = [next(chart.select_traces({"name": "cuBLAS"})).y[2] for chart in (time, rate, error)]
    assert drawn == [seconds, pytest.approx(2 * 1024**3 / seconds), H100[2].methods[0].error.relative]


def test_two_gpus_of_one_model_are_compared_and_never_share_a_curve(command):
    Path("twin.jsonl").write_bytes(to_jsonl([twin(result, 2) for result in H100[:3]]))
    printed = command("compare", str(H100_FILE), "twin.jsonl")
    assert (printed.status, "Of 3 jobs in common: 3 slower." in printed.out) == (0, True)
    assert printed.out.count("2× slower") == sum(bool(m.time) for result in H100 for m in result.methods)
    assert command("report twin.jsonl", str(H100_FILE)).status == 0
    page = Path("twin.html").read_text("utf-8")
    assert "Of 3 jobs in common: 3 faster." in page
    slow, fast = (trace for trace in figures(page)[0]["data"] if "name" in trace)
    assert slow["name"] != fast["name"]
    assert slow["y"] == pytest.approx([2 * seconds for seconds in fast["y"][:3]])


def test_two_files_from_one_gpu_keep_a_curve_each():
    page = html_report.report([ResultGroup("before", H100), ResultGroup("after", H100)])
    names = [trace["name"] for trace in figures(page)[0]["data"] if "name" in trace]
    assert names == [f"{H100[0].device.name} ({name})" for name in ("before", "after")]


def test_two_gpus_never_share_a_heatmap():
    swept = [
        r.replace(sweep=r.sweep.replace(point=r.sweep.point | {"batch": batch}), params=r.params | {"batch": batch})
        for r in H100[:3]
        for batch in (1, 2)
    ]
    (series,), _ = split([*swept, *(twin(result, 10) for result in swept)])
    maps = [view().charts for label, view in views(series).items() if label.startswith("Heatmap")]
    first, second = (np.array(charts[0].figure["data"][0]["z"]) for charts in maps)
    np.testing.assert_allclose(second - first, np.ones((2, 3)))
    assert [bool(go.Figure(chart.figure).data) for chart in maps[0]] == [True] * 6


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report missing.jsonl", "cannot be read"),
        ("report empty.jsonl", "holds no results"),
        ("report r.html", "would be lost"),
        ("report r.html --out r.csv", "Name it r.html"),
        ("report r.html --out nowhere/r.html", "no folder"),
        ("compare r.html newer.jsonl", "Upgrade GPU Explorer"),
    ],
)
def test_rejections_change_nothing(command, line, words):
    files = {"empty.jsonl": b"", "r.html": H100_FILE.read_bytes(), "newer.jsonl": b'{"format": 2}'}
    for name, content in files.items():
        Path(name).write_bytes(content)
    outcome = command(line)
    assert (outcome.status, words in outcome.err) == (2, True)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files


def test_hostile_text_stays_text_in_the_report_and_the_csv(tmp_path):
    variable = "=1+1<img src=x onerror=alert(1)>"
    np.savez(tmp_path / "m.npz", **{variable: np.ones((2, 2))})
    own = explorer.run("sums", a=f"{tmp_path / 'm.npz'}:{variable}", device="cpu")
    results = [own, *map(with_hostile_text, H100), with_hostile_text(H100[0].replace(sweep=None))]
    page = html_report.report([ResultGroup(HOSTILE, results), ResultGroup(HOSTILE, results[::-1])])
    require_only_text(page, scripts=2)
    assert f"m.npz:{variable}" in unescape(body(page))
    assert HOSTILE in unescape(page[: page.index("</title>")])
    drawn = json.dumps(figures(page))
    assert "&lt;img" in drawn
    assert "<img" not in drawn
    cells = [cell for row in csv.reader(io.StringIO(csv_export.to_csv(results).decode("utf-8-sig"))) for cell in row]
    assert f"'{HOSTILE}" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from leaves(value[key], (*path, key))
    if path:
        yield path


ODD = [None, 0, -1, 1e-320, 1e308, 10**400, "NaN", "Infinity", float("nan"), "", "\ud800", [], [1.5], [[1]], {}, True]


@settings(max_examples=150)
@given(st.sampled_from(list(leaves(H100[1].to_dict()))), st.sampled_from(ODD), st.booleans())
def test_no_edit_of_a_file_breaks_the_report(path, value, alone):
    holder = document = H100[1].to_dict()
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    content = (b"" if alone else to_jsonl([H100[0], H100[2]])) + json.dumps(document).encode()
    try:
        results = store.parse(content, "f", allow_empty=False).results
    except explorer.ExplorerError:
        assert alone or path == ("format",)
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(html_report, "_with_charts", lambda title, content: content)  # without 5 MB of plotly.js
        require_only_text(html_report.report([ResultGroup("a", H100[1:2]), ResultGroup("b", results)]))
        require_only_text(html_report.report([ResultGroup("b", results)]))
    assert csv_export.to_csv(results).count(b"\n") > len(results)


@pytest.mark.parametrize(
    "edit",
    [
        lambda document: document["methods"][0]["time"].update(median_s=-1),
        lambda document: document["methods"][0]["time"].update(low_s=5),
        lambda document: document["work"].update(flops="Infinity"),
        lambda document: document["params"].update(m={"rows": 4}),
        lambda document: document.update(methods=[]),
    ],
)
def test_every_reader_leaves_out_the_same_impossible_result(command, edit):
    line = "sweep gemm --size 4,8 --device cpu --method blas --out r.jsonl --json"
    good, bad = command(line).json
    edit(bad)
    Path("r.jsonl").write_text(f"{json.dumps(good)}\n{json.dumps(bad)}\n")
    with pytest.warns(UserWarning, match="line 2"):
        assert [result.to_dict() for result in explorer.load("r.jsonl")] == [good]
    assert [result.to_dict() for result in HistoryEntry(Path("r.jsonl")).read()] == [good]
    for outcome in (command("report r.jsonl"), command("compare r.jsonl r.jsonl")):
        assert (outcome.status, "line 2" in outcome.err) == (0, True)
    resumed, measured = command(line).json
    assert resumed == good
    assert measured["created"] > bad["created"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("scale", {"a": [[1.0, 1e-60]], "dtype": "float32", "alpha": [1, 2]}),  # the cast's error is 1e-60
        ("scale", {"size": 2, "dtype": "float64", "alpha": [1, 1e305]}),
        ("scale", {"size": 2, "dtype": "complex128", "alpha": [1, 1e305j]}),
        ("chain", {"dims": [(1,) * 1002], "method": "numpy", "check": "none"}),
    ],
)
def test_extreme_values_from_a_real_run_are_kept(command, name, arguments):
    results = list(explorer.sweep(name, device="cpu", out="r.jsonl", **arguments))
    assert all(result.methods[-1].status != "skipped" or result.best for result in results)
    assert [r.to_dict() for r in explorer.load("r.jsonl")] == [r.to_dict() for r in results]
    outcome = command("report r.jsonl")
    assert (outcome.status, "Warning" in outcome.err) == (0, False)
