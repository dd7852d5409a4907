"""Uploads, arrays and server files as operands, through the widgets and with real workers."""

import io
import os
import time

import numpy as np
import psutil
import pytest
import scipy.io

import explorer
from explorer.cli import main
from explorer.core import units
from explorer.devices import open_device
from explorer.engine.request import parse
from explorer.experiments import catalog
from explorer.server import allowed_files, launch
from explorer.ui.inputs import model
from explorer.ui.inputs.picker import preview
from explorer.ui.widgets import file_transfer
from explorer.ui.widgets.basic import walk
from tests.ui.browserless import upload
from tests.ui.helpers import dimmed, text

A, B = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
HOSTILE = "<img src=x onerror=alert(1)>"


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


@pytest.fixture
def inputs(ui):
    inputs = ui.page.inputs
    inputs.open()
    yield inputs
    for _ in range(4):  # a list's slots move up
        for name in list(inputs.model.operands)[:1] if ui.session.state.experiment.variadic else inputs.model.operands:
            picker(ui, name).head.press("clear")


def picker(ui, name):
    return ui.page.inputs.pickers[ui.page.inputs.model.operands[name]]


def give(ui, operand, name, content):
    upload(picker(ui, operand).upload, name, content)
    return ui.wait()


def pick(menu, label):
    menu.widget.label = label


def facts(ui, operand):
    return picker(ui, operand).facts.value


def sources(result):
    return [operand.source for operand in result.operands]


def markup(ui):
    return " ".join(part.value for part in walk(ui.page.widget) if type(part).__name__ in ("HTML", "ClickableHtml"))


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


def test_a_file_is_read_once_and_not_by_the_pages_process(ui, inputs, monkeypatch):
    monkeypatch.setattr("explorer.io.matrices.reader._identify", None)
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B))
    for operand in "ab":
        inputs.model.operands[operand].choice.source.path.unlink()
    ui.session.change(alpha=2)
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


def test_the_limit_is_stated_and_a_larger_file_is_sent_to_the_command(ui, inputs):
    assert file_transfer.LIMIT >= 200 << 20
    assert units.size(file_transfer.LIMIT) in markup(ui)
    upload(picker(ui, "a").upload, "vast.npy", b"", size=file_transfer.LIMIT + 1)
    assert "gpu-explorer --files" in picker(ui, "a").upload.message


