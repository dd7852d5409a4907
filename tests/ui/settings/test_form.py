"""The settings form, driven from Python, with a real worker."""

from contextlib import nullcontext

import pytest

import explorer
from explorer.devices import open_device
from explorer.engine.request import parse
from explorer.experiments import catalog
from explorer.ui.settings.controls import slider_stops
from explorer.ui.widgets.basic import walk
from tests.ui.helpers import control, dimmed, enter, sizes, words


def test_an_exact_size_is_not_rounded_to_the_slider(ui):
    ui.page.form.fields.square.widget.value = False
    enter(ui, "n", "63")
    assert sizes(ui.wait()) == [48, 63, 48]
    assert control(ui, "n").slider.widget.value == 64
    ui.page.form.fields.square.widget.value = True
    assert sizes(ui.wait()) == [48] * 3


@pytest.mark.parametrize("text", ["0", "-4", "1,02", "8x8", "many"])
def test_a_rejected_size_leaves_the_sizes_linked(ui, text):
    enter(ui, "m", text)
    assert ui.session.state.failure.parameter == "m"
    assert ui.page.form.fields.square.widget.value
    enter(ui, "m", "2e1")
    assert sizes(ui.wait()) == [20] * 3


def test_on_a_fresh_page_each_size_is_what_was_typed():
    ui = explorer.dashboard(device="cpu")
    try:
        for name, size in zip("mnk", ("30", "20", "10"), strict=True):
            enter(ui, name, size)
        assert sizes(ui.wait()) == [30, 20, 10]
    finally:
        ui.close()


@pytest.mark.parametrize(
    ("experiment", "name", "typed", "value"),
    [
        ("gemm", "m", "800,000", 800_000),
        ("gemm", "batch", "1,000", 1000),
        ("fft", "shape", "4,096", (4096,)),
        ("fft", "shape", "1,536×2,500", (1536, 2500)),
        ("fft", "shape", "64,32", (64, 32)),
        ("fft", "shape", "128, 256", (128, 256)),
    ],
)
def test_a_size_can_be_typed_as_the_page_prints_it(ui, experiment, name, typed, value):
    ui.session.set_live(False)
    ui.session.load(experiment, {})
    enter(ui, name, typed)
    assert (ui.session.state.failure, ui.session.state.params[name]) == (None, value)


def test_a_shape_that_could_be_one_size_or_two_gets_a_question(ui):
    ui.session.load("fft", {})
    enter(ui, "shape", "65,537")
    assert (ui.session.state.busy, control(ui, "shape").box.widget.value) == (False, "65,537")
    assert "Type 65537 for one size, or 65x537 for 2 sizes." in words(control(ui, "shape").widget)


def test_spaces_and_points_between_thousands_are_never_misread(ui):
    enter(ui, "m", "1 024")
    assert ui.session.state.params["m"] == 1024
    enter(ui, "m", "1.000")
    assert "If you mean 1000" in words(control(ui, "m").widget)
    ui.session.load("fft", {})
    enter(ui, "shape", "65 537")
    assert "Type 65537 for one size" in words(control(ui, "shape").widget)


def test_an_open_section_stays_open_when_the_controls_are_rebuilt(ui):
    ui.page.form.fields.sections.selected_index = 1
    ui.session.load("fft", {})
    assert ui.page.form.fields.sections.selected_index == 1


def test_collapsed_sections_list_the_settings_that_differ_from_their_defaults(ui):
    def titles():
        return [title for part in walk(ui.page.form.fields.widget) for title in getattr(part, "titles", ())]

    assert titles() == ["More parameters", "Methods and checking"]
    ui.session.change(trans_b="T", seed="3", tile=16, check="none", memory_limit="1GB")
    assert titles() == ["More parameters · op(B) = T, seed = 3", "Methods and checking · no check, limit 1 GB"]


def test_the_memory_and_cache_controls_agree_with_the_result(ui, device):
    options = ui.page.form.fields.options
    options.memory.widget.value = "50MB"
    ui.session.change(cache="cold")
    result, cache = ui.wait(), options.menus["cache"].widget
    assert " of 50 MB limit" in ui.page.run_bar.estimate.value
    assert "limit 50 MB" in ui.page.summary.job.value
    assert (cache.value, cache.disabled) == (result.conditions.cache, device == "cpu")


