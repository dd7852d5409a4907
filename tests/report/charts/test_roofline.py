"""The roofline's points and peaks lie where the figures put them. The records here are invented."""

import json
import math

import plotly.graph_objects as go
import pytest

from explorer.core.records import DeviceInfo, ErrorMetrics, Limit, MethodResult, Time, Work
from explorer.core.result import Result
from explorer.report import charts
from explorer.report.charts import Palette

LIMIT = Limit(bytes_per_s=1e12, flops_per_s=5e13, launch_s=2e-6, floor_s=1e-4, bound="memory")


def result(seconds=2e-4, flops=1e9, nbytes=10**8, title="mine", limit=LIMIT, error=None, **more):
    method = MethodResult(name="m", title=title, status="ok", time=Time.of([seconds]), error=error)
    return Result(
        **{"device": DeviceInfo(kind="cuda", name="card"), **more},
        experiment="gemm",
        params={},
        best="m",
        methods=[method],
        work=Work(flops=flops, bytes=nbytes, memory_bytes=nbytes),
        limit=limit,
    )


def traces(figure):
    json.dumps(figure, allow_nan=False)
    return {trace.name: (trace.x, trace.y) for trace in go.Figure(figure).data}


def test_a_method_lies_at_its_intensity_and_rate_under_a_roof_that_turns_at_the_ridge():
    found = traces(charts.roofline_chart(result(), Palette()))
    assert found["mine"] == ((10,), (5e12,))
    (left, ridge, _), (low, top, last) = found["roof"]
    assert (low / left, ridge, top, last) == pytest.approx((1e12, 50, 5e13, 5e13))
    assert "launch" not in found


def test_a_small_job_has_the_peak_that_a_launch_sets():
    found = traces(charts.roofline_chart(result(seconds=3e-6, flops=1e4, nbytes=1000), Palette()))
    assert found["launch"][1] == pytest.approx((5e9, 5e9))


def test_a_job_with_no_arithmetic_is_placed_by_its_bytes():
    found = traces(charts.roofline_chart(result(flops=0), Palette()))
    assert found["mine"] == ((10**8,), (5e11,))
    assert (found["roof"][0][1], found["roof"][1][1]) == pytest.approx((2e6, 1e12))


def test_only_other_runs_under_the_same_roof_are_shown():
    shown = result(created="0")
    others = [
        shown,
        result(created="1", flops=2e9),
        result(created="2", limit=LIMIT.replace(flops_per_s=8e14)),
        result(created="3", device=DeviceInfo(kind="cuda", name="another")),
        result(created="4", flops=0),
        result(created="5", limit=None),
    ]
    assert traces(charts.roofline_chart(shown, Palette(), others))["Other runs"] == ((20,), (1e13,))


def test_each_peak_is_a_least_time():
    figure = charts.peaks_chart(result(), Palette())
    assert traces(figure)[None][0] == pytest.approx((2, 100, 20, 200))
    assert figure["layout"]["xaxis"]["title"]["text"] == "time (µs)"


@pytest.mark.parametrize("chart", [charts.roofline_chart, charts.peaks_chart])
@pytest.mark.parametrize(
    "fault",
    [
        {"limit": None},
        {"limit": LIMIT.replace(bytes_per_s=0)},
        {"limit": LIMIT.replace(flops_per_s=math.inf)},
        {"flops": 0, "nbytes": 0},
        {"flops": math.nan},
        {"seconds": 0.0},
    ],
)
def test_figures_that_have_no_logarithm_give_no_chart(chart, fault):
    assert chart(result(**fault), Palette()) is None


@pytest.mark.parametrize("chart", [charts.roofline_chart, charts.peaks_chart, charts.digits_chart])
def test_a_title_stays_text(chart):
    error = ErrorMetrics(relative=1e-7, max_abs=1e-5, coverage=1, digits=7)
    assert "<a" not in json.dumps(chart(result(title="<a href=x>", error=error), Palette()))


@pytest.mark.parametrize(("relative", "digits", "words"), [(1e-7, 7, "error 1.0e-7"), (math.inf, 0, "error inf")])
def test_accuracy_is_drawn_as_correct_digits(relative, digits, words):
    error = ErrorMetrics(relative=relative, max_abs=relative, coverage=1, digits=digits)
    figure = charts.digits_chart(result(error=error), Palette())
    assert traces(figure)["mine"][0] == (digits,)
    assert figure["layout"]["annotations"][0]["text"] == words
    assert charts.digits_chart(result(), Palette()) is None
