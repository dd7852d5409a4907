"""What the Makefile installs, and what a built wheel holds."""

import runpy
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pynvml
import pytest

from explorer.devices import open_device
from explorer.devices.cuda import availability, nvml

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("cuda", "has_cupy", "platform", "expected"),
    [
        (None, False, "linux", ["nvrtc", "test"]),
        (11, False, "linux", ["nvrtc", "test"]),
        (12, False, "linux", ["cuda12", "test"]),
        (13, False, "win32", ["cuda13", "test"]),
        (14, False, "linux", ["cuda13", "test"]),
        (13, True, "linux", ["test"]),
        (None, False, "darwin", ["test"]),
    ],
)
def test_the_cupy_extra_matches_the_driver(cuda, has_cupy, platform, expected):
    choose_extras = runpy.run_path(ROOT / ".ci" / "environment.py")["choose_extras"]
    assert choose_extras(["test", "nvrtc"], cuda, has_cupy, platform) == expected
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert set(expected) <= declared.keys()


@pytest.mark.parametrize(
    ("cuda", "gpus", "expected"),
    [(13, [75, 120], "cuda13"), (13, [70], "cuda12"), (12, [90], "cuda12"), (None, [], "cuda13"), (11, [80], "Update")],
)
def test_the_fix_suits_the_driver_and_the_gpus(cuda, gpus, expected):
    assert expected in availability.hint(cuda, gpus)


@pytest.mark.parametrize(("cupy_cuda", "nvrtc_cuda"), [(12, 12), (13, 13), (13, 12)])
def test_an_nvrtc_that_is_no_newer_than_cupy_is_accepted(cupy_cuda, nvrtc_cuda):
    assert availability.explain_mismatch(cupy_cuda, nvrtc_cuda, 13, [90]) == ""


@pytest.mark.parametrize(
    ("cupy_cuda", "nvrtc_cuda", "driver_cuda", "capabilities", "first_step", "extra"),
    [
        (12, 13, 12, [86], "Create a new virtual environment", "cuda12"),
        (12, 13, 13, [61, 86], "Create a new virtual environment", "cuda12"),
        (12, 13, 13, [86], "Uninstall CuPy", "cuda13"),
        (13, 14, 14, [90], "Create a new virtual environment", "cuda13"),
    ],
)
def test_a_newer_nvrtc_gets_a_fix_that_suits_the_driver_and_the_gpus(
    cupy_cuda, nvrtc_cuda, driver_cuda, capabilities, first_step, extra
):
    message = availability.explain_mismatch(cupy_cuda, nvrtc_cuda, driver_cuda, capabilities)
    assert message.startswith(f"CuPy is for CUDA {cupy_cuda}, but the NVRTC compiler of CUDA {nvrtc_cuda} was loaded.")
    assert first_step in message
    assert message.endswith(f'pip install ".[{extra}]"')


@pytest.mark.gpu
def test_nvml_sees_the_gpu_that_cuda_sees():
    info = open_device("cuda").info
    assert int(info.capability.replace(".", "")) in nvml.capabilities()
    assert nvml.cuda_major() >= 12
    assert nvml.state(info.uuid).keys() == nvml.state("GPU-absent").keys()


def test_a_field_that_nvml_lacks_is_no_error(monkeypatch):
    def unsupported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(nvml, "_started", lambda: True)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: "a GPU")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda gpu, clock: 900)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", unsupported, raising=False)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", raising=False)
    assert nvml.state("GPU-0") == {"sm_clock_mhz": 900, "memory_clock_mhz": 900, "power_w": None, "throttle": ()}


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        shipped = set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    sources = [file for file in (ROOT / "explorer").rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    wanted = {file.relative_to(ROOT).as_posix() for file in sources}
    wanted |= {f"explorer/apps/{file.name}" for file in (ROOT / "apps").glob("*.ipynb")}
    assert {".cu", ".cuh", ".css", ".js", ".ipynb"} <= {Path(name).suffix for name in wanted}
    assert sorted(wanted - shipped) == []
    imports = "from explorer.cli import main; from explorer.server.launch import apps_folder"
    script = f"{imports}; print(apps_folder()); exit(main(['run', 'fft']))"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "site", capture_output=True, check=True)
    assert Path(ran.stdout.splitlines()[0].decode()).samefile(tmp_path / "site" / "explorer" / "apps")
