"""One contract for every experiment, method and dtype that the catalog holds."""

import itertools
import json
from contextlib import suppress

import numpy as np
import pytest

import explorer
from explorer.accuracy import sampling
from explorer.core.arrays import module_of, to_host
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.engine import inputs
from explorer.engine.request import parse
from explorer.experiments import catalog
from tests.harness import LAYOUTS, assert_all, bits, laid_out, runnable, verdict_on

# Sizes that differ and fill no tile come first; the later ones suit methods for one family of shapes.
SIZES = ((37, 29, 43), (32, 16, 8), (301, 3, 5), (5, 3, 7), (3, 301, 5), (4, 4, 4), (2, 2, 2), (256, 256, 256))


def richest_dtype(experiment):
    return "complex64" if "complex64" in experiment.dtypes else experiment.params().dtype


def usual_dtype(experiment, method):
    return experiment.params().dtype if experiment.params().dtype in method.dtypes else method.dtypes[0]


def on(device, *values):
    marks = [pytest.mark.gpu] if device == "cuda" else []
    return pytest.param(device, *values, marks=marks, id="-".join([device, *(getattr(v, "name", v) for v in values)]))


DEVICES = ("cpu", "cuda")
JOBS = [on(d, e, dtype) for d in DEVICES for e in catalog().values() for dtype in e.dtypes]
METHODS = [(d, e, m) for d in DEVICES for e in catalog().values() for m in e.methods if m.needs in (d, "any")]


def dimensions(experiment):
    for sizes in SIZES:
        for count in (4, 1):
            found = {}
            for position, field in enumerate(experiment.fields):
                if field.kind == "size":
                    found[field.name] = sizes[position % 3]
                elif field.kind == "shape":
                    found[field.name] = tuple(sizes[axis % 3] for axis in range(len(field.default)))
                elif field.kind == "count":
                    found[field.name] = count
            yield found


def scalars_of(experiment, dtype):
    """The names of the scalars that a job in this dtype takes."""
    return list(experiment.parse_scalars(experiment.describe({"dtype": dtype}, {}), experiment.scalar_defaults))


def variations(experiment, dtype):
    """Every other value of each choice and flag, one at a time, and then all the scalars at once."""
    for field in experiment.fields:
        others = [not field.default] if field.kind == "flag" else [c for c in field.choices if c != field.default]
        yield from ({field.name: value} for value in others if field.name not in ("dtype", "data"))
    scalar = -0.75 + 0.5j if dtype.startswith("complex") else -0.75
    if scalars := scalars_of(experiment, dtype):
        yield {name: scalar * (i + 1) for i, name in enumerate(scalars)}


def needed_settings(experiment, method):
    """For a method that takes none of the jobs with default settings."""
    return {"axes": 0} if (experiment.name, method) in (("fft", "transposed"), ("fft", "strided_input")) else {}


def as_arguments(experiment, arrays):
    return {experiment.operand_names[0]: list(arrays.values())} if experiment.variadic else arrays


def find_problem(device, experiment, method=None, **settings):
    """The dimensions and host operands of the first job that the method takes, or None."""
    settings |= needed_settings(experiment, method)
    for dims in dimensions(experiment):
        with suppress(explorer.ExplorerError):
            job = experiment.describe(dims | settings, {})
            arrays = dict(zip(job.inputs, experiment.generate(job, open_device("cpu")), strict=True))
            runnable(experiment.name, device, method=method, **as_arguments(experiment, arrays), **settings)
            return dims, arrays
    return None


def keeps_the_contract(device, experiment, method, arrays, settings, layouts):
    settings = settings | needed_settings(experiment, method.name)

    def compute(user_inputs):
        return explorer.compute(experiment.name, device=device, method=method.name, **user_inputs, **settings)

    def assert_right(output, layout):
        verdict = verdict_on(experiment.name, output, **as_arguments(experiment, arrays), **settings)
        assert verdict.status == "ok", (settings, layout, verdict.reason)

    before = [bits(x) for x in arrays.values()]
    with open_device(device).nan_filled():
        first = compute(as_arguments(experiment, arrays))
    assert first is to_host(first)
    assert_right(first, "host")
    assert bits(compute(as_arguments(experiment, arrays))) == bits(first)
    assert [bits(x) for x in arrays.values()] == before
    for layout in layouts:
        home = "cpu" if method.on_host else device
        placed = {name: laid_out(x, layout, home) for name, x in arrays.items() if name not in experiment.indices}
        before = [bits(buffer) for _, buffer in placed.values()]
        output = compute(as_arguments(experiment, arrays | {name: view for name, (view, _) in placed.items()}))
        xp = open_device(home).xp
        assert module_of(output) is xp
        assert_right(output, layout)
        assert [bits(buffer) for _, buffer in placed.values()] == before, layout
        assert not any(xp.may_share_memory(output, buffer) for _, buffer in placed.values()), layout


