"""bench/compare at small sizes. No test depends on how long a call takes."""

import json
import os
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch

import blksp as bs
from bench.compare import chart, run, table, timing, workloads
from bench.compare.__main__ import main
from bench.compare.measure import measure
from bench.compare.results import Result
from bench.compare.worker import Worker, WorkerError
from bench.compare.workload import Setup, Workload, backward, training
from bench.compare.workloads import selected

pytestmark = pytest.mark.filterwarnings("ignore:Sparse BSR", "ignore:flex_attention called")

SETUP = Setup(torch.device("cpu"), small=True)
WORKLOADS = workloads.by_name(SETUP)
QUICK = "select-prefill", "paged-16", "pruned-t16-d25", "host-linear"
CPU_PEERS = "reference", "dense", "dense-batched", "grouped_mm", "sdpa", "transformers", "blksprs"


@pytest.mark.parametrize("name", [*QUICK, "the others"])
def test_peers_agree_with_blksp(name, request, monkeypatch):
    names = [name]
    if name not in QUICK:
        if not request.config.getoption("--full"):
            pytest.skip("needs --full")
        pytest.importorskip("transformers")
        names = [name for name in WORKLOADS if name not in (*QUICK, "model-prefill")]
    monkeypatch.setitem(sys.modules, "blksprs", bs)  # The real one needs a GPU.
    for name in names:
        workload = WORKLOADS[name]
        peers = [peer for peer in workload.peers if peer in CPU_PEERS]
        if "flex" in workload.peers and name not in QUICK and not workload.has_backward:
            peers.append("flex")
        assert peers
        for peer in peers:
            result = measure(SETUP, name, peer)
            assert (result.status, result.reason) == ("ok", None), result
            assert result.difference < 2**-7


def test_the_command_reports_each_peer_and_keeps_old_files(tmp_path, capsys):
    path = tmp_path / "run.jsonl"
    arguments = ["run", "host-l*", "--peers=dense", "--device=cpu", f"--output={path}"]
    assert main(arguments) == 0
    written = path.read_text()
    ours, dense = map(json.loads, written.splitlines())
    assert [(x["peer"], x["status"]) for x in (ours, dense)] == [("blksp", "ok"), ("dense", "ok")]
    assert dense["difference"] < 2**-7
    assert (dense["device"], dense["size"]) == ("cpu", "small")
    assert dense["versions"]["torch"] == torch.__version__
    assert f"| {dense['ms'] / ours['ms']:.2f} |" in capsys.readouterr().out

    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "File exists" in capsys.readouterr().err
    assert path.read_text() == written


@pytest.mark.parametrize("arguments", [["selekt-*"], ["causal", "--peers=selekt"]])
def test_unknown_names_are_refused(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *arguments])
    assert "'selekt" in capsys.readouterr().err


def test_wrong_missing_and_failing_peers_are_reported(monkeypatch, capsys):
    class InProcess(Worker):
        def run(self, job):
            return job()

    peers = {
        "blksp": lambda x: lambda _: (x, x),
        "right": lambda x: lambda _: (x, x + 0),
        "wrong": lambda x: lambda _: (x, x * 1.01),
        "nan": lambda x: lambda _: (x, x * torch.nan),
        "short": lambda x: lambda _: (x, x[:1]),
        "missing": lambda x: __import__("no_such_peer"),
        "failing": lambda x: lambda _: 1 / 0,
    }
    workload = Workload("faults", lambda: torch.ones(4), peers)
    monkeypatch.setitem(WORKLOADS, "faults", workload)
    monkeypatch.setitem(WORKLOADS, "ours", replace(workload, peers={"blksp": peers["nan"]}))
    monkeypatch.setattr(run, "Worker", InProcess)

    assert main(["run", "faults", "--device=cpu", "--peers=missing,failing,right"]) == 0
    report = capsys.readouterr().out
    assert "missing skipped in faults: no_such_peer is not installed" in report
    assert "failing skipped in faults: ZeroDivisionError" in report
    for peer, reason in (("wrong", "1 is 0.01"), ("nan", "1 is nan"), ("short", "(1,)")):
        assert main(["run", "faults", "--device=cpu", f"--peers={peer}"]) == 1
        assert reason in capsys.readouterr().out.partition(f"{peer} differs in faults")[2]
    assert main(["run", "ours", "--device=cpu"]) == 1
    assert "blksp failed in ours: ArithmeticError" in capsys.readouterr().out


