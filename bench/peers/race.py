"""Checks contenders, and times them in turns."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .machine import wait_for_idle_threads
from .results import Timing

Array = NDArray[Any]

# The largest error allowed in any one value, as a share of a typical value.
EXACT = 1e-4
ROUNDED = 0.05  # after a rounding to 8 bits in blocks, or to 16 bits
COARSE = 0.2  # after a rounding to 7 or 8 bits with one scale for a whole row or vector

SAMPLE_SECONDS = 0.003


class Skipped(Exception):
    """A peer or a case cannot run here, for the reason given."""


@dataclass
class Contender:
    family: str
    name: str
    interface: str
    run: Callable[[int, int], float]  # from a first turn and a number of calls to their seconds
    answer: Callable[[], Any] = lambda: None  # at turn 0
    tolerance: float = EXACT
    pool: str = "OpenMP"  # whose threads it runs on
    operations: int = 1  # in one call
    error: float = 0


class Feed:
    """Hands out turns, each of which picks a call's table and ids."""

    most_calls = 1 << 14  # in one sample
    warming_calls = 1  # the fewest before one

    def take(self, calls: int) -> int:
        """Readies the inputs of so many calls, and returns the first one's turn."""
        return 0


def python_loop(
    family: str,
    name: str,
    interface: str,
    call: Callable[..., Any],
    arguments: Sequence[tuple[Any, ...]],
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    **options: Any,
) -> Contender:
    """A contender that calls a function with each turn's arguments."""

    def run(first: int, calls: int) -> float:
        turns = [arguments[turn % len(arguments)] for turn in range(first, first + calls)]
        with context():
            start = time.perf_counter()
            for turn in turns:
                call(*turn)
            return time.perf_counter() - start

    def answer() -> Any:
        with context():
            return call(*arguments[0])

    return Contender(family, name, interface, run, answer, **options)


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def fault_of(contender: Contender, expected: Array, typical: float) -> str | None:
    """Records a contender's error, and says what is wrong with its answer, if anything."""
    answer = contender.answer()
    if hasattr(answer, "double"):  # NumPy lacks some of PyTorch's types
        answer = answer.double().numpy()
    got = np.asarray(answer, np.float64).ravel()
    if got.size != expected.size:
        return f"{got.size} values, not {expected.size}"
    errors = np.abs(got - expected.ravel())
    contender.error = root_mean_square(errors) / typical
    at = int(np.argmax(errors))  # the first NaN, if there is one
    if errors[at] <= contender.tolerance * typical:
        return None
    return f"value {at} is {got[at]:.9g}, not {expected.flat[at]:.9g}"


def seconds_a_call(contender: Contender, feed: Feed, calls: int) -> float:
    return contender.run(feed.take(calls), calls) / calls


def race(
    contenders: Sequence[Contender], feed: Feed, rounds: int, seconds: float = SAMPLE_SECONDS
) -> list[Timing]:
    """Gives each contender a sample of about `seconds` in each round."""
    samples: list[list[float]] = [[] for _ in contenders]
    pool = None
    for _ in range(1 + rounds):  # the first round only finds how many calls make a sample
        for contender, taken in zip(contenders, samples, strict=True):
            if contender.pool != pool:
                wait_for_idle_threads()
                pool = contender.pool
            estimate = min(taken, default=seconds)
            calls = max(1, min(round(seconds / estimate), feed.most_calls))
            if estimate < 5 * seconds:  # wakes its threads, and brings a warm table back to cache
                seconds_a_call(contender, feed, max(calls // 2, feed.warming_calls))
            taken.append(seconds_a_call(contender, feed, calls))
    return [summarise(each, taken[1:]) for each, taken in zip(contenders, samples, strict=True)]


def summarise(contender: Contender, samples: list[float]) -> Timing:
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(
        contender.family,
        contender.name,
        contender.interface,
        median / contender.operations,
        (high - low) / median,
        contender.error,
    )
