"""Faster, slower or a tie; and settings as links."""

import numpy as np
import pytest

import explorer
from explorer.analysis.comparison import compare, judge
from explorer.core.errors import ExplorerError
from explorer.core.records import MethodResult, Time
from explorer.engine.request import parse
from explorer.experiments import catalog, find
from explorer.report import permalink
from tests.hostile import H100


def timed(*samples, status="ok", estimate=False):
    return MethodResult(name="m", status=status, time=Time.of(samples, estimate=estimate))


def scaled(result, factor, device="Another GPU"):
    def slowed(method):
        time = method.time
        return method.replace(time=time and Time.of([factor * s for s in time.samples_s], clock=time.clock))

    return result.replace(methods=map(slowed, result.methods), device=result.device.replace(name=device))


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        (timed(2.0), timed(1.0), "faster", "2× faster"),
        (timed(1.0), timed(1.2), "slower", "1.2× slower"),
        (timed(1.0), timed(1.02), "tie", "a tie"),
        (timed(1.0, 1.0, 2.0), timed(1.5), "noisy", "too noisy to rank"),
        (timed(9.0, estimate=True), timed(1.0), "faster", "about 9× faster"),
        (timed(2.0), timed(1.0, status="wrong"), "unknown", "not comparable: wrong in this run"),
        (timed(0.0), timed(1.0), "unknown", "not comparable: not timed in the baseline"),
        (None, timed(1.0), "unknown", "not comparable: not run in the baseline"),
    ],
)
def test_verdicts(before, after, verdict, words):
    judged = judge(before, after)
    assert (judged.verdict, judged.words) == (verdict, words)
    opposite = {"faster": "slower", "slower": "faster"}.get(verdict, verdict)
    assert judge(after, before).verdict == opposite


def test_results_are_paired_by_their_job_in_any_order():
    stranger = H100[0].replace(params=H100[0].params | {"m": 17})
    others = [H100[3], scaled(H100[2], 3), scaled(H100[1], 1), scaled(H100[0], 0.5), stranger]
    found = compare(H100, others)
    assert [(p.baseline.params["m"], p.best.verdict) for p in found.pairs] == [
        (1_000_000, "unknown"),
        (1024, "slower"),
        (128, "tie"),
        (16, "faster"),
    ]
    assert found.sentence.startswith("Of 4 jobs in common: 1 faster, 1 tied, 1 slower, 1 not comparable. 1 more")


def test_each_gpu_is_compared_apart_and_a_repeat_replaces_its_earlier_run():
    found = compare(H100, [scaled(H100[0], 9, "A"), scaled(H100[0], 2, "B"), scaled(H100[0], 0.5, "A")])
    assert [(p.other.device.name, p.best.words) for p in found.pairs] == [("A", "2× faster"), ("B", "2× slower")]
    assert len(set(found.jobs)) == 2


def test_a_file_from_before_a_parameter_was_added_still_matches():
    older = [r.replace(params={k: v for k, v in r.params.items() if k != "trans_a"}) for r in H100[:2]]
    found = compare(older, H100[:2])
    assert (len(found.pairs), found.caveats) == (2, [])


@pytest.mark.parametrize("name", ["gram", "scale"])
def test_a_stack_is_another_job_than_one_of_its_matrices(name):
    one, stack = (explorer.run(name, a=np.ones(shape), device="cpu", method="numpy") for shape in ((4, 3), (50, 4, 3)))
    assert compare([one], [stack]).caveats[:2] == [
        "The number of matrices differs: 50 against 1.",
        "This job has 50× the baseline's arithmetic.",
    ]
    assert [(p.baseline, p.other) for p in compare([one, stack], [stack, one]).pairs] == [(stack, stack), (one, one)]


def test_two_single_runs_are_compared_with_what_differs():
    busy = H100[2].replace(conditions=H100[2].conditions.replace(busy=True, cache="warm"))
    assert compare([H100[1]], [busy]).caveats == [
        "The settings differ: m=1024 n=1024 k=1024 against m=128 n=128 k=128.",
        "This job has 512× the baseline's arithmetic.",
        "The cache was warm here and cold in the baseline.",
        "This run was timed on a busy or throttled device.",
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {"size": 7, "seed": 2**62}) for name in catalog()),
        ("gemm", {"dtype": "complex128", "alpha": 1 / 3 - 1e-9j, "beta": -1e20, "trans_a": "C"}),
        ("fft", {"shape": (4, 6, 8), "axes": (-1, 0), "kind": "rfft", "norm": "ortho"}),
        ("fft", {"shape": (9,), "kind": "irfft", "length": 9}),
    ],
)
def test_a_link_gives_back_exactly_the_parameters(name, arguments):
    params = parse(name, arguments).problem.params
    restored = permalink.from_link("http://127.0.0.1/?" + permalink.to_query(find(name), dict(params), arguments))
    assert parse(restored.experiment, restored.arguments).problem.params == params


@pytest.mark.parametrize("experiment", catalog().values(), ids=catalog())
def test_no_operand_or_reading_option_comes_from_a_link(experiment):
    names = [*experiment.operand_names, "read", "extra", "device", "out"]
    settings = permalink.from_link(f"?experiment={experiment.name}&token=t&" + "&".join(f"{n}=x.npy" for n in names))
    assert settings.arguments == {"check": "auto", "cache": "cold"}
    assert all(name in settings.note for name in names)


@pytest.mark.parametrize("query", ["experiment=../x", "experiment=gemm&m=-1", "experiment=gemm&method=x", "a" * 5000])
def test_a_bad_link_is_rejected(query):
    with pytest.raises(ExplorerError):
        permalink.from_link(f"?{query}")
