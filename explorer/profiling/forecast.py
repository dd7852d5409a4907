"""Adds up the lines of a profile into the whole script's time."""

from collections.abc import Iterable, Sequence

from explorer.profiling.records import Forecast, Line


def forecast(lines: Sequence[Line], total_s: float, startup_s: float | None) -> Forecast:
    """`startup_s` is None if there is no GPU."""
    covered = [line for line in lines if line.experiment]

    def total(seconds: Iterable[float]) -> float:
        return max(0.0, total_s - sum(line.cpu_s for line in covered)) + sum(seconds)

    def options(batching: bool) -> tuple[float, float | None]:
        usable = [line if batching or line.batch == 1 else _unchanged(line) for line in covered]
        on_gpu = None if startup_s is None else startup_s + total(_least(x, x.gpu_with_transfers_s) for x in usable)
        return total(_least(line, None) for line in usable), on_gpu

    cpu_s, gpu_s = options(batching=True)
    resident_s = total(0.0 if line.gpu_s is None else _least(line, line.gpu_s) for line in covered) + (startup_s or 0)
    return Forecast(
        cpu_s=cpu_s,
        gpu_s=gpu_s,
        unbatched_s=min(seconds for seconds in options(batching=False) if seconds is not None),
        bound_s=min(resident_s, cpu_s),
        startup_s=startup_s,
    )


def _unchanged(line: Line) -> Line:
    return line.replace(cpu_replacement_s=None, gpu_with_transfers_s=None)


def _least(line: Line, gpu_s: float | None) -> float:
    """A GPU's time counts only if its answer was right."""
    times = (line.cpu_s, line.cpu_replacement_s, gpu_s if line.status == "ok" else None)
    return min(seconds for seconds in times if seconds is not None)