def test_a_lost_file_worker_is_reported_beside_the_operand_and_replaced(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    reader = psutil.Process(inputs.model.loader.worker().pid)
    reader.suspend()
    upload(picker(ui, "b").upload, "b.npy", npy(B))
    assert "Reading" in facts(ui, "b")
    inputs.switch.press("generate")
    ui.session.change(m=24)
    ui.session.wait(lambda state: not state.busy, 120)
    assert ui.result.params["m"] == 24  # the page is alive meanwhile
    worker = inputs.model.loader.worker()
    reader.kill()
    # It never saw the file, so a new reader gets it. Kill that one too, while it is still starting.
    while (second := worker.pid) in (None, reader.pid):
        time.sleep(0.005)
    psutil.Process(second).kill()
    ui.wait()
    assert "Cannot read b.npy. The worker was killed" in facts(ui, "b")
    np.testing.assert_array_equal(give(ui, "b", "b.npy", npy(B)).output, A @ B)


def test_cancel_stops_every_reading_and_each_can_be_started_again(ui, inputs):
    run_bar = ui.page.run_bar
    with ui.session.lock:  # so that neither can end first
        upload(picker(ui, "a").upload, f"{HOSTILE}.npy", npy(A))
        upload(picker(ui, "b").upload, "b.npy", npy(B))
        assert (run_bar.cancel.disabled, "Reading &lt;img" in run_bar.status.value) == (False, True)
        run_bar.cancel.click()
    ui.wait()
    assert ui.session.state.outdated
    assert (run_bar.cancel.disabled, "Cancelled." in run_bar.status.value) == (True, True)
    for operand in "ab":
        assert "was cancelled" in facts(ui, operand)
        picker(ui, operand).facts.press("reread")
    np.testing.assert_array_equal(ui.wait().output, A @ B)
    assert run_bar.cancel.disabled


def test_old_uploads_are_removed(ui, inputs):
    for number in range(model.SPARE_UPLOADS + 3):
        upload(picker(ui, "a").upload, f"{number}.npy", npy(A + number))
    ui.wait()
    operand = inputs.model.operands["a"]
    assert operand.array[0, 0] == number
    assert len(list(operand.choice.source.path.parent.iterdir())) == model.SPARE_UPLOADS + 1


def test_arrays_and_files_from_the_notebook_are_in_the_pickers(tmp_path, device):
    np.savetxt(tmp_path / "b.txt", B)
    array = np.where(A == 1, np.inf, A)
    if device == "cuda":
        import cupy

        array = cupy.asarray(A)
    ui = explorer.dashboard("gemm", a=array, b=tmp_path / "b.txt", c=None, device=device)
    try:
        (tmp_path / "b.txt").unlink()
        assert sources(ui.wait()) == ["array", "b.txt"]
        assert ">11</td>" in facts(ui, "a")
        assert ("1 infinite value" in facts(ui, "a")) == (device == "cpu")
        ui.page.inputs.switch.press("generate")
        assert sources(ui.wait()) == ["generated"] * 2
    finally:
        ui.close()


def test_server_files_are_offered_and_closing_leaves_nothing(tmp_path, monkeypatch):
    scipy.io.savemat(tmp_path / "both.mat", {"A": A, "B": B})
    np.save(tmp_path / "b.npy", B)
    np.save(tmp_path / "private.npy", B)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    allowed_files.offer([str(tmp_path / "b.npy")])
    ui = explorer.dashboard("gemm", a=tmp_path / "both.mat", b=B, device="cpu")
    try:
        with pytest.raises(explorer.ExplorerError, match="once a is ready"):
            ui.wait()
        inputs = ui.page.inputs
        assert [label for label, _ in picker(ui, "b").source.widget.options[1:]] == [
            "b.npy",
            "both.mat",
            "your array b",
        ]
        pick(picker(ui, "a").variable, "A")
        pick(picker(ui, "b").source, "b.npy")
        assert sources(ui.wait()) == ["both.mat:A", "b.npy"]
        np.testing.assert_array_equal(ui.result.output, A @ B)
        give(ui, "b", str(tmp_path / "private.npy"), npy(2 * B))  # a name is only a name
        np.testing.assert_array_equal(ui.result.output, 2 * A @ B)
        stored, reader = inputs.model.operands["b"].choice.source.path, inputs.model.loader.worker().pid
    finally:
        ui.close()
    assert not stored.exists()
    assert not psutil.pid_exists(reader)
    assert (tmp_path / "b.npy").exists()


@pytest.mark.parametrize("command", [[], ["lab"]])
def test_the_flag_takes_several_files_and_rejects_others(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    served = []
    monkeypatch.setattr(
        launch, f"serve_{'lab' if command else 'dashboard'}", lambda *_: served.append(allowed_files.offered())
    )
    for name in ("a.npy", "b c.csv"):
        (tmp_path / name).touch()
    assert main([*command, "--files", "a.npy", "b c.csv", "--no-browser"]) == 0
    assert main(command) == 0
    assert served == [{name: tmp_path / name for name in ("a.npy", "b c.csv")}, {}]
    (tmp_path / "empty").mkdir()
    for name, words in (("absent.npy", "There is no file"), ("", "There is no file"), ("empty", "has no file that")):
        assert main([*command, "--files", name]) == 2
        assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("array", "cell"),
    [
        (np.array(2.5), "2.5"),
        (np.array([True, False]), "1"),
        (np.full((2, 9, 9), -1.23456789e-12), "-1.2e-12"),
        (np.array([[np.nan + 2j]]), "NaN+2j"),
        (np.array([2**63], "uint64"), "9.2e18"),
    ],
)
def test_any_array_has_a_preview(array, cell):
    assert f">{cell}</td>" in preview(array)
