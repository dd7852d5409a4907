"""Answers follow the measurements, and stay true on a CPU and when methods fail."""

import queue

import numpy as np
import pytest

import explorer
from explorer import questions
from explorer.analysis import metrics
from explorer.core.errors import Cancelled, ParameterError
from explorer.core.records import Time
from explorer.devices import open_device
from explorer.engine import baseline
from explorer.engine.request import parse
from explorer.questions import memory_bound
from explorer.worker import Task, Update, Worker

every_name = pytest.mark.parametrize("name", [question.name for question in questions.gallery()])


def with_methods(results, change):
    return [r.replace(methods=[change(position, m) for m in r.methods]) for position, r in enumerate(results)]


def taking(seconds):
    """Gives each run's methods the time that `seconds(run, name)` says."""
    return lambda run, m: m.replace(time=Time.of([seconds(run, m.name)])) if m.time else m


@every_name
def test_the_cpu_answers_from_its_own_times(answers, name):
    answer = answers[name]
    methods = [method for result in answer.results for method in result.methods]
    assert {method.status for method in methods} <= {"ok", "skipped"}
    assert any(metrics.duration(method.time) in answer.text for method in methods if method.time)
    assert "measured on the CPU" in answer.notes[-1]
    assert "cuBLAS" not in answer.text
    assert "123 ms" in questions.answer(with_methods(answer.results, taking(lambda *_: 0.123))).text


@every_name
def test_a_wrong_method_is_never_quoted(answers, name):
    def spoil(_, method):
        return method.replace(status="wrong", reason="It is off.", time=Time.of([0.777])) if method.time else method

    answer = questions.answer(with_methods(answers[name].results, spoil))
    assert answer.text
    assert "777 ms" not in answer.text
    assert any("the result is wrong. It is off." in note for note in answer.notes)


def test_the_conclusion_follows_the_times(answers):
    def text(name, seconds):
        return questions.answer(with_methods(answers[name].results, taking(seconds))).text

    assert "pays even for a batch of 2" in text("batching", lambda run, m: 9e-3 if m == "loop" else 1e-3)
    assert "pays from a batch of 16" in text("batching", lambda run, m: 9e-3 if m == "loop" and run < 2 else 1e-3)
    assert "does not clearly pay" in text("batching", lambda run, m: 1e-3)
    assert "3× slower" in (slow := text("prime", lambda run, m: (3e-3, 1e-3)[run]))
    assert "Pad to" in slow
    assert "Pad to" not in text("prime", lambda run, m: 1e-3)
    assert "the fastest method is plain NumPy" in text("scal", lambda run, m: 1e-3 if m == "numpy" else 2e-3)


def test_an_answer_names_no_fastest_method_from_noisy_times(answers):
    def spread(_, method):
        median = 2e-3 if method.name == "numpy" else 3e-3
        return method.replace(time=Time.of([1e-3, median, 9e-3])) if method.time else method

    text = questions.answer(with_methods(answers["scal"].results, spread)).text
    assert "too noisy to rank" in text
    assert "the fastest method is" not in text


@pytest.mark.parametrize(
    ("numpy_s", "verdict"),
    [
        (9.0, "transfers, so it helps either way"),
        (1e-3, "only if the arrays stay on the GPU"),
        (1e-6, "does not help"),
    ],
)
def test_a_gpus_answer_says_whether_it_beats_numpy(numpy_s, verdict):
    (result,) = explorer.ask("skinny", replay=True).results
    changed = result.replace(baseline=result.baseline.replace(time=Time.of([numpy_s])))
    assert verdict in questions.answer([changed]).notes[1]


def test_the_outer_product_is_rejected_and_the_inner_one_runs(answers):
    inner, outer = answers["gram"].results
    assert inner.best
    assert all(method.status == "skipped" and "5.12 TB" in method.reason for method in outer.methods)
    assert all(words in answers["gram"].text for words in ("5.12 TB", "rejected", "a different matrix"))


def test_the_cpu_does_not_claim_tf32_or_streaming(answers):
    assert "no TF32" in answers["tf32"].text
    assert "needs a GPU, so it was not timed" in answers["streaming"].text


def test_the_curve_is_a_square_wave():
    curve = explorer.compute("sums", **memory_bound.square_wave(1000), device="cpu")
    np.testing.assert_allclose(curve[[*range(100, 400), *range(600, 900)]], [1] * 300 + [-1] * 300, atol=0.03)


def test_part_of_a_question_is_rejected(answers):
    for results in (answers["4095"].results[:1], answers["4095"].results[::-1], []):
        with pytest.raises(ParameterError, match="every run of one question"):
            questions.answer(results)


def test_progress_rises_through_the_runs_and_can_be_cancelled():
    steps = []
    questions.ask(steps.append, "blocks", "cpu", thumbnails=True)
    fractions = [step.fraction for step in steps]
    assert (fractions == sorted(fractions), fractions[-1]) == (True, 1)
    assert [(step.done, step.total) for step in steps if step.thumbnail] == [(0, 2), (1, 2)]

    def cancel(step):
        if step.done == 1:
            raise Cancelled

    with pytest.raises(Cancelled):
        questions.ask(cancel, "blocks", "cpu")


def test_the_worker_runs_a_question_with_its_picture():
    worker, events, steps = Worker(), queue.SimpleQueue(), []
    try:
        worker.submit(Task(questions.ask, ("curve", "cpu", True), events.put))
        while isinstance(event := events.get(timeout=120), Update):
            steps.append(event.value)
    finally:
        worker.close()
    assert "square wave" in event.value.text
    assert [operand.source for operand in event.value.results[0].operands] == ["array", "array"]
    assert sum(step.thumbnail is not None for step in steps) == 1


def test_numpys_own_error_comes_from_a_part_of_a_large_output():
    request = parse("gemm", {"m": 4096, "n": 512, "k": 2})
    operands = request.experiment.generate(request.problem, open_device("cpu"))
    found = baseline.numpy_baseline(request.experiment, request.problem, operands, check=True)
    assert not found.time.estimate
    assert 0 < found.error.coverage <= 0.5
    assert 0 < found.error.relative < 1e-6


def test_the_library_lists_and_asks():
    assert explorer.ask()["beta"] == "What does β do?"
    answer = explorer.ask("blocks", device="cpu")
    assert "1,024 FLOP instead of 128" in answer.text
    assert [result["question"]["label"] for result in answer.to_dict()["results"]] == [
        "eight 2×2 products",
        "one 16×2 by 2×16",
    ]
    with pytest.raises(explorer.ExplorerError, match="Did you mean 'blocks'"):
        explorer.ask("block")


@pytest.mark.gpu
def test_a_gpu_answers_with_its_kernels():
    answer = explorer.ask("blocks", device="cuda")
    assert all(m.status == "ok" and m.kernels for result in answer.results for m in result.methods)
    assert [note for note in answer.notes if "CPU" in note] == [answer.notes[0]]
    assert "NumPy on the CPU takes" in answer.notes[0]
