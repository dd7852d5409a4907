"""The sentences that answers are made of. Each is empty if the results do not support it."""

from collections.abc import Sequence
from dataclasses import dataclass

from explorer.analysis import launches, metrics, roofline
from explorer.analysis.ranking import comparable, rank, too_noisy
from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result

_NOUNS = ("kernel", "matrix", "plan", "batch", "Loop", "calls")  # a title that ends in one of these needs "the"


@dataclass(frozen=True)
class Timed:
    """A method that is ok and was timed."""

    result: Result
    method: MethodResult
    time: Time

    @property
    def title(self) -> str:
        """The method's title as it is written in the middle of a sentence."""
        title = self.method.title
        if title.startswith(("BLAS", "SciPy")):
            return title
        return f"{'the ' * title.endswith(_NOUNS)}{title[:1].lower()}{title[1:]}"

    @property
    def seconds(self) -> float:
        return max(self.time.median_s, 1e-9)

    @property
    def takes(self) -> str:
        return metrics.duration(self.time)

    @property
    def rate(self) -> str:
        return metrics.throughput(self.result, self.method)

    def is_much_slower(self, other: "Timed") -> bool:
        """Whether it is ranked slower than `other`, and by enough (20%) that an answer should explain why."""
        return rank(self.time, other.time).outcome == "slower" and self.seconds > 1.2 * other.seconds

    def compared_with(self, other: "Timed") -> str:
        """The ranking in words. Against a wall time, a device time is replaced by the time of a whole call."""
        time = comparable(self.time, other.time)
        words = rank(time, other.time).words
        return words if time is self.time else f"{words} from Python, where the call takes {metrics.duration(time)}"


def fastest_first(result: Result) -> list[Timed]:
    """The methods that are ok and were timed."""
    found = [Timed(result, method, method.time) for method in result.methods if method.status == "ok" and method.time]
    return sorted(found, key=lambda entry: entry.seconds)


def timed(result: Result, *names: str) -> Timed | None:
    """The fastest of the named methods, or of all."""
    return next((entry for entry in fastest_first(result) if not names or entry.method.name in names), None)


def library(result: Result) -> Timed | None:
    """The BLAS library's plain call, on either device."""
    return timed(result, "cublas", "blas")


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def against(first: Timed, second: Timed, where: str) -> str:
    """Compares two times: "4.9× slower than the 182 µs at 4096", if `where` is "at 4096"."""
    return rank(first.time, second.time).versus(f"the {second.takes} {where}")


def method_times(result: Result, job: str) -> str:
    """Lists every method's time. `job` opens the sentence: "For a million 3×3 products"."""
    if not (entries := fastest_first(result)):
        return ""
    best, *others = entries
    if not others:
        return f"{job}, {best.title} takes {best.takes}."
    rest, noisy = [], any(too_noisy(entry.time, best.time) for entry in others)
    for entry in others:
        same_clock = comparable(best.time, entry.time) is best.time
        words = rank(entry.time, best.time).words if same_clock else "including Python overhead"
        rest.append(f"{entry.title} at {entry.takes} ({words})")
    opening = "the lowest median is that of" if noisy else "the fastest method is"
    return f"{job}, {opening} {best.title}, at {best.takes}, followed by {listed(rest)}."


def against_peak(result: Result) -> str:
    """How close the fastest method comes to the device's peak."""
    best, limit = timed(result), result.limit
    if best is None or limit is None or result.work is None:
        return ""
    if limit.bound == "launch":
        return f"Even an empty call takes {units.seconds(limit.launch_s)}."
    share = roofline.seconds_at_peak(limit, result.work) / best.seconds
    reaches = f"the fastest method reaches {units.percent(min(share, 1))} of the"
    if limit.bound == "memory":
        if share > metrics.PEAK_NOISE:
            return "The job is memory-bound: the fastest method reaches the peak bandwidth, helped by the cache."
        rate = units.scaled(result.work.bytes / best.seconds, "B/s")
        return f"The job is memory-bound: at {rate}, {reaches} bandwidth of a plain copy."
    return f"The job is compute-bound: {reaches} FLOP/s of a large square gemm."


def against_numpy(result: Result) -> str:
    """Whether the GPU helps at all. Its times exclude the transfers, which often cost more than NumPy's whole job."""
    best, baseline = timed(result), result.baseline
    total = best and metrics.end_to_end(result, best.method)
    if not (best and baseline and total) or best.time.with_transfers:
        return ""
    total, call = max(total, best.seconds), best.time.call_s or best.seconds
    moved, resident = (rank(Time.of([seconds]), baseline.time).outcome for seconds in (total, call))
    if moved == "faster":
        verdict = "it helps either way"
    elif resident == "faster":
        verdict = f"it helps {'only ' * (moved != 'noisy')}if the arrays stay on the GPU"
    else:
        verdict = "the timings are too noisy to rank" if resident == "noisy" else "it does not help"
    job = f"In the run “{result.question.label}”, " if result.question else ""
    return (
        f"{job}NumPy on the CPU takes {metrics.duration(baseline.time)}. The GPU takes {best.takes}, or about "
        f"{units.seconds(total)} with transfers, so {verdict}."
    )


def from_python(loop: Timed | None, batched: Timed | None) -> str:
    """Compares wall times. Device time excludes Python's overhead, which is most of what a loop costs."""
    if not (loop and batched and loop.time.call_s and batched.time.call_s and batched.time.clock == "device"):
        return ""
    if loop.time.clock == "wall":  # too many launches to queue ahead of the GPU
        call = units.seconds(batched.time.call_s)
        return f"The loop's time includes Python overhead. With that overhead, the batched call takes {call}."
    return (
        f"Including Python overhead, the loop takes {units.seconds(loop.time.call_s)}, "
        f"and the batched call {units.seconds(batched.time.call_s)}."
    )


def launch_count(entry: Timed | None) -> int:
    """The number of launches, or 0 if they are not all known."""
    return launches.count(entry.method) if entry and not entry.method.kernels_note else 0


def kernel_name(entry: Timed | None) -> str:
    main = launches.main_kernel(entry.method) if entry else None
    return launches.short_name(main) if main else ""


def sizes(result: Result, *names: str) -> str:
    """Parameters of the run as a shape: 3000×3000."""
    values = [result.params[name] for name in names]
    return units.shape([n for value in values for n in (value if isinstance(value, list) else [value])])
