"""Results whose times are chosen, so that the right ranking or verdict is known."""

from explorer import Result
from explorer.core.records import DeviceInfo, MethodResult, Time

GPU, CPU = DeviceInfo(kind="cuda", name="Card", uuid="GPU-1"), DeviceInfo(kind="cpu", name="Processor")


def spread(seconds, width=0.01, **details):
    return Time.of([seconds * (1 + width * step / 10) for step in range(-10, 11)], **details)


def job(size=64, device=GPU, **methods):
    """A gemm with a method for each keyword. A value is its seconds, its Time, its status, or (status, seconds)."""
    entries = []
    for name, value in methods.items():
        status, time = value if isinstance(value, tuple) else (value, None) if isinstance(value, str) else ("ok", value)
        time = spread(time) if isinstance(time, int | float) else time
        reason = "" if status == "ok" else f"the reason for {status}."
        entries.append(MethodResult(name=name, status=status, reason=reason, time=time, from_user=name == "mine"))
    times = {entry.name: entry.time.median_s for entry in entries if entry.status == "ok" and entry.time}
    return Result(
        experiment="gemm",
        params={"m": size, "n": size, "k": size, "dtype": "float32"},
        device=device,
        methods=entries,
        best=min(times, key=times.get, default=None),
    )
