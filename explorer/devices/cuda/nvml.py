"""The driver's view of a GPU. Any function or field may be missing, and that is never an error."""

from functools import cache
from typing import Any, cast

import pynvml

_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "temperature", 0x40: "temperature", 0x80: "power brake"}


@cache
def _started() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _ask(name: str, *arguments: object) -> Any:
    query = getattr(pynvml, f"nvml{name}", None)
    if query is None or not _started() or any(argument is None for argument in arguments):
        return None
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def driver() -> str | None:
    return cast(str | None, _ask("SystemGetDriverVersion"))


def cuda_major() -> int | None:
    """The newest major version of CUDA that the driver runs."""
    version = _ask("SystemGetCudaDriverVersion")
    return None if version is None else int(version) // 1000


def capabilities() -> list[int]:
    """Of the machine's GPUs: 90 for sm_90."""
    gpus = (_ask("DeviceGetHandleByIndex", index) for index in range(_ask("DeviceGetCount") or 0))
    pairs = (_ask("DeviceGetCudaComputeCapability", gpu) for gpu in gpus)
    return [10 * major + minor for major, minor in filter(None, pairs)]


def state(uuid: str) -> dict[str, Any]:
    """Clocks, power and throttle reasons, as fields of Conditions."""
    gpu = _ask("DeviceGetHandleByUUID", uuid)
    milliwatts = _ask("DeviceGetPowerUsage", gpu)
    # The first name came with CUDA 12.2, and the second goes with CUDA 14.
    reasons = _ask("DeviceGetCurrentClocksEventReasons", gpu) or _ask("DeviceGetCurrentClocksThrottleReasons", gpu)
    return {
        "sm_clock_mhz": _ask("DeviceGetClockInfo", gpu, pynvml.NVML_CLOCK_SM),
        "memory_clock_mhz": _ask("DeviceGetClockInfo", gpu, pynvml.NVML_CLOCK_MEM),
        "power_w": None if milliwatts is None else milliwatts / 1000,
        "throttle": tuple(sorted({name for bit, name in _THROTTLES.items() if (reasons or 0) & bit})),
    }
