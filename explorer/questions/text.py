"""The sentences that answers are made of. Each is empty where the results do not support it."""

from collections.abc import Sequence
from dataclasses import dataclass

from explorer.analysis import launches, metrics
from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result

_THINGS = ("kernel", "matrix", "plan", "batch", "Loop", "calls")  # titles that end so need an article


@dataclass(frozen=True)
class Timed:
    """A method that is right, and was timed."""

    result: Result
    method: MethodResult
    time: Time

    @property
    def title(self) -> str:
        """As it is written within a sentence."""
        title = self.method.title
        if title.startswith(("BLAS", "SciPy")):
            return title
        return f"{'the ' * title.endswith(_THINGS)}{title[:1].lower()}{title[1:]}"

    @property
    def seconds(self) -> float:
        return max(self.time.median_s, 1e-9)

    @property
    def takes(self) -> str:
        return metrics.duration(self.time)

    @property
    def rate(self) -> str:
        return metrics.throughput(self.result, self.method)

    def ties(self, other: "Timed") -> bool:
        """Their spreads overlap. A few slow samples on a busy machine do not make a wide gap a tie."""
        return self.time.ties(other.time) and 1 / 1.5 < self.seconds / other.seconds < 1.5

    def like_for_like(self, other: "Timed") -> str:
        """What a ratio with the other's time has to add, where the clocks differ."""
        mine = self.time.beside(other.time)
        return "" if mine == self.time.median_s else f" from Python, where the call takes {units.seconds(mine)}"

    def pace(self, before: "Timed") -> str:
        if self.ties(before):
            return "a tie"
        return metrics.pace(before.seconds, max(self.time.beside(before.time), 1e-9)) + self.like_for_like(before)


def ranking(result: Result) -> list[Timed]:
    """Fastest first."""
    found = [Timed(result, method, method.time) for method in result.methods if method.status == "ok" and method.time]
    return sorted(found, key=lambda entry: entry.seconds)


def timed(result: Result, *names: str) -> Timed | None:
    """The fastest of the named methods, or of all."""
    return next((entry for entry in ranking(result) if not names or entry.method.name in names), None)


def library(result: Result) -> Timed | None:
    """The BLAS library's plain call, on either device."""
    return timed(result, "cublas", "blas")


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def against(first: Timed, second: Timed) -> str:
    """How long the first takes, compared with the second: "5.2× as long as", "a tie with", "71% of"."""
    ratio = first.seconds / second.seconds
    if first.ties(second) or 0.99 < ratio < 1.01:
        return "a tie with"
    if ratio < 1:
        return f"{units.percent(ratio)} of"
    return f"{units.times(ratio)} as long as" if ratio >= 1.5 else f"{units.percent(ratio - 1)} longer than"


def race(result: Result, job: str) -> str:
    """Every method's time. `job` opens the sentence: "For a million 3×3 products"."""
    if not (entries := ranking(result)):
        return ""
    best, *others = entries
    if not others:
        return f"{job}, {best.title} takes {best.takes}."
    tied = [entry.title for entry in others if entry.ties(best)]
    slower = [f"{entry.title} {entry.takes} ({_lag(best, entry)})" for entry in others if not entry.ties(best)]
    lead = f"{listed([best.title, *tied])} tie" if tied else f"the fastest is {best.title}"
    return f"{job}, {lead}, at {best.takes}{f'; then {listed(slower)}' if slower else ''}."


def _lag(best: Timed, entry: Timed) -> str:
    if best.like_for_like(entry):
        return "with Python's share"
    ratio = entry.seconds / best.seconds
    return f"{units.times(ratio)} as long" if ratio >= 1.5 else f"{units.percent(ratio - 1)} longer"


def nearness(result: Result) -> str:
    """How near the fastest method comes to the device's limit."""
    best, limit = timed(result), result.limit
    if best is None or limit is None:
        return ""
    if limit.bound == "launch":
        return f"Even a call that does next to nothing takes {units.seconds(limit.launch_s)}."
    share = limit.floor_s / best.seconds
    if limit.bound == "memory" and result.work:
        rate = units.scaled(result.work.bytes / best.seconds, "B/s")
        if share > 1.03:
            return "Memory is the limit, and the fastest reaches it; some of its writes even stay in the cache."
        return f"Memory is the limit: the fastest moves {rate}, {units.percent(min(share, 1))} of a plain copy's rate."
    return f"Arithmetic is the limit: that is {units.percent(min(share, 1))} of the rate of a large square gemm."


def beside_numpy(result: Result) -> str:
    """Whether the GPU helps at all: its times leave out the transfers, which often cost more than NumPy's whole job."""
    best, baseline = timed(result), result.baseline
    total = best and metrics.end_to_end(result, best.method)
    if not (best and baseline and total) or best.time.with_transfers:
        return ""
    numpy, total = baseline.time.median_s, max(total, best.seconds)
    if total < numpy:
        verdict = "it helps even with the transfers"
    elif (best.time.call_s or best.seconds) < numpy:
        verdict = "it helps only if the arrays stay on the card"
    else:
        verdict = "it does not help"
    job = f"In the run “{result.question.label}”, " if result.question else ""
    return (
        f"{job}NumPy on the CPU takes {metrics.duration(baseline.time)}. The GPU takes {best.takes}, or about "
        f"{units.seconds(total)} from host to host, so {verdict}."
    )


def from_python(loop: Timed | None, batched: Timed | None) -> str:
    """Device time hides the cost of Python's calls, which is most of what a loop costs its caller."""
    if not (loop and batched and loop.time.call_s and batched.time.call_s and batched.time.clock == "device"):
        return ""
    if loop.time.clock == "wall":  # too many launches to queue ahead of the GPU
        call = units.seconds(batched.time.call_s)
        return f"That loop's time includes Python's own cost. Counted so, the one call takes {call}."
    return (
        f"As Python sees it, the loop of {loop.result.params['batch']} takes {units.seconds(loop.time.call_s)}, "
        f"and the one call {units.seconds(batched.time.call_s)}."
    )


def launch_count(entry: Timed | None) -> int:
    """0 where they are not known in full."""
    return launches.count(entry.method) if entry and not entry.method.kernels_note else 0


def kernel_name(entry: Timed | None) -> str:
    main = launches.main_kernel(entry.method) if entry else None
    return launches.short_name(main) if main else ""


def sizes(result: Result, *names: str) -> str:
    """Parameters of the run as a shape: 3000×3000."""
    values = [result.params[name] for name in names]
    return units.shape([n for value in values for n in (value if isinstance(value, list) else [value])])
