"""The spare kernel, with a real kernel and a short idle timeout."""

import asyncio
from datetime import UTC, datetime

from explorer.server import kernel_manager

IDLE_S = 2


async def outlast_the_timeout(manager, kernel_id):
    while (datetime.now(UTC) - manager.get_kernel(kernel_id).last_activity).total_seconds() <= IDLE_S:
        await asyncio.sleep(0.1)


def test_an_old_spare_kernel_gets_the_whole_timeout_once_a_page_takes_it(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    for name in ("_WORKER", "_WIDGETS"):
        monkeypatch.setattr(kernel_manager, name, "pass")

    async def scenario():
        manager = kernel_manager.SpareKernelManager(
            connection_dir=str(tmp_path), cull_idle_timeout=IDLE_S, cull_interval=3600, cull_busy=True
        )
        try:
            await manager.warm_up()
            (spare,) = manager.list_kernel_ids()
            await outlast_the_timeout(manager, spare)
            await manager.cull_kernels()
            taken, _ = await asyncio.gather(manager.start_kernel(), manager.cull_kernels())
            await manager.cull_kernels()
            assert manager.list_kernel_ids() == [taken] == [spare]

            await outlast_the_timeout(manager, spare)  # its page never connected
            await manager.cull_kernels()
            assert spare not in manager
        finally:
            await manager.shutdown_all()

    asyncio.run(scenario())
