"""Compiles .cu files with NVRTC, and loads their kernels.

Compiling needs neither a GPU nor CuPy, so the same code checks every kernel in CI. CuPy's compiler is not used, because
it always flushes subnormal numbers to zero.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from cuda.bindings import driver, nvrtc

from explorer.core import host
from explorer.devices.protocol import Launcher

KERNELS = Path(__file__).parent / "kernels"

# The types of kernels/scalar.cuh.
_C_TYPES = {"float32": "float", "float64": "double"}


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed: {status.name}")
    return values[0] if values else None


def architectures() -> list[int]:
    return list(_checked(nvrtc.nvrtcGetSupportedArchs()))


def _macro(value: object) -> str:
    if isinstance(value, np.dtype):
        return _C_TYPES.get(value.name, value.name)
    if isinstance(value, tuple):
        return ",".join(map(_macro, value))
    return str(int(value) if isinstance(value, bool) else value)


def compile_kernels(source: Path, defines: Mapping[str, object], capability: int) -> bytes:
    """Machine code for the GPU, or PTX if the GPU is newer than this NVRTC. The result is cached on disk.

    In `defines`, a dtype becomes its C type, and a tuple becomes a comma-separated list. A file with the line
    `// architecture: 90a` may use the instructions that only that architecture has.
    """
    cached, text, headers, target = _job(source, defines, capability)
    with suppress(OSError):
        return cached.read_bytes()
    image = _compile(text, source.name, headers, target)
    host.write_cache(cached, image)
    return image


def is_cached(source: Path, defines: Mapping[str, object], capability: int) -> bool:
    return _job(source, defines, capability)[0].exists()


def _job(source: Path, defines: Mapping[str, object], capability: int) -> tuple[Path, bytes, dict[bytes, bytes], str]:
    """The result's file in the cache, the text to compile, its headers, and the architecture."""
    known = architectures()
    native = capability in known
    target = f"sm_{capability}" if native else f"compute_{max(a for a in known if a <= capability)}"
    code = source.read_text("utf-8")
    if native and f"// architecture: {capability}a\n" in code:
        target += "a"
    macros = "".join(f"#define {name} {_macro(value)}\n" for name, value in sorted(defines.items()))
    text = f"{macros}#line 1\n{code}".encode()
    headers = {path.name.encode(): path.read_bytes() for f in (KERNELS, source.parent) for path in f.glob("*.cuh")}
    identity = repr((text, sorted(headers.items()), target, nvrtc.nvrtcVersion()[1:]))
    return host.cache_folder() / "kernels" / hashlib.sha256(identity.encode()).hexdigest(), text, headers, target


def _compile(text: bytes, name: str, headers: dict[bytes, bytes], target: str) -> bytes:
    program = _checked(
        nvrtc.nvrtcCreateProgram(text, name.encode(), len(headers), list(headers.values()), list(headers))
    )

    def fetch(what: str) -> bytes:
        buffer = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
        return bytes(buffer)

    try:
        options = [f"--gpu-architecture={target}".encode(), b"--std=c++17", b"--device-as-default-execution-space"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"{name} did not compile for {target}:\n{fetch('ProgramLog').decode()}")
        return fetch("CUBIN" if target.startswith("sm") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def load(source: Path, name: str, /, **defines: object) -> Launcher:
    """Loads a kernel on the current GPU, and lets it use all the dynamic shared memory that the GPU has."""
    import cupy

    return _load(cupy.cuda.runtime.getDevice(), source, name, tuple(defines.items()))


@lru_cache(maxsize=256)
def _load(index: int, source: Path, name: str, defines: tuple[tuple[str, object], ...]) -> Launcher:
    import cupy

    gpu = cupy.cuda.Device(index)
    module = cupy.cuda.Module()
    module.load(compile_kernels(source, dict(defines), int(gpu.compute_capability)))
    function = module.get_function(name)
    attribute = driver.CUfunction_attribute
    _, static = driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
    dynamic = gpu.attributes["MaxSharedMemoryPerBlockOptin"] - static
    driver.cuFuncSetAttribute(function.ptr, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)
    return cast(Launcher, function)
