"""A result in words and tables, and as JSON."""

import io
import json
import math
from contextlib import redirect_stdout
from html.parser import HTMLParser

import pytest

import explorer
from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import (
    Baseline,
    DeviceInfo,
    ErrorMetrics,
    Limit,
    MethodResult,
    Operand,
    Time,
    Transfers,
    Work,
)
from explorer.core.result import Result
from explorer.report.headline import headline

ERROR = ErrorMetrics(relative=2.1e-7, max_abs=4e-5, coverage=1, digits=6.7)
HOSTILE = '<img src=x onerror="alert(1)">[red]$x$\x1b[2J\r\u202e[/]'


def method(name, *samples, status="ok", **fields):
    return MethodResult(name=name, status=status, error=ERROR, time=Time.of(samples) if samples else None, **fields)


def result(*methods, **fields):
    best = next((m.name for m in methods if m.status == "ok"), None)
    names = {"best": best, "default": methods[0].name if methods else None}
    device = DeviceInfo(kind="cuda", name="A GPU")
    return Result(experiment="gemm", params={"dtype": "float32"}, device=device, methods=methods, **names, **fields)


def against_numpy(seconds, upload_s):
    return {
        "baseline": Baseline(dtype="float32", threads=4, time=Time.of([seconds])),
        "transfers": Transfers(upload_s=upload_s, download_s=0, upload_bytes=1, download_bytes=1),
    }


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (result(), "No method has run yet."),
        (result(method("one", 1e-3)), "1 ms. The relative error against NumPy in float64, 2.1e-7, is within the tol"),
        (result(method("one", 1e-3), method("two", 3e-3)), "Fastest method: one, at 1 ms, 3× faster than two."),
        (result(method("one", 1e-3), method("two", 1.05e-3)), "1.05× faster than two."),
        (result(method("one", 1e-3), method("two", 1.02e-3)), "Fastest method: one, at 1 ms, tied with two."),
        (result(method("one", 1e-3, 2e-3), method("two", 1.5e-3, 3e-3)), "but the timings are too noisy to rank."),
        (
            result(method("one", 1.0), method("two", 2.0), method("three", 0.5, 3, 9)),
            "three takes 3 s, but the timings",
        ),
        (result(method("one", 1e-3, status="overflow")), "but the result overflows float32."),
        (result(method("one", 1e-3), method("two", 1e-6, status="wrong")), "one takes 1 ms."),
        (result(method("one", 1e-3, status="wrong", reason="Why.")), "but the result is wrong. Why."),
        (result(method("one", status="failed", reason="Why.")), "one: failed. Why."),
        (result(method("one", 1e-3), **against_numpy(0.1, 9e-3)), "100× faster than NumPy on the CPU (10× faster with"),
        (result(method("one", 1e-3), **against_numpy(2e-3, 9e-3)), "(5× slower with transfers)."),
        (result(method("one", 1e-3), **against_numpy(5e-4, 0)), "2× slower than NumPy on the CPU"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_headline(found, words):
    assert words in headline(found)
    assert repr(found)


@pytest.mark.parametrize(
    ("dtype", "arithmetic", "words"),
    [
        (
            "tf32",
            "float32",
            "This tf32 job was computed in float32, and the result has a relative error of 2.1e-7 against",
        ),
        ("float16", "float32", "This float16 job was computed in float32,"),
        ("tf32", "tf32", "is normal for tf32."),
        ("tf32", "", "is within the tolerance for tf32."),
    ],
)
def test_an_error_is_credited_only_to_the_format_that_the_method_used(dtype, arithmetic, words):
    assert words in headline(result(method("one", 1e-3, arithmetic=arithmetic)).replace(params={"dtype": dtype}))


@pytest.mark.parametrize(
    ("status", "samples", "words"),
    [
        ("ok", [3e-3], "is correct and takes 3 ms, 3× slower than one."),
        ("imprecise", [1e-4], "is imprecise, with a relative error of 2.1e-7."),
        ("wrong", [1e-4], "is wrong, with a relative error of 2.1e-7."),
        ("overflow", [1e-4], "overflows."),
        ("failed", [], "failed."),
        ("skipped", [], "was skipped."),
        ("unchecked", [1e-4], "was not checked."),
    ],
)
def test_the_headline_starts_with_the_verdict_on_the_users_function(status, samples, words):
    mine = method("mine", *samples, status=status, from_user=True)
    assert headline(result(method("one", 1e-3), mine)).startswith(f"Your function mine {words} ")
    assert headline(result(method("one", 1e-3), mine)).count("3×") <= 1


def test_a_run_records_which_methods_are_the_users_and_reports_the_worst_first():
    extra = {"good": lambda a, b: a @ b, "bad": lambda a, b: a @ b + 1}
    found = explorer.run("gemm", size=16, extra=extra, device="cpu")
    assert [m["name"] for m in found.to_dict()["methods"] if m["from_user"]] == ["good", "bad"]
    assert headline(found).startswith("Your function bad is wrong, with a relative error of ")
    assert "Your function good is correct" in headline(found)
    alone = explorer.run("gemm", size=16, extra={"bad": lambda a, b: a[0]}, method="bad", device="cpu")
    assert headline(alone).startswith("Your function bad is wrong. The output has shape (16,), but the result has")


def test_a_float16_fft_on_the_cpu_says_that_it_ran_in_float32():
    assert "was computed in float32" in headline(explorer.run("fft", shape=64, dtype="float16", device="cpu"))


def test_a_slower_estimate_is_ranked_and_a_faster_one_is_not_beaten():
    def estimated(seconds):
        return MethodResult(name="two", status="ok", time=Time.of([seconds], estimate=True))

    assert "about 3× faster than two" in headline(result(method("one", 1e-3), estimated(3e-3)))
    assert "Fastest" not in headline(result(method("one", 1e-3), estimated(5e-4)))


def test_no_method_is_said_to_beat_the_limit():
    limit = Limit(bytes_per_s=1e12, flops_per_s=1e13, launch_s=1e-6, floor_s=1e-3, bound="memory")
    found = result(
        method("one", 5e-4), method("two", 4e-3), limit=limit, work=Work(flops=1, bytes=10**9, memory_bytes=1)
    )
    assert [metrics.share_of_limit(found, m) for m in found.methods] == [None, 0.25]
    assert metrics.throughput(found, found.methods[1]) == "250 GB/s"


def test_hostile_text_stays_text():
    operand = Operand(name="a", shape=(2, 2), dtype="float32", source=HOSTILE, notes=(HOSTILE,))
    methods = method(HOSTILE, 1e-3, note=HOSTILE), method("b" + HOSTILE, status="skipped", reason=HOSTILE)
    found = result(*methods, operands=(operand,), warnings=(HOSTILE,)).replace(params={HOSTILE: HOSTILE})
    assert repr(found).replace("\n", "").isprintable()
    assert "[red]" in repr(found)

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(found._repr_html_())
    assert tags <= {"div", "b", "span", "p", "table", "tr", "th", "td", "br"}
    assert any("<img src=x" in text for text in texts)


def test_json_is_strict_and_round_trips():
    error = ErrorMetrics(relative=math.inf, max_abs=math.nan, coverage=1, digits=0)
    document = result(method("one", 1e-3).replace(error=error, status="wrong")).to_dict()
    assert document["methods"][0]["error"]["relative"] == "Infinity"
    loaded = Result.model_validate(json.loads(json.dumps(document, allow_nan=False)))
    assert loaded.to_dict() == document
    assert "inf" in repr(loaded)


def test_settings_read_as_they_are_typed():
    params = {"shape": [64, 32], "alpha": [0.5, -1.0], "beta": 2.0, "axes": None}
    assert units.settings(params) == "shape=64x32 alpha=0.5-1j beta=2"


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (units.seconds, 4.4e-6, "4.4 µs"),
        (units.seconds, 1.26e-10, "0.126 ns"),
        (units.seconds, 0.9997e-3, "1 ms"),
        (units.seconds, 902, "15 min"),
        (units.size, 999_600, "1 MB"),
        (units.size, 5.12e12, "5.12 TB"),
        (units.times, 1.04, "1×"),
        (units.times, 99.7, "100×"),
        (units.times, 13_456, "13,500×"),
        (units.error, 9.96e-8, "1.0e-7"),
        (units.percent, 0.000012, "0.0012%"),
        (units.percent, 1e-8, "<0.0001%"),
        (units.shape, (800_000, 3), "800,000×3"),
    ],
)
def test_figures(write, value, text):
    assert write(value) == text


def test_sizes_are_read():
    assert [units.parse_size(v, "x") for v in ("4GiB", "1.5 kB", 2e9, 7)] == [4 << 30, 1500, 2 * 10**9, 7]


def test_print_works_in_a_legacy_code_page():
    ran = explorer.run("gemm", size=4, alpha=0, device="cpu")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as stream:
        print(ran, explorer.plan("gemm", alpha=0, device="cpu"), *explorer.code(ran, "tiled"), flush=True)
    assert stream.buffer.getvalue().count(b"alpha is 0") >= 2
    assert "α is 0" in str(ran)
