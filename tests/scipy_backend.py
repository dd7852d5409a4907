"""A pytest plugin that runs SciPy's own FFT tests through explorer.fft, with every array sent to the GPU.

python -m pytest -p tests.scipy_backend --pyargs scipy.fft
"""

from collections import Counter

import pytest
import scipy.fft

import explorer
from explorer.devices import open_device
from explorer.engine import compute, libraries, numpy_fft

TRANSFORMS = Counter()


@pytest.fixture(autouse=True)
def through_the_gpu(monkeypatch):
    def counting(*arguments, on_gpu=numpy_fft.on_gpu):
        result = on_gpu(*arguments)
        TRANSFORMS["by SciPy" if result is None else "on the GPU"] += 1
        return result

    monkeypatch.setattr(numpy_fft, "on_gpu", counting)
    monkeypatch.setattr(libraries, "_TINY", -1)
    monkeypatch.setattr(compute, "cpu_is_faster", lambda request, gpu: False)
    scipy.fft.set_global_backend(explorer.fft)  # a context would not reach the tests' threads
    yield
    scipy.fft.set_global_backend("scipy", try_last=True)


def pytest_terminal_summary(terminalreporter):
    if TRANSFORMS:  # with pytest-xdist, only the workers have counted
        terminalreporter.line(f"Transforms on {open_device().info.name}: {dict(TRANSFORMS)}")
