"""Times two ways to do one job."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

# Takes one sample, in seconds for one operation.
Turn = Callable[[], float]


class Comparison(NamedTuple):
    """Microseconds for one operation."""

    ours: float
    ours_p99: float
    stock: float | None


def timed(operation: Callable[[], object], count: int = 1) -> float:
    """The seconds for each of `count` calls."""
    start = time.perf_counter()
    for _ in range(count):
        operation()
    return (time.perf_counter() - start) / count


def compare(turns: int, ours: Turn, stock: Turn | None) -> Comparison:
    """The sides alternate in going first, after a tenth as many turns to warm up."""
    sides = [ours, stock] if stock else [ours]
    samples: dict[Turn, list[float]] = {side: [] for side in sides}
    for turn in range(-math.ceil(turns / 10), turns):
        for side in sides:
            seconds = side()
            if turn >= 0:
                samples[side].append(seconds * 1e6)
        sides.reverse()

    def percentile(side: Turn, percent: int) -> float:
        return sorted(samples[side])[turns * percent // 100]

    return Comparison(percentile(ours, 50), percentile(ours, 99), stock and percentile(stock, 50))
