"""A device's peak rates and transfer times, for its profile."""

from explorer.core.dtypes import PRECISIONS
from explorer.core.errors import InsufficientMemoryError
from explorer.core.host import UNMAPPED_BYTES
from explorer.devices import Device
from explorer.devices.protocol import PINNED_BYTES
from explorer.engine import baseline
from explorer.engine import peaks as measured
from explorer.engine.profiles.records import Peaks, TransferTime

_JUMPS = (PINNED_BYTES, UNMAPPED_BYTES)  # the time jumps at these sizes, so it is measured on both sides of each
_SIZES = (1 << 10, 1 << 16, 1 << 20, *(size * eighths // 8 for size in _JUMPS for eighths in (7, 8)), 1 << 27)


def peaks(device: Device) -> Peaks:
    measured.forget(device)
    free = device.query().free_bytes // 2
    bandwidth, launch = measured.bandwidth_of(device, free), measured.launch_of(device, free)
    if bandwidth is None or launch is None:
        raise InsufficientMemoryError("Tuning needs 512 MiB of free memory. Stop what else is using the device.")
    rates = {name: rate for name, dtype in PRECISIONS.items() if (rate := measured.rate_of(device, dtype, free))}
    return Peaks(bytes_per_s=bandwidth, flops_per_s=rates, launch_s=launch)


def transfers(device: Device) -> tuple[TransferTime, ...]:
    def timed(nbytes: int) -> TransferTime:
        up, down = (baseline.copy_seconds(device, nbytes, upload) for upload in (True, False))
        return TransferTime(bytes=nbytes, upload_s=up, download_s=down)

    return tuple(map(timed, _SIZES)) if device.info.kind == "cuda" else ()
