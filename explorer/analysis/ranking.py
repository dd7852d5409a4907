"""The one rule for whether a time is faster than another, slower, tied with it, or too noisy to rank."""

import math
from dataclasses import dataclass
from typing import Literal

from explorer.core import units
from explorer.core.records import Time

TIE = 1.03  # medians within this factor can swap places from one run to the next
PRECISE = 1.25  # a ratio that is known to within this factor is stated as one number
_SHORTEST_S = 1e-9  # keeps the ratios finite when a time is zero

Rank = Literal["faster", "slower", "tie", "noisy"]


@dataclass(frozen=True)
class Ranking:
    """How a time compares with a reference time. `rank` makes it."""

    outcome: Rank
    words: str  # "1.8× slower", "90× to 1,200× faster", "a tie" or "too noisy to rank"

    def versus(self, name: str) -> str:
        """The words followed by the reference's name: "1.8× slower than cuBLAS"."""
        opening = {"tie": "tied with", "noisy": "too noisy to rank against"}.get(self.outcome, f"{self.words} than")
        return f"{opening} {name}"


def rank(time: Time, reference: Time) -> Ranking:
    """Compares two times by their medians, and by how well those medians are known.

    Medians within 3% tie, unless their ratio is uncertain by more than 25%. Medians further apart are ranked if
    their confidence intervals do not overlap, and a ratio that is uncertain by more than 25% is given as a range.
    Anything else is too noisy to rank.
    """
    (fast_low, fast, fast_high), (slow_low, slow, slow_high) = sorted(
        map(median_interval, (time, reference)), key=lambda interval: interval[1]
    )
    least, ratio, most = slow_low / fast_high, slow / fast, slow_high / fast_low
    precise = max(ratio / least, most / ratio) <= PRECISE
    estimated = time.estimate or reference.estimate
    if ratio <= TIE and precise:
        return Ranking("tie", "an estimated tie" if estimated else "a tie")
    if ratio <= TIE or least <= 1:
        return Ranking("noisy", "too noisy to rank")
    outcome: Rank = "faster" if time.median_s < reference.median_s else "slower"
    factor = _factor(ratio) if precise else f"{_factor(least)} to {_factor(most)}"
    return Ranking(outcome, f"{'about ' * estimated}{factor} {outcome}")


def too_noisy(time: Time, reference: Time) -> bool:
    """Whether more samples are needed before the two times can be ranked or called a tie."""
    return rank(time, reference).outcome == "noisy"


def median_interval(time: Time) -> tuple[float, float, float]:
    """The median between the ends of its 95% confidence interval, as (low, median, high).

    The ends are order statistics, which assume nothing about the distribution. With fewer than eight samples they
    are the extremes, so a single sample is taken at its face value.
    """
    samples = sorted(time.samples_s) or [time.low_s, time.high_s]
    outside = max(0, int((len(samples) - 1.96 * math.sqrt(len(samples))) / 2))
    low, high = min(samples[outside], time.median_s), max(samples[-1 - outside], time.median_s)
    return max(low, _SHORTEST_S), max(time.median_s, _SHORTEST_S), max(high, _SHORTEST_S)


def comparable(time: Time, other: Time) -> Time:
    """Returns `time` in a form comparable with `other`: a whole call's wall time, if only `other` is wall time."""
    return Time.of([time.call_s]) if (time.clock, other.clock) == ("device", "wall") and time.call_s else time


def _factor(ratio: float) -> str:
    """Near 1 a ratio needs a third digit: 1.05×."""
    return f"{units.figure(ratio)}×" if ratio < 1.5 else units.times(ratio)
