"""Where jobs run: the CPU, or a CUDA GPU. The device is chosen here, once."""

import re
from functools import cache
from typing import Any

import numpy as np

from explorer.core.arrays import Array
from explorer.core.errors import DeviceError, ParameterError
from explorer.core.records import DeviceInfo
from explorer.devices.cpu import CpuDevice
from explorer.devices.cuda import availability
from explorer.devices.protocol import Device, DeviceProperties, Gpu, Launcher, Transform, as_gpu, struct

__all__ = [
    "Device",
    "DeviceProperties",
    "Gpu",
    "Launcher",
    "Transform",
    "as_gpu",
    "cast",
    "device_name",
    "list_gpus",
    "open_device",
    "struct",
]


def open_device(name: object = "auto") -> Device:
    """Opens a device. `auto` falls back to the CPU with a note. A GPU that was asked for is never replaced."""
    if isinstance(name, str) and name == "cpu":
        return _cpu("")
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", name) if isinstance(name, str) else None
    if match is None:
        raise ParameterError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.", "device")
    if unavailable_reason := availability.unavailable_reason():
        if name == "auto":
            return _cpu(f"Running on the CPU. {unavailable_reason}")
        raise DeviceError(f"device={name!r} cannot be used. {unavailable_reason}")
    from explorer.devices.cuda.device import open_gpu

    return open_gpu(None if match[1] is None else int(match[1]))


def device_name(info: DeviceInfo) -> str:
    """The name for which `open_device` returns this device, in this process or another."""
    return "cpu" if info.kind == "cpu" else f"cuda:{info.index or 0}"


def list_gpus() -> list[DeviceInfo]:
    """The GPUs that this process may use, in CUDA's order. Creates no context."""
    if availability.unavailable_reason():
        return []
    from explorer.devices.cuda.device import describe_gpus

    return describe_gpus()


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array.astype(dtype, copy=False)` on either device. Unlike CuPy's astype, it keeps subnormal numbers."""
    if isinstance(array, np.ndarray | np.generic):
        return array.astype(dtype, copy=False)
    from explorer.devices.cuda import copies

    return copies.cast(array, dtype)


@cache
def _cpu(note: str) -> Device:
    return CpuDevice(note)
