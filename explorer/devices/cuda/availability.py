"""Whether a GPU can be used and, if not, the cause and the fix."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

from explorer.devices.cuda import nvml

_OLDEST_IN_CUDA_13 = 75  # CUDA 13's driver supports GPUs older than Turing, but its libraries do not


def _extra(driver_cuda: int | None, capabilities: Sequence[int]) -> str:
    return "cuda12" if driver_cuda == 12 or any(gpu < _OLDEST_IN_CUDA_13 for gpu in capabilities) else "cuda13"


def hint(driver_cuda: int | None, capabilities: Sequence[int], replacing: bool = False) -> str:
    """How to install the CuPy that suits the driver and the GPUs. Two CuPy packages would overwrite each other."""
    if driver_cuda is not None and driver_cuda < 12:
        return f"The driver runs only CUDA {driver_cuda}. Update it."
    where = "Uninstall CuPy. Then, in" if replacing else "In"
    return f'{where} the project\'s folder, run: pip install ".[{_extra(driver_cuda, capabilities)}]"'


def explain_mismatch(cupy_cuda: int, nvrtc_cuda: int, driver_cuda: int | None, capabilities: Sequence[int]) -> str:
    """The cause and the fix if NVRTC is from a newer major version of CUDA than CuPy is, and otherwise "".

    cuda-pathfinder loads the newest installed wheel of each CUDA library, whichever version CuPy was built for.
    An older driver cannot load the kernels that this NVRTC compiles, and CuPy cannot import the newer cuFFT.
    """
    if nvrtc_cuda <= cupy_cuda:
        return ""
    cause = (
        f"CuPy is for CUDA {cupy_cuda}, but the NVRTC compiler of CUDA {nvrtc_cuda} was loaded. "
        f"Another package, usually PyTorch, has installed CUDA {nvrtc_cuda} libraries, which take priority."
    )
    if _extra(driver_cuda, capabilities) == f"cuda{nvrtc_cuda}":
        return f"{cause} {hint(driver_cuda, capabilities, replacing=True)}"
    return (
        f"{cause} Create a new virtual environment, without that package or with its build for CUDA {cupy_cuda}. "
        f"{hint(driver_cuda, capabilities)}"
    )


def _local_hint(replacing: bool) -> str:
    return hint(nvml.cuda_major(), nvml.capabilities(), replacing)


def library_mismatch() -> str:
    """`explain_mismatch` for the libraries that this process loads. It needs neither a GPU nor a driver."""
    try:
        import cupy
        from cuda.bindings import nvrtc

        cupy_cuda, nvrtc_cuda = cupy.cuda.runtime.runtimeGetVersion() // 1000, nvrtc.nvrtcVersion()[1]
    except Exception:  # unavailable_reason reports a missing or broken library
        return ""
    return explain_mismatch(cupy_cuda, nvrtc_cuda, nvml.cuda_major(), nvml.capabilities())


def unavailable_reason() -> str:
    """Why no GPU can be used, and how to fix that. Empty if a GPU can be used."""
    process, reason = _first_look()
    if not reason and process != os.getpid():
        return 'CUDA does not work in a process that was forked after it started. Use the start method "spawn".'
    return reason


@cache
def _first_look() -> tuple[int, str]:
    """The process that started CUDA, or tried to, and what it found."""
    return os.getpid(), _start_cuda()


def _start_cuda() -> str:
    if sys.platform == "darwin":
        return "macOS has no CUDA. Use a Linux or Windows machine with an NVIDIA GPU."
    no_driver = "No NVIDIA driver was found. With an NVIDIA GPU, install its driver (in Docker, add --gpus all)."
    if find_spec("cupy") is None:
        return f"CuPy is not installed. {_local_hint(replacing=False)}" if nvml.driver() else no_driver
    try:
        import cupy

        runtime = cupy.cuda.runtime
        gpus = [runtime.getDeviceProperties(index) for index in range(runtime.getDeviceCount())]
    except Exception as error:  # a broken installation can raise anything
        if "NoDevice" in str(error) and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU. Unset it."
        if nvml.driver() is None:
            return no_driver
        return f"CuPy cannot start with driver {nvml.driver()} ({_first_line(error)}). {_local_hint(replacing=True)}"
    cuda = runtime.runtimeGetVersion() // 1000
    if cuda >= 13 and all(10 * gpu["major"] + gpu["minor"] < _OLDEST_IN_CUDA_13 for gpu in gpus):
        return f"This CuPy is for CUDA {cuda}, which needs a Turing or newer GPU. {_local_hint(replacing=True)}"
    if mismatch := library_mismatch():
        return mismatch
    try:
        from cuda.bindings import nvrtc
        from nvmath.bindings import cublas

        nvrtc.nvrtcVersion()
        cublas.get_property(0)
    except Exception as error:
        return f"A CUDA library is missing ({_first_line(error)}). {hint(cuda, ())}"
    return ""


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
