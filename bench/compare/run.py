"""The command `run`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import torch

from . import measure, table, timing, workloads
from .results import OURS, Result
from .worker import Worker, WorkerError
from .workload import Setup


def make_setup(device: str, small: bool) -> Setup:
    return Setup(torch.device(device), small or device == "cpu")


def choose(
    setup: Setup, patterns: Sequence[str], peers: Sequence[str] | None
) -> dict[str, list[str]]:
    """The names of the workloads that match, each with blksp and those of `peers` that it has."""
    known = workloads.by_name(setup)
    names = []
    for pattern in patterns or ["*"]:
        if not (matches := [name for name in known if fnmatchcase(name, pattern)]):
            raise ValueError(f"no workload matches {pattern!r}: see --list")
        names += matches
    for peer in peers or []:
        if not any(peer in workload.peers for workload in known.values()):
            raise ValueError(f"there is no peer {peer!r}: see --list")
    return {
        name: [peer for peer in known[name].peers if peers is None or peer in (OURS, *peers)]
        for name in names
    }


def run(setup: Setup, chosen: Mapping[str, list[str]], output: Path | None, limit: float) -> bool:
    """Whether blksp ran everywhere, and no result differed."""
    if setup.device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU: --device cpu runs small sizes without one")
    common = measure.describe(setup)
    everything = []
    with output.open("x") if output else nullcontext() as lines, closing(Worker(limit)) as worker:
        versions = ", ".join(f"{name} {version}" for name, version in common["versions"].items())
        print(f"{common['device']}, {common['size']} sizes; {versions}\n\n{table.HEADER}")
        for name, peers in chosen.items():
            method = setup.size(workloads.by_name(setup)[name].method, timing.ONCE)
            results = []
            for result in _measure_all(worker, setup, name, peers):
                results.append(result)
                if lines:
                    line = asdict(result) | {"method": method.name} | common
                    print(json.dumps(line), file=lines, flush=True)
            print(table.row(results), flush=True)
            everything += results
    print("", *table.notes(everything), sep="\n")
    return all(result.status in ("ok", "skipped") for result in everything)


def _measure_all(worker: Worker, setup: Setup, name: str, peers: list[str]) -> Iterator[Result]:
    ours = _measure(worker, setup, name, OURS)
    yield ours
    for peer in peers[1:]:
        if ours.status == "ok":
            yield _measure(worker, setup, name, peer)
        else:
            yield Result(name, peer, "skipped", reason="blksp did not run")


def _measure(worker: Worker, setup: Setup, name: str, peer: str) -> Result:
    try:
        result = worker.run(partial(measure.measure, setup, name, peer))
    except WorkerError as error:
        return measure.not_measured(name, peer, str(error))
    with suppress(WorkerError):  # The next peer then gets a new process.
        worker.run(partial(measure.clean_up, setup.device))
    return result
