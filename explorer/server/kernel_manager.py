"""Voila's kernels, with one started ahead of time so that a page need not wait for Python's imports.

Voila's own preheating runs the notebook too, which would hold GPU memory for a page that nobody has opened.
"""

import asyncio
import contextlib
import os
import tempfile
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager

REFILL_AFTER_S = 20  # by then, the page that took the spare kernel has finished its first run

_WIDGETS = "import explorer.ui.page"
_WORKER = "from explorer.ui.dashboard import start_worker_early; start_worker_early()"


class SpareKernelManager(AsyncMappingKernelManager):
    """A spare kernel starts before its page is requested, so the page's URL is not in the kernel's environment."""

    _spare: "asyncio.Future[str] | None" = None

    @cached_property
    def _folders(self) -> "dict[str, tempfile.TemporaryDirectory[str]]":
        return {}

    async def warm_up(self) -> None:
        """Returns when the first page's kernel is ready. That page is certain to be opened, so start its worker too."""
        self._spare = asyncio.ensure_future(self._launch(_WORKER, _WIDGETS))
        client: Any = self.get_kernel(await self._spare).client()
        client.start_channels(hb=False)
        try:
            with contextlib.suppress(RuntimeError):  # a kernel that cannot start is reported by its page
                await client.wait_for_ready(timeout=30)
        finally:
            client.stop_channels()

    def _refill(self) -> None:
        if self._spare is None:
            self._spare = asyncio.ensure_future(self._launch(_WIDGETS))

    async def start_kernel(self, **_: Any) -> str:  # type: ignore[override]
        spare, self._spare = self._spare, None
        asyncio.get_running_loop().call_later(REFILL_AFTER_S, self._refill)
        if spare and (kernel_id := await spare) in self:
            kernel: Any = self.get_kernel(kernel_id)
            kernel.last_activity = datetime.now(UTC)  # or its time as a spare would count as idle, and get it culled
            if await kernel.is_alive():
                return kernel_id
        return await self._launch()

    async def cull_kernel_if_idle(self, kernel_id: str) -> None:
        kernel: Any = self.get_kernel(kernel_id)
        if kernel.ready.done() and not await kernel.is_alive():  # until it is removed, its page sees it as running
            await self.shutdown_kernel(kernel_id, now=True)  # type: ignore[no-untyped-call]
        elif not (self._spare and self._spare.done() and self._spare.result() == kernel_id):
            await super().cull_kernel_if_idle(kernel_id)  # type: ignore[no-untyped-call]

    async def shutdown_all(self, now: bool = True) -> None:  # type: ignore[override]
        """Kills the kernels, since a race in ipykernel's graceful shutdown can print a traceback after Ctrl-C."""
        await super().shutdown_all(now=now)

    def remove_kernel(self, kernel_id: str) -> Any:
        if folder := self._folders.pop(kernel_id, None):
            folder.cleanup()
        return super().remove_kernel(kernel_id)

    async def _launch(self, *lines: str) -> str:
        arguments = [f"--IPKernelApp.exec_lines={line}" for line in lines] + ["--HistoryManager.enabled=False"]
        folder = tempfile.TemporaryDirectory(prefix="gpu-explorer-", ignore_cleanup_errors=True)
        environment = {**os.environ, "TMPDIR": folder.name}
        kernel_id = await super().start_kernel(kernel_name="python3", extra_arguments=arguments, env=environment)
        # A kernel that is killed cannot remove its page's uploads.
        self._folders[kernel_id] = folder
        return kernel_id
