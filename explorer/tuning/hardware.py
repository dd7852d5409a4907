"""A device's peak rates and transfer times, for its profile."""

from explorer.core.dtypes import PRECISIONS
from explorer.core.errors import InsufficientMemoryError
from explorer.devices import Device
from explorer.devices.protocol import PINNED_BYTES
from explorer.engine import baseline
from explorer.engine import peaks as measured
from explorer.engine.profiles.records import Peaks, TransferTime

# The time jumps at PINNED_BYTES, and at 32 MiB: glibc reuses no memory of that size, so a download has page faults.
_SIZES = (1 << 10, 1 << 16, 1 << 20, PINNED_BYTES * 7 // 8, PINNED_BYTES, 28 << 20, 32 << 20, 1 << 27)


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
