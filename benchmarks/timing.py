"""Times several callables against each other, so that a busy machine slows them all alike."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")


def interleaved(
    contenders: Mapping[Name, Callable[[], object]], *, rounds: int = 20, seconds: float = 0.0
) -> dict[Name, float]:
    """The median seconds of a call to each, over at least `rounds` rounds and `seconds` in all.

    A round calls each once, in a new order. Two rounds before those warm up, and do not count.
    """
    times: dict[Name, list[float]] = {name: [] for name in contenders}
    for run in 2 * list(contenders.values()):
        run()
    shuffled = random.Random(0).sample
    deadline, done = time.perf_counter() + seconds, 0
    while done < rounds or time.perf_counter() < deadline:
        for name in shuffled(list(contenders), len(contenders)):
            start = time.perf_counter()
            contenders[name]()
            times[name].append(time.perf_counter() - start)
        done += 1
    return {name: statistics.median(samples) for name, samples in times.items()}
