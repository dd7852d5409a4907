"""GPUs as plain data, for the parts that must work with no CUDA context."""

from dataclasses import replace

from explorer.core.records import DeviceInfo
from explorer.devices import DeviceProperties


def gpu(**changes):
    """Specified like a large data-centre GPU, unless changed."""
    info = DeviceInfo(kind="cuda", name="A large GPU", memory_bytes=80 << 30, processors=132, capability="9.0")
    props = DeviceProperties(
        info, 79 << 30, 3.3e12, 6.7e13, 3.3e13, 8e14, 90, l2_bytes=50 << 20, shared_bytes=227 << 10
    )
    return replace(props, **changes)


def small_gpu(**changes):
    """Specified like a laptop's GPU that drives its display."""
    info = DeviceInfo(kind="cuda", name="A small GPU", memory_bytes=2 << 30, processors=14, capability="7.5")
    props = DeviceProperties(
        info, 1 << 30, 1.1e11, 2.5e12, 8e10, 5e12, 75, l2_bytes=1 << 20, shared_bytes=64 << 10, watchdog=True
    )
    return replace(props, **changes)
