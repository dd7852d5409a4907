"""Which job runs as uploaded operands come and go, through the widgets and with real workers."""

import numpy as np
import pytest

import explorer
from explorer.devices import open_device
from explorer.engine.request import parse
from explorer.experiments import catalog
from tests.ui.browserless import upload
from tests.ui.helpers import dimmed, text
from tests.ui.inputs.helpers import HOSTILE, A, B, facts, give, markup, npy, npz, pick, picker, sources


def test_two_uploads_run_under_their_own_names_and_generated_operands_come_back(ui, inputs, device):
    give(ui, "a", "left.npy", npy(A.astype("int32")))
    assert "once b is ready" in inputs.switch.value
    assert "3×4 int32" in picker(ui, "a").head.value

    table = "\n".join(["p;q;r;s;t", *(";".join(f"{x:.1f}".replace(".", ",") for x in row) for row in B)])
    result = give(ui, "b", "right.csv", table.encode())
    np.testing.assert_array_equal(result.output, A @ B)
    assert (result.device.kind, sources(result)) == (device, ["left.npy", "right.csv"])
    assert sources(ui.page.recorder.latest.read()[0]) == ["left.npy", "right.csv"]
    assert "gpu-explorer-" not in str(result.to_dict()) + markup(ui)
    assert "promoted from int32 to float64" in facts(ui, "a")
    assert "Skipped" in facts(ui, "b")
    assert ">12</td>" in facts(ui, "b")

    inputs.switch.press("generate")
    assert (sources(ui.wait()), ui.result.params["m"]) == (["generated"] * 2, 48)
    inputs.switch.press("use")
    assert sources(ui.wait()) == ["left.npy", "right.csv"]
    picker(ui, "b").head.press("clear")
    assert (ui.session.state.busy, "once b is ready" in ui.page.notice.widget.value) == (False, True)
    picker(ui, "a").head.press("clear")
    assert sources(ui.wait()) == ["generated"] * 2


def test_with_half_a_set_the_generated_result_is_neither_current_nor_exported(ui, inputs):
    before = ui.result
    give(ui, "a", "a.npy", npy(A))
    ui.session.change(alpha=2)
    assert (ui.wait() is before, ui.page.run_bar.run.disabled, dimmed(ui.page.summary)) == (True, True, True)
    assert text(ui.page.summary.job).startswith("Earlier result Matrix product A·B, generated")
    assert ("once b is ready" in ui.page.notice.widget.value, "not ready" in inputs.widget.titles[0]) == (True, True)
    ui.page.share.on_message("export")
    assert not any(action in ui.page.share.menus.sheet for action in ("output.npy", "run.csv"))
    inputs.switch.press("generate")
    ui.wait()
    assert text(ui.page.summary.job).startswith("Matrix product 2·A·B, generated a (48×48)")
    np.testing.assert_array_equal(give(ui, "b", "b.npy", npy(B)).output, 2 * A @ B)


def test_a_setting_that_is_made_between_two_uploads_is_for_that_pair(ui, inputs):
    for _ in range(2):
        give(ui, "a", "a.npy", npy(A))
        ui.session.change(trans_b="T")
        np.testing.assert_array_equal(give(ui, "b", "b.npy", npy(B[:, :4])).output, A @ B[:, :4].T)
        for operand in "ab":
            picker(ui, operand).head.press("clear")
        assert ui.wait().params["trans_b"] == "N"


@pytest.mark.parametrize(
    ("experiment", "operands", "label", "output"),
    [
        ("gemm", {"a": A.T, "b": B.T}, "Set trans_a to T and trans_b to T", A @ B),
        ("gemv", {"a": A, "x": A[:, 0]}, "Set trans to T", A.T @ A[:, 0]),
        ("sums", {"a": A, "weights": A[0]}, "Set axis to 1", A @ A[0]),
    ],
)
def test_the_fix_for_a_mismatch_is_found_from_the_shapes(ui, inputs, experiment, operands, label, output):
    ui.session.load(experiment, {"size": 8})
    for name, array in operands.items():
        give(ui, name, f"{name}.npy", npy(array))
    assert list(inputs.model.suggested_fixes()) == [label]
    picker(ui, name).facts.press(label)
    np.testing.assert_array_equal(ui.wait().output, output)


