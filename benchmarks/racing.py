"""Timing in turns, so that a noisy machine slows all contenders alike."""

import statistics
import time
from collections.abc import Callable
from itertools import product

Work = Callable[[], object]
Rates = dict[str, list[float]]


def race(contenders: dict[str, tuple[Work, float]], rounds: int, unit: str | None) -> Rates:
    """Each contender comes with the amount that it gets through. The first round is not counted."""
    rates: Rates = {name: [] for name in contenders}
    for number, (name, (work, amount)) in product(range(rounds + 1), contenders.items()):
        started = time.perf_counter()
        work()
        rates[name] += [amount / (time.perf_counter() - started)] * bool(number)
    for name, values in rates.items():
        if name and unit:
            print(f"{name:32} {statistics.median(values):10.4g} {unit}")
    return rates


def seconds(works: dict[str, Work], rounds: int) -> dict[str, float]:
    """The median time of each, in turns."""
    rates = race({name: (work, 1) for name, work in works.items()}, rounds, unit=None)
    return {name: 1 / statistics.median(values) for name, values in rates.items()}


def fastest(works: dict[str, Work], rounds: int) -> str:
    times_s = seconds(works, rounds)
    return min(times_s, key=times_s.get)


def print_ratio(rates: Rates, ours: str, theirs: str) -> None:
    ratio = statistics.median(a / b for a, b in zip(rates[ours], rates[theirs], strict=True))
    print(f"{ours} is {ratio:.2f}× {theirs}")
