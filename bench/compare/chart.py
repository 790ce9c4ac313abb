"""The command `chart`: the main jobs beside their best peers, as an SVG."""

import io
import json
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from .results import Comparison, Result, beside_best_peer

JOBS = {
    "select-video-b64": "Selected attention: video",
    "select-video-b64-train": "Selected attention: video, training",
    "select-prefill": "Selected attention: prefill",
    "select-tokens-train": "Selected attention: per token, training",
    "experts-fine": "Experts: 8 of 128",
    "experts-fine-train": "Experts: 8 of 128, training",
    "pruned-t16-d25": "Pruned layer: 25% kept, 16 tokens",
    "pruned-t256-d50": "Pruned layer: 50% kept, 256 tokens",
    "mesh-b3-n1": "Mesh: blocks of 3, 1 vector",
    "mesh-b3-n16": "Mesh: blocks of 3, 16 vectors",
}
STATUSES = {"wrong": "differs"}  # blksp-bench's word


def chart(paths: Sequence[Path], output: Path) -> None:
    title, bars = read(paths)
    if missing := [name for name in JOBS if name not in bars]:
        print(f"Left out, for want of a comparison: {', '.join(missing)}", file=sys.stderr)
    svg = _draw(title, bars)
    with output.open("x", encoding="utf-8") as file:
        file.write(svg)


def read(paths: Sequence[Path]) -> tuple[str, dict[str, Comparison]]:
    """A title, and each job's lowest ratio. Times are compared only within a file."""
    runs: dict[tuple[str, Path], list[Result]] = defaultdict(list)
    titles = set()
    for path in paths:
        for number, text in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            try:
                if text.strip() and (entry := _read_line(text)):
                    title, result = entry
                    titles.add(title)
                    runs[result.workload, path].append(result)
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{path}:{number} is no measurement: {error!r}") from error
    if len(titles) > 1:
        raise ValueError(f"the files mix {' and '.join(sorted(titles))}")
    bars = {}
    for name in JOBS:
        results = [runs[name, path] for path in paths]
        comparisons = [best for best in map(beside_best_peer, results) if best]
        if comparisons and not any(x.status == "differs" for run in results for x in run):
            bars[name] = min(comparisons, key=lambda best: best.ratio)
    if not bars:
        raise ValueError(f"the files have no times of blksp and a peer for {', '.join(JOBS)}")
    return titles.pop(), bars


def _read_line(text: str) -> tuple[str, Result] | None:
    line = json.loads(text)
    name = line["workload"]
    if name not in JOBS:
        return None
    # blksp-bench has other jobs under the same names, which it times without Python.
    is_from_bench = "backend" in line
    is_plain_cuda = (line.get("backend"), line.get("form", "plain")) == ("cuda", "plain")
    if is_from_bench and not (name.startswith("mesh") and is_plain_cuda):
        return None
    ms = line["gpu_ms" if is_from_bench else "ms"]
    if ms is not None and not ms > 0:
        raise ValueError(f"its time is {ms}")
    title = line["device"] + ("" if line["size"] == "full" else f" at {line['size']} sizes")
    return title, Result(name, line["peer"], STATUSES.get(line["status"], line["status"]), ms)


def _draw(title: str, bars: Mapping[str, Comparison]) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    ratios = [best.ratio for best in bars.values()]
    labels = [f"{x.ratio:.2f}: {x.ms:.3g} ms, {x.peer} {x.peer_ms:.3g}" for x in bars.values()]
    style = {"svg.fonttype": "none", "svg.hashsalt": "blksp", "text.parse_math": False}
    with matplotlib.rc_context(style):
        figure = Figure((9, 1.2 + 0.36 * len(bars)))
        axes = figure.subplots()
        colors = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
        axes.barh([JOBS[name] for name in bars], ratios, color=colors)
        for place, (ratio, label) in enumerate(zip(ratios, labels, strict=True)):
            end = max(ratio, 1), place  # Clear of the line at 1.
            axes.annotate(label, end, (5, 0), textcoords="offset points", va="center")
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=title, xlabel="The best peer's time over blksp's: above 1, blksp is faster")
        axes.set_xlim(0, 1.05 * max(*ratios, 1))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()