@pytest.mark.parametrize("form", [training, backward])
def test_gradients_are_checked(form, monkeypatch):
    peers = {
        "blksp": lambda p: lambda _: 2 * p.leaves[0],
        "column-major": lambda p: lambda _: 2 * p.leaves[0].T.contiguous().T,
        "half-the-gradient": lambda p: lambda _: p.leaves[0] + p.leaves[0].detach(),
    }
    workload = form(Workload("twice", lambda: SimpleNamespace(leaves=[torch.randn(3, 5)]), peers))
    monkeypatch.setitem(WORKLOADS, workload.name, workload)
    results = [measure(SETUP, workload.name, peer) for peer in list(peers)[1:]]
    assert [(x.status, x.difference) for x in results] == [("ok", 0), ("differs", 0.5)]


def test_the_prefill_is_sparse(request):
    if not request.config.getoption("--full"):
        pytest.skip("needs --full")
    pytest.importorskip("transformers")
    workload = WORKLOADS["model-prefill"]
    job = workload.build()
    with torch.no_grad():
        sparse, dense = (prepare(job)(0).float() for prepare in workload.peers.values())
        with_all_blocks = workload.peers["blksp"](job, top=5)(0).float()
    assert (with_all_blocks - dense).norm() < 2**-6 * dense.norm() < (sparse - dense).norm()


def test_the_worker_outlives_a_crash_and_a_hang():
    with closing(Worker(600)) as worker:
        with pytest.raises(WorkerError, match="status 3"):
            worker.run(partial(os._exit, 3))
        assert worker.run(os.getpid) == worker.run(os.getpid) != os.getpid()
    with pytest.raises(WorkerError, match="took more than"):
        Worker(0.01).run(partial(time.sleep, 600))


def test_each_timed_call_has_new_indices():
    seen = []
    timing.milliseconds(seen.append, timing.LOOP, SETUP.device)
    timed = range(timing.FIRST_TIMED_DRAW, timing.LOOP.draws)
    assert seen == [1, *islice(cycle(timed), len(seen) - 1)]

    shape = selected.Shape(1, 1, 1, keys=256, block=16, top=4)
    problem = selected.build(Setup(SETUP.device, small=False), shape)
    indices = problem.each_draw(lambda draw: str(draw.tolist()))
    assert len({indices(draw) for draw in {0, *seen}}) == timing.LOOP.draws


def test_the_ratio_is_to_the_fastest_peer_unless_one_differs():
    results = [Result("w", peer, "ok", ms, 0) for peer, ms in (("blksp", 2), ("a", 5), ("b", 3))]
    results.append(Result("w", "c", "skipped"))
    assert table.row(results) == "| `w` | 2 | b 3, a 5 | 0e+00 | 1.50 |"
    wrong = Result("w", "d", "differs", 9, 0.5)
    assert table.row([*results, wrong]).endswith("d 9 (differs from blksp) | 5e-01 |  |")


def write_lines(path, rows, time_field="ms", **fields):
    common = {"device": "A card", "size": "full", "status": "ok", **fields}
    lines = [{"workload": name, "peer": peer, time_field: ms, **common} for name, peer, ms in rows]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture
def runs(tmp_path):
    first = [("experts-fine", "blksp", 2), ("experts-fine", "grouped_mm", 4)]
    second = [("experts-fine", "blksp", 4), ("experts-fine", "sonicmoe", 3)]
    bench = [("mesh-b3-n1", "blksp", 1), ("mesh-b3-n1", "cusparse", 3)]
    bench += [("select-prefill", "blksp", 1), ("select-prefill", "not-from-python", 2)]
    return [
        write_lines(tmp_path / "first", first),
        write_lines(tmp_path / "second", second),
        write_lines(tmp_path / "bench", bench, "gpu_ms", backend="cuda"),
    ]


def test_the_chart_has_the_lowest_ratio_within_a_file(runs, tmp_path):
    assert {name for name in chart.JOBS if not name.startswith("mesh")} <= WORKLOADS.keys()
    _, bars = chart.read(runs)
    found = {name: (bar.peer, bar.ratio) for name, bar in bars.items()}
    assert found == {"experts-fine": ("sonicmoe", 0.75), "mesh-b3-n1": ("cusparse", 3)}

    other, rows = tmp_path / "other", [("experts-fine", "a", 1)]
    assert list(chart.read([*runs, write_lines(other, rows, status="differs")])[1]) == [
        "mesh-b3-n1"
    ]
    with pytest.raises(ValueError, match="mix A card and Another"):
        chart.read([*runs, write_lines(other, rows, device="Another")])
    other.write_text("\n{")
    with pytest.raises(ValueError, match="other:2 is no measurement"):
        chart.read([other])


def test_the_chart_is_drawn_into_a_new_file(runs, tmp_path):
    pytest.importorskip("matplotlib")
    arguments = ["chart", *map(str, runs), f"--output={tmp_path}/chart.svg"]
    assert main(arguments) == 0
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"A card", "0.75: 4 ms, sonicmoe 3", chart.JOBS["mesh-b3-n1"]} <= texts
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
