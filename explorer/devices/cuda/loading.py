"""Loads compiled kernels onto the current GPU."""

from functools import lru_cache
from pathlib import Path

import cupy
from cuda.bindings import driver

from explorer.devices.cuda.compiler import HEADERS, compile_kernels
from explorer.devices.protocol import Launcher

KERNELS = HEADERS


def load(source: Path, name: str, /, **defines: object) -> Launcher:
    """The kernel, allowed as much dynamic shared memory as the GPU has."""
    return _load(cupy.cuda.runtime.getDevice(), source, name, tuple(defines.items()))


@lru_cache(maxsize=256)
def _load(index: int, source: Path, name: str, defines: tuple[tuple[str, object], ...]) -> Launcher:
    gpu = cupy.cuda.Device(index)
    module = cupy.cuda.Module()
    module.load(compile_kernels(source, dict(defines), int(gpu.compute_capability)))
    function = module.get_function(name)
    attribute = driver.CUfunction_attribute
    _, static = driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
    dynamic = gpu.attributes["MaxSharedMemoryPerBlockOptin"] - static
    driver.cuFuncSetAttribute(function.ptr, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)
    launcher: Launcher = function
    return launcher
