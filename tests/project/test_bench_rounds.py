"""The benchmarks' statistics, on made-up timings whose truth is known."""

import collections
import itertools
import random

import pytest
from bench.rounds import Estimate, mean_of, median_of, ratio_of, shuffled_rounds, trimmed_mean


def coverage(estimate, truth, trials=600):
    chance = random.Random(1)
    estimates = [estimate(chance) for _ in range(trials)]
    return sum(one.low <= truth <= one.high for one in estimates) / trials


@pytest.mark.parametrize(("count", "student"), [(2, 12.706), (6, 2.571), (11, 2.228), (61, 2.0)])
def test_the_interval_of_a_mean_is_students(count, student):
    variance = count * (count + 1) / 12
    mean = mean_of(range(count))
    assert mean.value == (count - 1) / 2
    assert mean.high - mean.value == pytest.approx(student * (variance / count) ** 0.5, rel=1e-3)


def test_the_interval_of_a_ratio_holds_the_truth_95_times_in_100():
    def estimate(chance):
        speeds = [chance.uniform(1, 2) for _ in range(8)]
        return ratio_of(*([s * chance.gauss(cost, 10) for s in speeds] for cost in (280, 200)))

    assert 0.92 < coverage(estimate, 1.4) < 0.98


def test_the_interval_of_a_median_has_the_ranks_of_the_sign_test():
    assert median_of(range(1, 6)) == Estimate(3)
    assert median_of(range(1, 7)) == (3.5, 1, 6)
    assert median_of(range(1, 101)) == (50.5, 40, 61)


def test_a_trimmed_mean_ignores_hiccups():
    assert trimmed_mean([900, 1, 2, 6, -900]) == 3


def test_a_verdict_needs_the_whole_interval_on_one_side():
    verdicts = [Estimate(2, 1, 3).verdict(limit) for limit in (0.9, 1.5, 2.5, 3)]
    assert verdicts == ["missed", "unclear", "unclear", "met"]
    assert mean_of([1]).verdict(100) == "unclear"


def test_rivals_take_every_place_in_a_round_equally_often():
    calls = itertools.count()
    rounds = shuffled_rounds(dict.fromkeys("abc", lambda: next(calls) % 3), count=3000)
    places = collections.Counter(place for one in rounds for place in one.items())
    assert len(places) == 9 and all(800 < times < 1200 for times in places.values())
    assert len(shuffled_rounds({"a": int}, seconds=0)) == 1
