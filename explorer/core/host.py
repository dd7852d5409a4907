"""The host's memory and cores, within a container's limits; the cache folder; and atomic file writes."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs
import psutil

UNMAPPED_BYTES = 32 << 20  # glibc returns this much to the system when it is freed, so such a new array has no pages

# Limit, usage, and the key in memory.stat of page cache that can be dropped: cgroup v2, then v1.
_CGROUPS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@contextmanager
def scipy_fft() -> Iterator[Any]:
    """SciPy's own FFTs, on every core. A backend that the user has set could otherwise send them to the GPU."""
    import scipy.fft

    with scipy.fft.set_backend("scipy", only=True), scipy.fft.set_workers(cores()):
        yield scipy.fft


def free_memory() -> int:
    """The bytes that this process can still allocate."""
    return min([int(psutil.virtual_memory().available), *cgroup_headroom()])


def cgroup_headroom(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """The bytes left under each memory limit of this process's control group and of its parents."""
    try:
        groups = dict(line.split(":", 2)[1:] for line in membership.read_text().splitlines())
    except OSError:
        return
    for controller, limit, usage, cache in _CGROUPS:
        member_of = Path(groups.get(controller, "/").lstrip("/"))
        for group in (member_of, *member_of.parents):
            folder = root / controller / group
            try:
                stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                used = int((folder / usage).read_text()) - int(stat.get(cache, 0))
                yield max(0, int((folder / limit).read_text()) - used)
            except (OSError, ValueError):  # no such group, or its limit is "max"
                continue


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def blas_threads() -> int:
    import threadpoolctl

    pools = threadpoolctl.threadpool_info()
    return int(max((pool["num_threads"] for pool in pools if pool["user_api"] == "blas"), default=cores()))


class CoreWatch:
    """Measures how heavily other processes have used this process's cores since the watch was created."""

    def __init__(self) -> None:
        self._start, self._others = time.perf_counter(), self._others_s()

    def busy(self) -> bool:
        return self._others_s() - self._others > 0.15 * cores() * (time.perf_counter() - self._start) + 0.02

    @staticmethod
    def _others_s() -> float:
        times = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
        kinds = ("user", "nice", "system", "steal")
        used = sum(float(getattr(core, kind, 0)) for i, core in enumerate(times) if i in allowed for kind in kinds)
        return used - time.process_time()


def cache_folder() -> Path:
    """The folder for compiled kernels and measured peaks. Anything in it can be deleted."""
    return Path(os.environ.get("GPU_EXPLORER_CACHE") or platformdirs.user_cache_dir("gpu-explorer"))


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` when the block ends without an error.

    A symbolic link is followed, and an existing file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_cache(path: Path, content: bytes) -> None:
    """Ignores write errors, because a missing cache entry only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