def test_emptying_a_linked_size_returns_them_all_to_their_defaults(ui):
    enter(ui, "n", "")
    assert sizes(ui.wait()) == sizes(explorer.plan("gemm", device="cpu"))
    assert ui.page.form.fields.square.widget.value


def test_scalars_choices_and_the_batch_reach_the_job(ui):
    control(ui, "dtype").menu.widget.value = "complex64"
    enter(ui, "alpha", "1+2j")
    control(ui, "beta").slider.widget.value = 0.5
    control(ui, "batch").slider.widget.value = 3
    params = ui.wait().params
    assert [params[name] for name in ("dtype", "alpha", "beta", "batch")] == ["complex64", [1, 2], 0.5, 3]
    assert control(ui, "alpha").box.widget.value == "1+2j"
    output = ui.page.charts["output"]
    first = output.plot.spec
    output.picker.widget.value = 2
    assert output.plot.spec != first


def test_a_shape_has_a_slider_for_each_dimension(ui):
    ui.session.load("fft", {})
    enter(ui, "shape", "16x20")
    control(ui, "shape").sliders[1].widget.value = 32
    assert ui.wait().params["shape"] == [16, 32]
    assert "dB" in ui.page.charts["output"].plot.spec


@pytest.mark.parametrize("text", ["<img src=x>", "-4", "1.5", "1e999", "9" * 40])
def test_a_bad_size_gets_a_message_and_the_last_result_stays(ui, text):
    before = ui.result
    enter(ui, "m", text)
    assert ui.wait() is before
    assert dimmed(ui.page.summary)
    assert ui.page.run_bar.run.disabled
    assert "gx-bad" in ui.page.notice.widget.value
    assert "<img" not in words(ui.page.widget)
    enter(ui, "m", "32")
    assert sizes(ui.wait()) == [32] * 3
    assert not ui.page.notice.widget.value


def test_a_rejection_is_shown_beside_its_control(ui):
    enter(ui, "alpha", "two")
    assert ui.session.state.failure.message in words(control(ui, "alpha").widget).replace("&#39;", "'")
    assert control(ui, "alpha").box.widget.value == "two"


def test_unticked_methods_do_not_run(ui):
    default = ui.result.default
    for name, tick in ui.page.form.fields.options.methods.items():
        if name != default:
            tick.widget.value = False
    assert [method.name for method in ui.wait().methods if method.time] == [default]


def test_another_library_runs_only_once_it_is_ticked(ui):
    boxes = ui.page.form.fields.options.methods
    assert not boxes["jax"].widget.value
    assert "jax" not in [method.name for method in ui.wait().methods]
    boxes["jax"].widget.value = True
    assert {"jax", "numpy" if ui.wait().device.kind == "cpu" else "cupy"} <= {m.name for m in ui.result.methods}
    boxes["jax"].widget.value = False
    assert "method" not in ui.session.state.arguments


def test_the_slider_stops_at_round_sizes():
    assert slider_stops(20) == (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20)
    assert slider_stops(3000)[-6:] == (1280, 1536, 1792, 2048, 2560, 3000)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", catalog())
def test_a_size_is_locked_exactly_when_the_operands_allow_no_other_value(ui, name):
    request = parse(name, {"size": 8})
    experiment, arrays = request.experiment, request.experiment.generate(request.problem, open_device("cpu"))
    operands = dict(zip(request.problem.inputs, arrays, strict=True))
    operands = {experiment.operand_names[0]: arrays} if experiment.variadic else operands
    ui.session.set_live(False)
    ui.session.load(name, operands)
    for field in [field for field in experiment.fields if field.kind in ("size", "count", "shape")]:
        value = ui.session.state.params[field.name]
        other = tuple(dim + 1 for dim in value) if field.kind == "shape" else value + 1
        locked = control(ui, field.name).box.widget.disabled
        with pytest.raises(explorer.ExplorerError) if locked else nullcontext():
            explorer.plan(name, **operands, **{field.name: other}, device="cpu")
