"""Dask clusters with one single-threaded worker for each GPU: connects to one, or starts one on this machine."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from explorer.core import host
from explorer.core.errors import DeviceError, ExplorerError
from explorer.devices import list_gpus
from explorer.devices.cuda import availability

_LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# A terminal sends Ctrl-C to the workers too, but only the parent should handle it.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yields a Client of the scheduler at `address`, which is left running. Dask's own configuration applies."""
    _require("distributed")
    import distributed

    with _quiet():
        try:
            asyncio.run(asyncio.wait_for(_probe(address), 10))
        except Exception as error:  # a malformed address can raise any class of error
            raise ExplorerError(
                f"No Dask scheduler answered at {address!r} ({str(error).rstrip('.') or type(error).__name__}). "
                "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from None
        with distributed.Client(address, set_as_default=False) as client:
            yield client


async def _probe(address: str) -> None:
    """Tests the address, because a Client that fails to connect delays the exit and then prints a traceback."""
    import distributed

    keys = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, connection_args=keys, timeout=5) as server:
        if (kind := (await server.identity())["type"]) in ("Worker", "Nanny"):
            raise ValueError(f"that is a {kind.lower()}'s address")


def cluster_warnings(client: Any) -> list[str]:
    """Warnings to show before a sweep starts on this cluster."""
    threads = client.nthreads()
    if not threads:
        return ["The scheduler has no worker yet. Waiting for one; Ctrl-C stops."]
    if max(threads.values()) > 1:
        return ["Some workers have several threads, but still run one point at a time. Start them with --nthreads 1."]
    return []


def gpu_environments(count: int, environment: Mapping[str, str]) -> list[dict[str, str]]:
    """For each GPU that this process sees, the environment in which a worker sees only that GPU."""
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")] if visible else map(str, range(count))
    return [{"CUDA_VISIBLE_DEVICES": name} for name in names][:count]


def on_all_gpus() -> AbstractContextManager[Any]:
    if reason := availability.unavailable_reason():
        raise DeviceError(f"--all-gpus needs a GPU. {reason}")
    return start(gpu_environments(len(list_gpus()), os.environ))


@contextmanager
def start(environments: Sequence[Mapping[str, str]]) -> Iterator[Any]:
    """Starts a cluster with a worker process for each environment, yields its Client, and stops it on exit.

    A scheduler runs any code that it is sent, so it listens only on the loopback address, with temporary TLS keys.
    """
    _require("distributed", "cryptography")
    import dask
    import distributed

    share = str(max(1, host.cores() // len(environments)))  # Dask's default gives the NumPy baseline one thread
    settings = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(_THREAD_VARIABLES, share),
        "distributed.scheduler.allowed-failures": 1,
        "distributed.scheduler.worker-ttl": None,  # a long call that holds the GIL is not a dead worker
        "distributed.deploy.lost-worker-timeout": "365 days",  # otherwise a worker that restarts slowly is dropped
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,  # its sampling thread would disturb the timings
        "distributed.diagnostics.nvml": False,
    }
    security = distributed.Security.temporary()
    shared = {"host": _LOOPBACK, "protocol": "tls", "security": security, "dashboard_address": f"{_LOOPBACK}:0"}
    scheduler = {"cls": distributed.Scheduler, "options": shared | {"port": 0, "dashboard": False}}
    each = shared | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    each |= {"preload": [_IGNORE_INTERRUPTS], "death_timeout": 60}
    workers = {i: {"cls": distributed.Nanny, "options": each | {"env": dict(e)}} for i, e in enumerate(environments)}
    with _quiet(), dask.config.set(settings), ExitStack() as stack:
        with _ignoring_interrupts():
            cluster = distributed.SpecCluster(workers, scheduler, security=security)
            stack.callback(_ignoring_interrupts()(cluster.close))
        yield stack.enter_context(distributed.Client(cluster, security=security, set_as_default=False))


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Ignores Ctrl-C, because Dask cannot clean up a cluster that is half started or half closed.

    New workers inherit the setting, which protects them until their preload script runs.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _require(*packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise ExplorerError(
            f'A cluster needs {" and ".join(missing)}. In the project\'s folder, run: pip install ".[dask]"'
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """Turns off logging. Dask logs tracebacks for lost workers and cancelled tasks, which the sweep reports itself."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
