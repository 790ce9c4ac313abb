"""How a call is timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

FLUSH_BYTES = 256 << 20
FIRST_TIMED_DRAW = 2  # Draw 0 is checked, and draw 1 warms up.


@dataclass(frozen=True)
class Method:
    """The median of `rounds` loops, each of `calls` calls."""

    name: str
    rounds: int
    calls: int

    @property
    def draws(self) -> int:
        return FIRST_TIMED_DRAW + self.rounds * self.calls


LOOP = Method("loop", rounds=3, calls=8)
HOST = Method("host", rounds=3, calls=2000)
STEP = Method("step", rounds=3, calls=1)
FLUSHED = Method("flushed", rounds=25, calls=1)
ONCE = Method("once", rounds=1, calls=1)


def wait(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(device)


def milliseconds(call: Callable[[int], object], method: Method, device: torch.device) -> float:
    call(FIRST_TIMED_DRAW - 1)
    draws = range(FIRST_TIMED_DRAW, method.draws)
    if method == FLUSHED and device.type == "cuda":
        return statistics.median(_between_events(call, draws, device))
    loops = (draws[first : first + method.calls] for first in range(0, len(draws), method.calls))
    return statistics.median(_by_the_clock(call, loop, device) for loop in loops)


def _by_the_clock(call: Callable[[int], object], draws: range, device: torch.device) -> float:
    wait(device)
    began = time.perf_counter()
    for draw in draws:
        call(draw)
    wait(device)
    return 1e3 * (time.perf_counter() - began) / len(draws)


def _between_events(
    call: Callable[[int], object], draws: range, device: torch.device
) -> list[float]:
    filler = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=device)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in draws]
    for draw, (before, after) in zip(draws, events, strict=True):
        filler.zero_()
        before.record()
        call(draw)
        after.record()
    wait(device)
    return [before.elapsed_time(after) for before, after in events]
