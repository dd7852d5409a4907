"""Which jobs on NumPy arrays are worth the trip to the GPU."""

import numpy as np
import pytest

from explorer.engine.placement import cpu_is_faster
from explorer.engine.request import parse
from tests.gpu_specs import gpu


def stays_on_cpu(experiment, shape, **settings):
    x = np.broadcast_to(np.zeros((), "complex64" if experiment == "fft" else "float32"), shape)
    operands = {"gemm": {"a": x, "b": x}, "fft": {"x": x}, "scale": {"a": x}}[experiment]
    return cpu_is_faster(parse(experiment, operands | settings), gpu())


@pytest.mark.parametrize(
    ("experiment", "shape", "stays"),
    [
        ("gemm", (3, 3), True),
        ("gemm", (10**6, 3, 3), False),
        ("gemm", (8192, 8192), False),
        ("fft", (16384,), True),
        ("fft", (1 << 18,), False),
        ("scale", (1000, 1000), True),
    ],
)
def test_a_job_goes_to_the_gpu_only_if_it_repays_the_transfers(experiment, shape, stays):
    assert stays_on_cpu(experiment, shape) == stays


@pytest.mark.parametrize("settings", [{"device": "cuda"}, {"method": "cublas"}, {"dtype": "tf32"}])
def test_a_gpu_that_was_asked_for_is_always_used(settings):
    assert not stays_on_cpu("gemm", (3, 3), **settings)