def test_a_setting_that_was_made_for_one_pair_goes_with_it(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B.T))
    picker(ui, "b").facts.press("Set trans_b to T")
    ui.wait()
    assert text(ui.page.summary.job) == "Matrix product A·Bᵀ, your a.npy (3×4) and b.npy (5×4), float64"
    inputs.switch.press("generate")
    assert ui.wait().params["trans_b"] == "N"
    inputs.switch.press("use")
    ui.session.change(beta=1)
    np.testing.assert_array_equal(give(ui, "c", "c.npy", npy(A @ B)).output, 2 * A @ B)
    picker(ui, "c").head.press("clear")
    ui.session.change("beta")
    give(ui, "a", "p.npy", npy(B[:, :4]))
    np.testing.assert_array_equal(give(ui, "b", "q.npy", npy(B[:, 1:])).output, B[:, :4] @ B[:, 1:])
    assert "setting of op(B) was for earlier matrices" in inputs.switch.value


@pytest.mark.parametrize("content", [npy(B)[:-9], npy(np.ones((7, 7)))], ids=["unreadable", "wrong shape"])
def test_after_a_bad_replacement_nothing_runs_and_nothing_is_exported(ui, inputs, content):
    give(ui, "a", "a.npy", npy(A))
    before = give(ui, "b", "b.npy", npy(B))
    give(ui, "b", "bad.npy", content)
    ui.session.change(alpha=2)
    ui.session.run()
    assert (ui.wait() is before, ui.session.state.outdated, ui.page.run_bar.run.disabled) == (True, True, True)
    assert "gx-bad" in ui.page.notice.widget.value
    ui.page.share.on_message("export")
    assert not any(action in ui.page.share.menus.sheet for action in ("output.npy", "run.csv"))
    ui.page.share.on_message("output.npy")
    assert "no output to save" in ui.page.share.menus.notice
    np.testing.assert_array_equal(give(ui, "b", "b.npy", npy(B)).output, 2 * A @ B)


def test_an_unreadable_first_file_stops_the_generated_operands_until_it_is_removed(ui, inputs):
    give(ui, "a", "bad.npy", npy(A)[:-9])
    assert (ui.session.state.outdated, "bad.npy" in ui.page.notice.widget.value) == (True, True)
    with pytest.raises(explorer.ExplorerError, match=r"bad\.npy"):  # as in a sweep
        explorer.plan("gemm", **ui.session.state.arguments)
    picker(ui, "a").head.press("clear")
    assert (ui.wait().params["m"], ui.session.state.outdated) == (48, False)


def test_a_file_that_is_read_while_another_experiment_is_shown_runs_on_return(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B))
    with ui.session.lock:  # which keeps the reading from ending
        upload(picker(ui, "b").upload, "twice.npy", npy(2 * B))
        ui.session.load("fft", {"size": 8})
    ui.wait()
    ui.session.load("gemm")
    np.testing.assert_array_equal(ui.wait().output, 2 * A @ B)


def test_variables_are_picked_and_hostile_names_stay_text(ui, inputs):
    give(ui, "a", f"{HOSTILE}.npz", npz(**{HOSTILE: A, "../../B": B}))
    assert "holds 2 matrices" in facts(ui, "a")
    pick(picker(ui, "a").variable, HOSTILE)
    pick(picker(ui, "b").source, f"{HOSTILE}.npz")
    ui.wait()
    pick(picker(ui, "b").variable, "../../B")
    np.testing.assert_array_equal(ui.wait().output, A @ B)
    assert sources(ui.result) == [f"{HOSTILE}.npz:{HOSTILE}", f"{HOSTILE}.npz:../../B"]
    for tab in ("Conditions", "Code", "History"):
        ui.page.tabs.open(tab)
        assert "<img" not in markup(ui)
    assert "&lt;img" in markup(ui)
    give(ui, "b", f"{HOSTILE}.csv", f"1,2\n3,{HOSTILE}\n5,6\n".encode())
    assert f"Cannot read {HOSTILE}.csv" in inputs.model.operands["b"].error
    assert "<img" not in markup(ui)


def test_a_mismatch_is_named_beside_the_operand_and_its_suggested_fix_works(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B.T))
    assert all(words in facts(ui, "b") for words in ("3×4", "5×4", "trans_b"))
    assert "gx-rejection" not in facts(ui, "a")
    picker(ui, "b").facts.press("Set trans_b to T")
    np.testing.assert_array_equal(ui.wait().output, A @ B)
    assert "gx-rejection" not in facts(ui, "b")