FULL = "float32 float64 complex64 complex128"
STORED = f"float16 bfloat16 {FULL}"
# Which method supports which dtype. A method that loses or gains one must be changed here too.
SUPPORTED = {
    "gemm": {
        f"tf32 {STORED}": "cublas blas cupy numpy pointer_array loop small blocked padded tiled naive streaming",
        "float8_e4m3fn float8_e5m2 int8": "widened numpy",
        "float8_e4m3fn int8": "cublaslt",
        "float32 complex64": "no_split_k",
    },
    "gemv": {f"tf32 {STORED}": "cublas blas cupy numpy skinny blocked"},
    "fft": {f"float16 {FULL}": "cufft scipy cupy numpy", FULL: "strided_input transposed kernel"},
    "convolve": {FULL: "overlap_save direct fft cupy scipy overlap_add scipy_direct"},
    "gram": {f"tf32 {STORED}": "gemm kernel blocked cupy numpy", FULL: "syrk"},
    "chain": {f"tf32 {STORED}": "cheapest left_to_right fused cupy numpy"},
    "sums": {STORED: "kernel gemv blocked gemm cupy numpy"},
    "permute": {STORED: "kernel cupy numpy gemm"},
    "scale": {STORED: "kernel cupy numpy cublas blas"},
    "fft_filter": {FULL: "fused strided transposed cupy numpy"},
    "expm": {FULL: "kernel taylor scipy"},
    "expm_product": {FULL: "interpolated fused batched taylor loop"},
}
PAIRS = {
    (name, method, dtype)
    for name, rows in SUPPORTED.items()
    for dtypes, methods in rows.items()
    for method in methods.split()
    for dtype in dtypes.split()
}
EMULATED = {"split": "float32 complex64", "split_cublas": "float32 complex64", "fixed_point": "float64 complex128"}
PAIRS |= {(name, m, dtype) for name in ("gemm", "gram", "chain") for m in EMULATED for dtype in EMULATED[m].split()}
NO_SUCH_SHAPE = {("gemm", "padded", "complex128")}  # every row of 16-byte elements is aligned already


def test_methods_support_the_dtypes_in_the_table():
    assert {(e.name, m.name, dtype) for e in catalog().values() for m in e.methods for dtype in m.dtypes} == PAIRS


@pytest.mark.parametrize(
    ("where", "experiment", "method", "dtype"), [on(d, e, m, dtype) for d, e, m in METHODS for dtype in e.dtypes]
)
def test_method_in_every_dtype_and_layout(where, experiment, method, dtype):
    found, pair = find_problem(where, experiment, method.name, dtype=dtype), (experiment.name, method.name, dtype)
    assert (found is not None) == (pair in PAIRS - NO_SUCH_SHAPE)
    if found:
        keeps_the_contract(where, experiment, method, found[1], {"dtype": dtype}, LAYOUTS)


def prepared(where, experiment, method, **settings):
    """A plan, its operands where the method wants them, and the same operands as arguments on the host."""
    settings = {"dtype": usual_dtype(experiment, method)} | settings | needed_settings(experiment, method.name)
    host_arrays, device = find_problem(where, experiment, method.name, **settings)[1], open_device(where)
    given = as_arguments(experiment, host_arrays)
    request, home = parse(experiment.name, given | settings), "cpu" if method.on_host else where
    arrays = inputs.prepare_inputs(experiment, request.problem, request.user_arrays, open_device(home))[0]
    return experiment.prepare(method, request.problem, device), arrays, given, home


@pytest.mark.parametrize(("where", "experiment", "method"), [on(*entry) for entry in METHODS])
def test_a_plan_writes_to_any_out(where, experiment, method):
    plan, arrays, _, home = prepared(where, experiment, method)
    expected = to_host(plan(*arrays))
    for layout in ("c", *LAYOUTS):
        out, buffer = laid_out(np.zeros_like(expected), layout, home)
        assert plan(*arrays, out=out) is out
        assert bits(out) == bits(expected), layout
        assert np.isnan(to_host(buffer)).sum() == buffer.size - out.size, layout
    with pytest.raises(explorer.ExplorerError) as caught:
        plan(*arrays, out=open_device(home).empty((2, *expected.shape), expected.dtype))
    assert caught.value.code == "invalid_shape"


@pytest.mark.parametrize(
    ("where", "experiment", "method", "dtype"),
    [
        on(d, e, m, dtype)
        for d, e, m in METHODS
        for dtype in ("bfloat16", "complex64", "float8_e4m3fn")
        if e.scalar_defaults and dtype in m.dtypes
    ],
)
def test_one_plan_takes_any_scalars(where, experiment, method, dtype):
    names = scalars_of(experiment, dtype)
    values = (0.0, 1.0, -0.75 + 0.5j if dtype == "complex64" else -0.75)
    plan, arrays, given, _ = prepared(where, experiment, method, dtype=dtype, **dict.fromkeys(names, 2.0))
    for chosen in itertools.product(values, repeat=len(names)):
        scalars = dict(zip(names, chosen, strict=True))
        with open_device(where).nan_filled():
            verdict = verdict_on(experiment.name, plan(*arrays, **scalars), dtype=dtype, **given, **scalars)
        assert verdict.status == "ok", (scalars, verdict.reason)


