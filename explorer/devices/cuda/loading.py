"""Loads compiled kernels onto the current card, as functions that launch them."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import cupy
from cuda.bindings import driver

from explorer.devices.cuda.compiler import HEADERS, compile_kernels
from explorer.devices.protocol import Launcher

KERNELS = HEADERS


def load(source: Path, name: str, /, **defines: object) -> Launcher:
    """The kernel, allowed as much dynamic shared memory as the card has."""
    return _load(cupy.cuda.runtime.getDevice(), source, name, tuple(defines.items()))


@lru_cache(maxsize=256)
def _load(index: int, source: Path, name: str, defines: tuple[tuple[str, object], ...]) -> Launcher:
    card = cupy.cuda.Device(index)
    module = cupy.cuda.Module()
    module.load(compile_kernels(source, dict(defines), int(card.compute_capability)))
    function = module.get_function(name)
    attribute = driver.CUfunction_attribute
    _, static = driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
    dynamic = card.attributes["MaxSharedMemoryPerBlockOptin"] - static
    driver.cuFuncSetAttribute(function.ptr, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)
    launcher: Launcher = function
    return launcher


def bind(kernel: Any, grid: tuple[int, int], threads: int, structs: Sequence[Sequence[int]]) -> Callable[..., None]:
    """Launches through the driver, which takes less than half of CuPy's time where the arguments hold structs."""
    fields, shape = [field for each in structs for field in each], (*grid, 1, threads, 1, 1)
    starts = list(accumulate((8 * len(each) for each in structs[:-1]), initial=0))

    def launch(*addresses: int) -> None:
        values = array("q", [*addresses, *fields])  # new for each call, since threads share this function
        first = values.buffer_info()[0]
        rest = first + 8 * len(addresses)
        table = array("q", [*range(first, rest, 8), *[rest + start for start in starts]])
        arguments = (kernel.ptr, *shape, 0, cupy.cuda.get_current_stream().ptr, table.buffer_info()[0], 0)
        if driver.cuLaunchKernel(*arguments)[0]:
            cupy.cuda.runtime.setDevice(cupy.cuda.runtime.getDevice())  # a new thread has no context yet
            if status := driver.cuLaunchKernel(*arguments)[0]:
                raise cupy.cuda.driver.CUDADriverError(int(status))

    return launch