def test_an_ambiguous_table_opens_the_options_that_settle_it(ui, inputs):
    give(ui, "a", "a.csv", b"1,234\t2,500\n3,750\t4,125\n")
    view = picker(ui, "a")
    assert "decimal" in facts(ui, "a")
    pick(view.options["decimal"], "comma")
    view.options["header"].widget.value = "many"
    ui.wait()
    assert "The read option header must be" in facts(ui, "a")
    view.options["header"].widget.value = ""
    result = give(ui, "b", "b.npy", npy(np.eye(2)))
    np.testing.assert_array_equal(result.output, [[1.234, 2.5], [3.75, 4.125]])


def test_a_reader_s_warning_is_a_caution_until_its_option_is_given(ui, inputs):
    give(ui, "a", "a.csv", b"r,x,y\np,1,nan\nq,3,4\nTotal,4,6\n")
    operand = inputs.model.operands["a"]
    assert [caution[:23] for caution in operand.cautions] == ["Line 4 is named 'Total'", "Holds 1 NaN value."]
    assert facts(ui, "a").count("Holds 1 NaN value.") == 1
    inputs.model.reread(operand, options={"footer": "1"})
    ui.wait()
    assert (operand.array.shape, operand.cautions) == ((2, 2), ("Holds 1 NaN value.",))


def test_nan_a_cast_and_its_overflow_are_told(ui, inputs):
    give(ui, "a", "a.npy", npy(np.where(A == 5, np.nan, A / 3)))
    give(ui, "b", "b.npy", npy(B * 1e5))
    assert "Holds 1 NaN value." in facts(ui, "a")
    ui.session.change(dtype="float32")
    ui.wait()
    assert "cast from float64 to float32" in facts(ui, "a")
    assert "rounded" in facts(ui, "a")
    ui.session.change(dtype="float16")
    ui.wait()
    assert "overflows float16" in ui.page.notice.widget.value


def test_a_damaged_addend_is_never_left_out_in_silence(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B))
    give(ui, "c", "c.npy", npy(A @ B)[:-9])
    assert (ui.session.state.outdated, "c.npy" in ui.page.notice.widget.value) == (True, True)
    assert "Cannot read c.npy" in facts(ui, "c")
    give(ui, "c", "c.npy", npy(A @ B))
    assert "beta" in facts(ui, "c")
    ui.session.change(beta=1)
    np.testing.assert_array_equal(ui.wait().output, 2 * A @ B)
    picker(ui, "c").head.press("clear")
    assert "beta" in ui.page.notice.widget.value


def test_a_list_of_operands_grows_and_shrinks(ui, inputs):
    ui.session.load("chain", {})
    for place, matrix in enumerate((A, B, B.T)):
        give(ui, f"matrices[{place}]", f"{place}.npy", npy(matrix))
    np.testing.assert_array_equal(ui.result.output, A @ B @ B.T)
    assert len(inputs.pickers) == 4
    picker(ui, "matrices[0]").head.press("clear")
    np.testing.assert_array_equal(ui.wait().output, B @ B.T)
    assert len(inputs.pickers) == 3


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", catalog())
def test_every_experiment_runs_from_uploads_and_goes_back(ui, inputs, name):
    request = parse(name, {"size": 8})
    arrays = dict(
        zip(request.problem.inputs, request.experiment.generate(request.problem, open_device("cpu")), strict=True)
    )
    ui.session.load(name, {"size": 6})
    generated = ui.wait().params
    for operand, array in arrays.items():
        give(ui, operand, f"{operand}.npy", npy(array))
    assert (sources(ui.result), ui.result.methods[0].status) == ([f"{operand}.npy" for operand in arrays], "ok")
    inputs.switch.press("generate")
    assert (ui.wait().params, set(sources(ui.result))) == (generated, {"generated"})


def test_a_slider_does_not_undo_a_replacement_that_waits_for_another(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B))
    give(ui, "b", "twice.npy", npy(2 * B))
    with ui.session.lock:  # which keeps the reading from ending
        upload(picker(ui, "a").upload, "thrice.npy", npy(3 * A))
        picker(ui, "b").head.press("clear")
        ui.session.change(alpha=5)
        assert inputs.model.operands["b"].choice is None
        pick(picker(ui, "b").source, "b.npy")
    np.testing.assert_array_equal(ui.wait().output, 15 * A @ B)


def test_uploads_are_swept_under_their_own_names(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B))
    controller = ui.page.sweep
    with ui.session.lock:
        controller.start({"dtype": ["float32", "float64"]})
    ui.session.wait(lambda _: controller.phase != "running", 120)
    assert [sources(result) for result in controller.series.results] == [["a.npy", "b.npy"]] * 2
