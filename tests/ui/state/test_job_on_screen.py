"""The page states the job that ran, and never loses the user's job to a stored result, a question or a link."""

import numpy as np
import pytest

import explorer
from explorer.experiments import catalog
from explorer.ui.settings.description import job_statement
from explorer.ui.state.model import RunState
from tests.ui.helpers import ask, enter, text

A, B = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)


def statement(experiment, **arguments):
    return job_statement(RunState(experiment, arguments), explorer.run(experiment, **arguments, device="cpu"))


@pytest.mark.parametrize(
    ("experiment", "arguments", "words"),
    [
        ("gemm", {"m": 3, "n": 2, "k": 4}, "Matrix product A·B, generated a (3×4) and b (4×2), float32"),
        ("gemm", {"size": 3, "batch": 1000}, "Matrix product A·B, generated a (1000×3×3) and b (1000×3×3), float32"),
        (
            "chain",
            {"dims": (2,) * 6, "batch": 3},
            "Chain of products, 5 generated operands, dims = (2, 2, 2, 2, 2, 2), batch = 3, float32",
        ),
        (
            "gemm",
            {"a": A, "b": B.T, "trans_b": "T", "seed": 1, "memory_limit": "90MB", "check": False},
            "Matrix product A·Bᵀ, your a (3×4) and b (5×4), float64, no check, limit 90 MB",
        ),
        (
            "gemv",
            {"size": 2, "trans": "C", "alpha": 1 + 2j, "beta": -0.5, "dtype": "complex64", "seed": 7},
            "Matrix times vector (1+2j)·Aᴴ·x − 0.5·y, generated a (2×2), x (2) and y (2), complex64, seed = 7",
        ),
        (
            "fft",
            {"shape": (4, 6), "kind": "rfft", "axes": (0,), "sample_rate": 8000},
            "Fourier transform, generated x (4×6), float32, kind = rfft, axes = 0, rate = 8000 Hz",
        ),
    ],
)
def test_the_statement_of_a_job(experiment, arguments, words):
    assert statement(experiment, **arguments) == words


@pytest.mark.parametrize("experiment", catalog().values(), ids=catalog())
def test_every_choice_that_changes_a_job_changes_its_statement(experiment):
    result = explorer.run(experiment.name, size=4, device="cpu")
    run = RunState(experiment.name, {})
    for field in experiment.fields:
        results = [result.replace(params=result.params | {field.name: choice}) for choice in field.choices]
        assert len({job_statement(run, other) for other in results}) == len(results)


@pytest.mark.parametrize("way", ["history", "question", "link"])
def test_the_users_operands_and_functions_are_offered_back(ui, way):
    stored, notice = ui.result, ui.page.set_aside.widget
    ui.session.load("gemm", {"a": A, "b": B, "extra": {"mine": lambda a, b: a @ b + 1}})
    assert (ui.wait().methods[-1].status, notice.value) == ("wrong", "")
    assert "your array a and array b · with mine" in ui.page.tabs["History"].listing.value
    if way == "question":
        ask(ui, "blocks")
    elif way == "link":
        ui.page.share.on_message({"link": "?experiment=gemm&m=8&n=8&k=8"})
    else:
        ui.session.view(stored)
    enter(ui, "alpha", "2")
    ui.wait()
    ui.session.view(stored)
    assert "Running these settings would leave out your matrices and your function mine." in text(notice)
    notice.press("restore")
    np.testing.assert_array_equal(ui.wait().output, A @ B)
    assert (ui.result.methods[-1].status, notice.value) == ("wrong", "")


def test_a_link_holds_the_memory_limit_and_a_link_without_one_removes_it(ui):
    share = ui.page.share
    plain = share.menus.query
    ui.session.change(memory_limit="1.5 GiB")
    limited = share.menus.query
    share.on_message({"link": f"?{plain}"})
    assert "memory_limit" not in ui.session.state.arguments
    share.on_message({"link": f"?{limited}"})
    assert ui.session.state.arguments["memory_limit"] == "1.5 GiB"


@pytest.mark.parametrize(
    ("message", "experiment"),
    [({"link": "?experiment=fft&shape=64"}, "fft"), ({"link": "?experiment=none"}, "gemm"), ("ready", "gemm")],
)
def test_a_page_runs_nothing_before_it_knows_its_address(message, experiment):
    ui, started = explorer.dashboard(device="cpu"), set()
    try:
        with ui.session.lock:
            ui._repr_mimebundle_()
            ui.session.subscribe(lambda state: state.phase == "running" and started.add(state.experiment.name))
        ui.session.runner.wait(lambda: ui.session.runner.worker().latest is None, 120)  # the device is open
        ui.page.share.on_message(message)
        assert started == {experiment}
        assert ui.session.state.recent == ()
    finally:
        ui.close()


def test_a_reload_restores_live_and_says_that_uploads_are_gone(ui):
    share = ui.page.share
    share.on_message({"link": "?experiment=gemm&m=9", "local": share.menus.local | {"live": False, "files": True}})
    state = ui.session.state
    assert (state.params["m"], state.live, state.busy) == (9, False, False)
    assert "Choose your files again" in share.menus.notice
