"""Curves and their findings, on results whose times are chosen so that the right answer is known."""

import pytest

from explorer import Result
from explorer.analysis.crossovers import findings, sentences
from explorer.analysis.grouping import curves, varying
from explorer.core.records import Baseline, Conditions, DeviceInfo, MethodResult, SweepPoint, Time, Transfers


def point(size, numpy=None, transfers=0.0, uuid="GPU-aaaaaaaa-1", dtype="float32", **times):
    times = times or {"one": 1.0}
    spread = {name: Time.of([0.99 * seconds, seconds, 1.01 * seconds]) for name, seconds in times.items()}
    return Result(
        experiment="gemm",
        params={"m": size, "n": size, "dtype": dtype},
        device=DeviceInfo(kind="cuda", name="Card", uuid=uuid),
        best=min(times, key=times.get),
        methods=tuple(MethodResult(name=name, status="ok", time=time) for name, time in spread.items()),
        baseline=numpy and Baseline(dtype=dtype, threads=1, time=Time.of([numpy])),
        transfers=Transfers(upload_s=transfers, download_s=0, upload_bytes=1, download_bytes=1),
        sweep=SweepPoint(point={"size": size}, sized=("m", "n")),
    )


def found(results, kind):
    (curve,) = curves(results, "size")
    return [finding for finding in findings(curve) if finding.kind == kind]


def test_size_stands_for_the_dimensions_that_it_set():
    results = [point(size, dtype=dtype) for dtype in ("float16", "tf32", "float32") for size in (8, 4)]
    assert varying(results) == ["size", "dtype"]
    assert [(curve.label, curve.values) for curve in curves(results, "size")][:2] == [
        ("dtype=float16", [4, 8]),
        ("dtype=tf32", [4, 8]),
    ]
    assert varying([result.replace(sweep=None) for result in results]) == ["m", "n", "dtype"]
    assert varying([]) == sentences([]) == curves(results, "beta") == []


def test_gpus_of_one_model_stay_apart_and_the_later_result_wins():
    results = [point(4), point(8, uuid="GPU-bbbbbbbb-2"), point(16), point(4, one=7.0)]
    first, second = curves(results, "size")
    assert (first.label, first.values) == ("Card GPU-aaaaaaaa", [4, 16])
    assert (second.label, second.values) == ("Card GPU-bbbbbbbb", [8])
    assert first.results[0] is results[3]


def test_the_gpu_overtakes_numpy_later_with_transfers():
    results = [point(size, numpy, transfers=9.0) for size, numpy in ((64, 20.0), (4, 0.5), (16, 2.0))]
    ((alone,), (moved,)) = found(results, "numpy"), found(results, "transfers")
    assert alone.text == "Without transfers, the GPU overtakes NumPy between size=4 and 16."
    assert alone.at == pytest.approx(8)
    assert (moved.before, moved.after) == (16, 64)


def test_no_crossing_and_a_fall_behind_are_said_too():
    results = [point(4, 3.0, transfers=1.0), point(8, 3.0, transfers=5.0)]
    assert sentences(results) == [
        "Without transfers, the GPU is faster than NumPy at every point from size=4 to 8.",
        "With transfers, the GPU falls behind NumPy between size=4 and 8.",
        "one is fastest at every point from size=4 to 8.",
    ]


def test_a_tie_with_numpy_is_no_crossover():
    results = [point(size, numpy) for size, numpy in ((1, 2.0), (2, 0.99), (3, 2.0))]
    (finding,) = found(results, "numpy")
    assert finding.text == "Without transfers, the GPU is faster than NumPy, or tied, at every point from size=1 to 3."


def test_a_noisy_point_is_no_change_of_the_best_method():
    noisy = point(2, one=1.0, two=0.8)
    noisy = noisy.replace(methods=[noisy.methods[0], noisy.methods[1].replace(time=Time.of([0.5, 0.8, 2.0]))])
    (finding,) = found([point(1, one=1.0, two=2.0), noisy], "best")
    assert finding.text == "one is fastest, or too noisy to rank, at every point from size=1 to 2."


def test_interference_is_no_change_of_the_best_method():
    quiet, disturbed = point(1, one=1.0, two=2.0), point(2, one=1.0, two=1.1)
    slowed = disturbed.methods[0].replace(time=Time.of([1.0, *[30.0] * 30]))
    assert found([quiet, disturbed.replace(methods=[slowed, disturbed.methods[1]], best="two")], "best")[0].at is None

    def changes(two, busy):
        cpu = {"device": DeviceInfo(kind="cpu", name="CPU"), "conditions": Conditions(busy=busy)}
        return found([quiet.replace(**cpu), point(2, one=1.0, two=two).replace(**cpu)], "best")[0].at is not None

    assert (changes(0.8, busy=False), changes(0.8, busy=True), changes(0.5, busy=True)) == (True, False, True)


def test_a_tie_is_no_change_of_the_best_method():
    results = [point(n, one=1.0, two=two) for n, two in ((1, 0.99), (2, 1.5), (3, 0.99), (4, 1.01), (5, 0.5))]
    (change,) = found(results, "best")
    assert change.text == "The best method changes from one to two between size=4 and 5."
    assert found(results, "numpy") == []
    assert found(results[:4], "best")[0].text == "one is fastest, or tied, at every point from size=1 to 4."


@pytest.mark.parametrize(
    "odd", [10**400, float("nan"), [1.0, 2, 3], [1.0, "x"], {"a": 1}, None], ids=lambda odd: repr(odd)[:12]
)
def test_a_files_odd_settings_have_no_order_but_still_make_curves(odd):
    results = [point(4), point(odd)]
    assert sentences(results) == []
    assert [len(curve.results) for curve in curves(results, "dtype")] == [1, 1]


def test_points_with_no_right_method_and_axes_with_no_order_give_nothing():
    assert found([point(4, 2.0), point(8, 0.5).replace(best=None)], "numpy") == []
    assert sentences([point(4, 2.0), point(4, 0.5, dtype="float64")]) == []
