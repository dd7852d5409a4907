"""Queries the driver through NVML. A function or a field that is missing gives None, never an error."""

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
    """The compute capability of each GPU in the machine, such as 90 for sm_90."""
    gpus = (_ask("DeviceGetHandleByIndex", index) for index in range(_ask("DeviceGetCount") or 0))
    pairs = (_ask("DeviceGetCudaComputeCapability", gpu) for gpu in gpus)
    return [10 * major + minor for major, minor in filter(None, pairs)]


def state(uuid: str) -> dict[str, Any]:
    """Clocks, power and throttle reasons, as fields of Conditions.

    The query for throttle reasons got its new name in CUDA 12.2, and loses its old one in CUDA 14.
    """
    gpu = _ask("DeviceGetHandleByUUID", uuid)
    milliwatts = _ask("DeviceGetPowerUsage", gpu)
    reasons = _ask("DeviceGetCurrentClocksEventReasons", gpu) or _ask("DeviceGetCurrentClocksThrottleReasons", gpu)
    return {
        "sm_clock_mhz": _ask("DeviceGetClockInfo", gpu, pynvml.NVML_CLOCK_SM),
        "memory_clock_mhz": _ask("DeviceGetClockInfo", gpu, pynvml.NVML_CLOCK_MEM),
        "power_w": None if milliwatts is None else milliwatts / 1000,
        "throttle": tuple(sorted({name for bit, name in _THROTTLES.items() if (reasons or 0) & bit})),
    }
