"""Lets a caller do something else, rather than wait for a kernel to be compiled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from explorer.devices import Device, Launcher, as_gpu


class NotCompiled(BaseException):
    """Ends an attempt to run a method. It is not an Exception, because the method has not failed."""

    def __init__(self, device: Device, source: Path, defines: Mapping[str, object]) -> None:
        self._device, self._source, self._defines = device, source, defines

    def compile(self) -> None:
        """Compiles the kernel into the cache folder. Any thread may call it."""
        as_gpu(self._device).compile(self._source, self._defines)


class CachedOnlyDevice:
    """A device whose `kernel` raises NotCompiled if the cache folder lacks the kernel, unless `may_compile` is set.

    It does so only once for each kernel, so that trying again ends even if the cache folder cannot be written.
    """

    def __init__(self, device: Device) -> None:
        self._device, self.may_compile = device, False
        self._seen: set[object] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def kernel(self, source: Path, name: str, /, **defines: object) -> Launcher:
        if not self.may_compile and (key := (source, tuple(defines.items()))) not in self._seen:
            self._seen.add(key)
            if not as_gpu(self._device).is_compiled(source, defines):
                raise NotCompiled(self._device, source, defines)
        return self._device.kernel(source, name, **defines)
