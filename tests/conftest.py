"""Tests that need a GPU, a browser or NVRTC skip without it, unless `--require` names it."""

import os
import shutil
import tempfile
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require", action="append", default=[], choices=["gpu", "browser", "nvrtc"])


def pytest_configure(config):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU's memory
    data = os.environ["GPU_EXPLORER_DATA"] = tempfile.mkdtemp(prefix="gpu-explorer-tests-")  # never the user's history
    config.add_cleanup(lambda: shutil.rmtree(data, ignore_errors=True))
    if "GPU_EXPLORER_CACHE" not in os.environ:  # keep the tests out of the user's own cache
        folder = os.environ["GPU_EXPLORER_CACHE"] = tempfile.mkdtemp(prefix="gpu-explorer-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@cache
def unavailable_reason(need):
    if need == "gpu":
        from explorer.devices.cuda import availability

        return availability.unavailable_reason()
    if need == "browser":
        found = any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
        return "" if found else "Chromium is not on the PATH."
    try:
        from explorer.devices.cuda import compiler

        compiler.architectures()
    except Exception:
        return 'NVRTC is not installed: pip install ".[nvrtc]".'
    return ""


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for need in ("gpu", "browser", "nvrtc"):
        if item.get_closest_marker(need) and unavailable_reason(need):
            stop = pytest.fail if need in item.config.getoption("--require") else pytest.skip
            stop(unavailable_reason(need))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def device(request):
    return request.param


@pytest.fixture(params=["cpu", "engine", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("cuda", "uploaded"))])
def place(request):
    """Puts an array where the NumPy-style functions get it.

    "uploaded" leaves it on the host, but makes every job worth the trip. "engine" gives those jobs to the engine's
    CPU methods, so that the translation of the arguments is tested without a GPU.
    """
    from explorer.core.dtypes import STORAGE_DTYPES
    from explorer.devices import open_device
    from explorer.engine import compute, libraries

    def on_cpu(experiment, names, arrays, settings):
        if all(x.dtype in STORAGE_DTYPES for x in arrays):
            return compute.computation(experiment, names, arrays, settings | {"device": "cpu"})
        return None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libraries, "_TINY", -1)
        if request.param == "uploaded":
            patch.setattr(compute, "cpu_is_faster", lambda request, gpu: False)
        if request.param == "engine":
            patch.setattr(libraries, "on_gpu", on_cpu)
        compute._prepare.cache_clear()
        yield open_device("cuda").to_device if request.param == "cuda" else lambda x: x
    compute._prepare.cache_clear()


@pytest.fixture(autouse=True)
def exact_allocations(request):
    """compute-sanitizer cannot see a stray access that lands in the memory pool, so its tests use none."""
    if "sanitized" not in request.node.name or unavailable_reason("gpu"):
        yield
        return
    import cupy

    with cupy.cuda.using_allocator(None):
        yield
