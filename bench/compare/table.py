"""The results as a Markdown table."""

from collections import defaultdict
from collections.abc import Sequence

from .results import OURS, Result, beside_best_peer

HEADER = (
    "| Workload | blksp, ms | Peers, ms | Difference | Ratio to the best |\n" + "|---" * 5 + "|"
)


def row(results: Sequence[Result]) -> str:
    """`results` are those of one workload, blksp's first."""
    ours, *peers = results
    timed = sorted((peer for peer in peers if peer.ms is not None), key=lambda peer: peer.ms or 0)
    differences = [peer.difference for peer in timed if peer.difference is not None]
    best = beside_best_peer(results)
    cells = (
        f"`{ours.workload}`",
        ours.status if ours.ms is None else f"{ours.ms:.4g}",
        ", ".join(f"{peer.peer} {peer.ms:.4g}{_remark(peer)}" for peer in timed),
        f"{max(differences):.0e}" if differences else "",
        f"{best.ratio:.2f}" if best else "",
    )
    return f"| {' | '.join(cells)} |"


def notes(results: Sequence[Result]) -> list[str]:
    """A line for each reason, with the workloads that it applies to."""
    workloads = defaultdict(list)
    for result in results:
        if result.status != "ok":
            workloads[result.peer, result.status, result.reason].append(result.workload)
    return [
        f"- {peer} {status} in {', '.join(names)}: {reason}"
        for (peer, status, reason), names in workloads.items()
    ]


def _remark(peer: Result) -> str:
    if peer.status == "differs":
        return f" (differs from {OURS})"
    return " (computes something else)" if peer.difference is None else ""
