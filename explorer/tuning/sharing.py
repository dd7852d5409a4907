"""How several processes share one GPU while they measure it.

Only one process at a time takes samples. The others may still launch short kernels, but the GPU runs one process at a
time, and a sample usually ends before its process's time slice does.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from explorer.devices import DeviceProperties
from explorer.experiments import Problem
from explorer.tuning.problems import needed_bytes

_POLL_S = 5e-4
_TIME_SLICE_S = 1e-3  # a job that takes longer would interrupt the samples of another such job


@dataclass
class Share:
    """One process's part of the GPU. Half the free memory is divided equally, and half is for one large problem."""

    folder: Path  # for the locks
    processes: int
    props: DeviceProperties
    room_timeout_s: float = 0.15  # measuring other problems is a better use of the time than a longer wait
    waited_s: float = 0.0
    timed_s: float = 0.0

    @property
    def kept_bytes(self) -> int:
        """The memory that the process may keep cached. A small problem takes at most twice as much."""
        return self.props.free_bytes // (4 * self.processes)

    def room_for(self, problem: Problem[Any]) -> AbstractContextManager[object]:
        """Raises TimeoutError if another process keeps the room for large problems."""
        is_long = problem.predicted_s(self.props) > _TIME_SLICE_S
        return (
            self._locked("large", self.room_timeout_s)
            if is_long or needed_bytes(problem, self.props) > 2 * self.kept_bytes
            else nullcontext()
        )

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self._locked("timing"):
            start = time.perf_counter()
            yield
            self.timed_s += time.perf_counter() - start

    @contextmanager
    def _locked(self, name: str, timeout_s: float = -1) -> Iterator[None]:
        start = time.perf_counter()
        try:
            lock = FileLock(self.folder / name).acquire(timeout_s, poll_interval=_POLL_S)
        finally:
            self.waited_s += time.perf_counter() - start
        with lock:
            yield