@pytest.mark.parametrize(("where", "experiment", "method"), [on(*entry) for entry in METHODS])
def test_method_with_every_setting(where, experiment, method):
    for dtype in (richest_dtype(experiment), *experiment.dtypes):
        settings = [{"dtype": dtype, **changes} for changes in ({}, *variations(experiment, dtype))]
        jobs = [(found[1], s) for s in settings if (found := find_problem(where, experiment, method.name, **s))]
        if jobs:
            break
    assert jobs, "The method takes none of the contract's jobs."
    for arrays, chosen in jobs:
        keeps_the_contract(where, experiment, method, arrays, chosen, ("fortran", "unaligned"))


@pytest.mark.parametrize(("where", "experiment", "dtype"), JOBS)
def test_run_on_generated_operands(where, experiment, dtype):
    dims, _ = find_problem(where, experiment, dtype=dtype)
    result = explorer.run(experiment.name, device=where, dtype=dtype, **dims)
    assert_all(result)
    assert result.device.kind == where
    assert result.methods[0].name == result.default
    assert all(method.reason and method.skip_code for method in result.methods if method.status == "skipped")
    timed = {m.name: m.time.median_s for m in result.methods if m.status == "ok" and not m.time.estimate}
    assert timed[result.best] == min(timed.values())
    assert (result.baseline is not None) == (result.transfers is not None) == (where == "cuda")
    spec = experiment.describe({"dtype": dtype, **dims}, {}).output
    assert (result.output.shape, result.output.dtype) == (spec.shape, spec.dtype)

    document = result.to_dict()
    assert Result.model_validate(json.loads(json.dumps(document, allow_nan=False))).to_dict() == document
    assert explorer.plan(experiment.name, device=where, **document["params"]).params == document["params"]
    assert result.best in repr(result)


@pytest.mark.parametrize(("where", "experiment"), [on(d, e) for d in DEVICES for e in catalog().values()])
def test_compute_gives_what_run_gives(where, experiment):
    user_inputs = as_arguments(experiment, find_problem(where, experiment)[1])
    result = explorer.run(experiment.name, device=where, **user_inputs)
    assert_all(result)
    assert {operand.source for operand in result.operands} == {"array"}
    assert bits(explorer.compute(experiment.name, device=where, method=result.best, **user_inputs)) == bits(
        result.output
    )
    by_default = explorer.compute(experiment.name, device=where, **user_inputs)
    assert bits(by_default) == bits(
        explorer.compute(experiment.name, device=where, method=result.default, **user_inputs)
    )


@pytest.mark.parametrize(("where", "experiment"), [on(d, e) for d in DEVICES for e in catalog().values()])
def test_every_kind_of_data_is_seeded(where, experiment):
    (dims, _), device = find_problem(where, experiment), open_device(where)

    def drawn(**settings):
        return [bits(x) for x in experiment.generate(experiment.describe(dims | settings, {}), device)]

    kinds = next(field.choices for field in experiment.fields if field.name == "data")
    assert [drawn(data=kind, seed=1) for kind in kinds] == [drawn(data=kind, seed=1) for kind in kinds]
    assert drawn(seed=1) != drawn(seed=2)


@pytest.mark.parametrize("sampled", [False, True], ids=["whole", "sampled"])
@pytest.mark.parametrize(("where", "experiment"), [on(d, e) for d in DEVICES for e in catalog().values()])
def test_the_check_notices_a_corrupted_output(where, experiment, sampled, monkeypatch):
    if sampled:
        monkeypatch.setattr(sampling, "_WHOLE_COST", 0)
        monkeypatch.setattr(sampling, "_SAMPLE_COST", 0)
    user_inputs, device = as_arguments(experiment, find_problem(where, experiment)[1]), open_device(where)
    request, right = parse(experiment.name, user_inputs), explorer.compute(experiment.name, device=where, **user_inputs)
    arrays = inputs.prepare_inputs(experiment, request.problem, request.user_arrays, device)[0]
    checker = experiment.checker(request.problem, arrays, device.query(), False)
    one = np.arange(right.size).reshape(right.shape) == right.size * 3 // 7
    outputs = [right, 0 * right, 1.01 * right, np.where(one, np.nan, right), right + one * abs(right).max() / 100]
    passed = [checker.check(device.to_device(output)).status == "ok" for output in outputs]
    assert passed == [True, False, False, False, False]


@pytest.mark.parametrize("experiment", catalog().values(), ids=catalog())
def test_experiment_describes_itself(experiment):
    assert all([experiment.title, experiment.formula, *(field.help for field in experiment.fields)])
    assert all(method.title and method.about for method in experiment.methods)
    assert len({method.name for method in experiment.methods}) == len(experiment.methods)
    assert explorer.plan(experiment.name, device="cpu").fits
