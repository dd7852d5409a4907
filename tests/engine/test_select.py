"""The engine's steps on their own: describe, select, prepare and call."""

import numpy as np
import pytest

import explorer
from explorer.core.arrays import Spec, to_host
from explorer.core.dtypes import PRECISIONS
from explorer.devices import open_device
from explorer.engine.planner import plan_on
from explorer.engine.select import select, unsupported
from explorer.experiments import catalog, find
from tests.gpu_specs import gpu, small_gpu
from tests.harness import checked


def method_named(experiment, name):
    return next(method for method in find(experiment).methods if method.name == name)


def test_the_four_steps_give_the_product(device):
    on, a = open_device(device), np.arange(9.0).reshape(3, 3)
    problem = find("gemm").describe({"beta": 1}, dict.fromkeys("abc", Spec(a.shape, a.dtype)))
    plan = select(problem, on.properties).prepare(problem, on)
    x, y, z = (on.to_device(a.copy()) for _ in range(3))
    assert to_host(plan(x, y, z)).tolist() == (a @ a + a).tolist()
    assert plan(x, y, z, out=x, alpha=2.0, beta=-1.0) is x  # out overlaps an operand
    assert to_host(x).tolist() == (2 * a @ a - a).tolist()


def test_equal_problems_are_one_key():
    def problems(size):
        return [experiment.describe({"size": size}, {}) for experiment in catalog().values()]

    assert len({*problems(8), *problems("8"), *problems(16)}) == 2 * len(catalog())


@pytest.mark.parametrize(
    ("name", "arguments", "default"),
    [
        ("gemm", {"size": 4095, "dtype": "float16"}, "padded"),
        ("gemm", {"size": 3, "batch": 10**6}, "small"),
        ("gemm", {"size": 512}, "cublas"),
        ("gemv", {"m": 10**6, "n": 3}, "skinny"),
    ],
)
def test_select_and_the_planner_choose_the_same_method(name, arguments, default):
    assert select(find(name).describe(arguments, {}), gpu()).name == plan_on(gpu(), name, arguments).default == default


@pytest.mark.parametrize(
    ("name", "method", "arguments", "props", "code"),
    [
        ("gemm", "cublas", {}, open_device("cpu").properties, "needs_gpu"),
        ("gemm", "blas", {}, gpu(), "needs_cpu"),
        ("gram", "syrk", {"dtype": "float16"}, gpu(), "unsupported_dtype"),
        ("gemm", "small", {}, gpu(), "unsupported_shape"),
        ("gemm", "naive", {"size": 8000}, small_gpu(), "watchdog"),
    ],
)
def test_a_skip_has_a_code(name, method, arguments, props, code):
    assert unsupported(method_named(name, method), find(name).describe(arguments, {}), props).code == code


@pytest.mark.parametrize(
    ("name", "method", "dtype", "props", "stated"),
    [
        ("gemm", "cublas", "tf32", gpu(), "tf32"),
        ("gemm", "cublas", "tf32", small_gpu(), "float32"),
        ("gemm", "cublas", "float16", small_gpu(), "float16"),
        ("gemm", "cublas", "bfloat16", small_gpu(), "float32"),
        ("gemm", "tiled", "tf32", gpu(), "float32"),
        ("gemm", "cupy", "tf32", gpu(), "float32"),
        ("gemv", "cublas", "tf32", gpu(), "float32"),
        ("gemv", "cublas", "float16", gpu(), "float16"),
        ("fft", "cufft", "float16", gpu(), "float16"),
        ("fft", "cupy", "float16", gpu(), "float32"),
    ],
)
def test_a_method_states_its_arithmetic(name, method, dtype, props, stated, monkeypatch):
    monkeypatch.delenv("CUPY_TF32", raising=False)
    assert method_named(name, method).arithmetic(find(name).describe({"dtype": dtype}, {}), props).name == stated


def test_the_checker_allows_only_the_error_of_the_stated_arithmetic():
    gemm, cpu = find("gemm"), open_device("cpu")
    problem = gemm.describe({"size": 64, "dtype": "tf32"}, {})
    a, b = gemm.generate(problem, cpu)
    rounded = a.astype("float16").astype("float32") @ b.astype("float16").astype("float32")  # 11 bits, like tf32
    checker = gemm.checker(problem, [a, b], cpu.query(), True)
    assert checker.check(rounded, PRECISIONS["tf32"].arithmetic).status == "ok"
    assert checker.check(rounded, PRECISIONS["float32"].arithmetic).status != "ok"
    assert checker.check(a @ b, PRECISIONS["float32"].arithmetic).status == "ok"


def test_a_result_records_each_methods_arithmetic():
    result = checked("gemm", "cpu", size=8, dtype="tf32", method="blas", extra={"mine": np.matmul})
    assert [(method.name, method.arithmetic) for method in result.methods] == [("blas", "float32"), ("mine", "")]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"a": np.ones((2, 3)), "b": np.ones((2, 3))}, "invalid_shape"),
        ({"a": np.ones((2, 2))}, "invalid_operand"),
        ({"a": [["x"]], "b": [[1]]}, "invalid_operand"),
        ({"a": [[1j]], "b": [[1]], "dtype": "float32"}, "invalid_dtype"),
        ({"m": -1}, "invalid_parameter"),
        ({"sise": 3}, "unknown_name"),
        ({"method": "blass"}, "unknown_name"),
        ({"method": "cublas"}, "unsupported_method"),
        ({"size": 10**7}, "out_of_memory"),
    ],
)
def test_an_error_has_a_code(arguments, code):
    with pytest.raises(explorer.ExplorerError) as caught:
        explorer.run("gemm", device="cpu", **arguments)
    assert caught.value.code == code
