"""A measurement, and what a workload's measurements say together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

OURS = "blksp"


@dataclass(frozen=True)
class Result:
    workload: str
    peer: str
    status: Literal["ok", "differs", "skipped", "failed"]
    ms: float | None = None
    difference: float | None = None  # From blksp's result, where that was checked and is finite.
    reason: str | None = None


@dataclass(frozen=True)
class Comparison:
    ms: float
    peer: str
    peer_ms: float

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.ms


def beside_best_peer(results: Sequence[Result]) -> Comparison | None:
    """None if a side is missing, or if results differ: either could be the wrong one."""
    times = {result.peer: result.ms for result in results if result.ms is not None}
    ours = times.pop(OURS, None)
    if ours is None or not times or any(result.status == "differs" for result in results):
        return None
    best = min(times, key=times.__getitem__)
    return Comparison(ours, best, times[best])
