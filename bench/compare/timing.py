"""How a call is timed."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, islice

import torch

FLUSH_BYTES = 256 << 20
FIRST_TIMED_DRAW = 2  # Draw 0 is checked, and draw 1 warms up.
WARM_LOOPS = 4


@dataclass(frozen=True)
class Method:
    """The median of `rounds` loops, each of at least `calls` calls and about `seconds`.

    With `seconds`, the call first runs for as long as WARM_LOOPS loops. The host's caches are then
    warm, and the GPU's clock has settled at what this call's power allows.
    """

    name: str
    rounds: int
    calls: int
    seconds: float = 0

    @property
    def draws(self) -> int:
        """Longer loops go round the timed ones."""
        return FIRST_TIMED_DRAW + self.rounds * self.calls


LOOP = Method("loop", rounds=3, calls=8, seconds=0.04)
STEP = Method("step", rounds=3, calls=1)
FLUSHED = Method("flushed", rounds=25, calls=1)
ONCE = Method("once", rounds=1, calls=1)


def wait(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(device)


def milliseconds(call: Callable[[int], object], method: Method, device: torch.device) -> float:
    call(FIRST_TIMED_DRAW - 1)
    timed = range(FIRST_TIMED_DRAW, method.draws)
    if method == FLUSHED and device.type == "cuda":
        return statistics.median(_between_events(call, timed, device))
    draws, calls = cycle(timed), method.calls
    warm = time.perf_counter() + WARM_LOOPS * method.seconds
    while time.perf_counter() < warm:
        each = _seconds_a_call(call, islice(draws, calls), device)
        calls = max(method.calls, math.ceil(method.seconds / each))
    loops = (_seconds_a_call(call, islice(draws, calls), device) for _ in range(method.rounds))
    return 1e3 * statistics.median(loops)


def _seconds_a_call(
    call: Callable[[int], object], draws: Iterable[int], device: torch.device
) -> float:
    numbers = list(draws)
    wait(device)
    began = time.perf_counter()
    for draw in numbers:
        call(draw)
    wait(device)
    return (time.perf_counter() - began) / len(numbers)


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
