"""The one rule for ties: times are judged by their medians, and by how well the medians are known."""

import numpy as np
import pytest

from explorer.analysis.ranking import comparable, median_interval, rank, too_noisy
from explorer.core.records import Time


def noisy(median, sigma, count, seed=0):
    """Log-normal samples, scaled to have exactly this median."""
    samples = np.random.default_rng(seed).lognormal(0, sigma, count)
    return Time.of(list(median * samples / np.median(samples)))


def test_touching_spreads_are_no_tie():
    fast, slow = noisy(258e-6, 0.25, 101), noisy(370e-6, 0.25, 101, seed=1)
    assert fast.high_s > slow.low_s
    assert (rank(fast, slow).words, rank(slow, fast).words) == ("1.43× faster", "1.43× slower")


@pytest.mark.parametrize("count", [3, 5, 15, 60])
def test_a_wide_gap_on_a_busy_machine_is_never_a_tie(count):
    pairs = [(noisy(6e-3, 1.0, count, seed), noisy(22e-3, 1.0, count, seed + 100)) for seed in range(50)]
    assert {rank(*pair).outcome for pair in pairs} <= {"faster", "noisy"}


def test_more_samples_settle_a_noisy_pair():
    few, many = ((noisy(6e-3, 1.0, count), noisy(22e-3, 1.0, count, seed=1)) for count in (7, 200))
    assert (too_noisy(*few), rank(*few).words) == (True, "too noisy to rank")
    assert (too_noisy(*many), rank(*many).outcome) == (False, "faster")


def test_a_ratio_of_noisy_samples_is_a_range():
    assert rank(Time.of([0.9, 1, 4]), Time.of([200, 416, 900])).words == "50× to 1,000× faster"
    assert rank(Time.of([0.99, 1, 1.01]), Time.of([410, 416, 420])).words == "416× faster"


@pytest.mark.parametrize(("ratio", "words"), [(1, "a tie"), (1.029, "a tie"), (0.972, "a tie"), (1.04, "1.04× slower")])
def test_medians_within_three_percent_tie(ratio, words):
    assert rank(noisy(ratio, 0.01, 50), noisy(1, 0.01, 50, seed=1)).words == words


def test_medians_that_agree_by_chance_are_no_tie():
    assert too_noisy(Time.of([0.3, 1, 3]), Time.of([0.4, 1.01, 5]))


def test_equally_fast_methods_are_rarely_ranked():
    rng = np.random.default_rng(0)
    outcomes = [rank(*(Time.of(list(rng.lognormal(0, 0.3, 20))) for _ in "ab")).outcome for _ in range(400)]
    assert outcomes.count("faster") + outcomes.count("slower") <= 20


@pytest.mark.parametrize("count", [5, 9, 15, 200])
def test_the_interval_holds_the_true_median_about_95_times_in_100(count):
    intervals = [median_interval(Time.of(list(row))) for row in np.random.default_rng(0).lognormal(size=(1000, count))]
    assert 920 <= sum(low <= 1 <= high for low, _, high in intervals) <= 980


def test_zero_times_and_missing_samples_can_be_ranked():
    assert rank(Time.of([0.0]), Time.of([0.0])).outcome == "tie"
    assert rank(Time(median_s=1, low_s=0.9, high_s=1.1, samples_s=()), Time.of([2.0])).words == "2× faster"


def test_device_time_is_compared_with_wall_time_only_as_a_whole_call():
    on_device, on_wall = Time.of([1e-6], clock="device", call_s=4e-5), Time.of([1e-2], call_s=2e-2)
    assert comparable(on_device, on_wall).median_s == 4e-5
    assert comparable(on_device, on_device) is on_device
    assert comparable(on_wall, on_device) is on_wall
