"""Checks one peer against blksp on one workload, and times it."""

import gc
import importlib.metadata
import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

import blksp

from . import timing, workloads
from .results import OURS, Result
from .workload import Call, Converted, Setup

# Of the norm of a difference, over that of blksp's result. Peers may use TF32 for float32.
TOLERANCES = {torch.bfloat16: 2**-6, torch.float32: 2**-9}
DISTRIBUTIONS = (
    *("triton", "blksprs", "flash-attn-4", "nvidia-cudnn-frontend", "nvidia-cutlass-dsl"),
    *("fla-core", "sonic-moe", "transformers"),
)


def describe(setup: Setup) -> dict[str, Any]:
    """What every line of a run has in common."""
    versions = {OURS: blksp.__version__, "torch": str(torch.__version__)}
    for name in DISTRIBUTIONS:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    device = setup.device.type
    if device == "cuda":
        device = torch.cuda.get_device_name(setup.device)
        versions |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
    return {"device": device, "size": setup.size("full", "small"), "versions": versions}


def measure(setup: Setup, name: str, peer: str) -> Result:
    try:
        return _check_and_time(setup, name, peer)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name:
            return Result(name, peer, "skipped", reason=f"{error.name} is not installed")
        message = " ".join(str(error).split())[:300]
        return not_measured(name, peer, f"{type(error).__name__}: {message}")


def not_measured(name: str, peer: str, reason: str) -> Result:
    return Result(name, peer, "failed" if peer == OURS else "skipped", reason=reason)


def clean_up(device: torch.device) -> None:
    """Frees what a peer held. It raises if a fault has left the GPU unusable to this process."""
    if device.type == "cuda":
        gc.collect()
        timing.wait(device)
        torch.cuda.empty_cache()


def _check_and_time(setup: Setup, name: str, peer: str) -> Result:
    workload = workloads.by_name(setup)[name]
    with torch.set_grad_enabled(workload.has_backward):
        problem, expected = _problem_and_our_result(setup, name)
        call = workload.peers[peer](problem)
        is_checked = peer != OURS and peer not in workload.unchecked
        found = _first_result(call)
        difference, fault = _compare(found, expected) if is_checked else (None, None)
        del found
        method = setup.size(workload.method, timing.ONCE)
        ms = timing.milliseconds(call, method, setup.device)
    return Result(name, peer, "differs" if fault else "ok", ms, difference, fault)


@lru_cache(maxsize=1)
def _problem_and_our_result(setup: Setup, name: str) -> tuple[Any, list[Tensor]]:
    workload = workloads.by_name(setup)[name]
    blksp.utils.enable_validation()  # The last workload may have switched it off.
    torch.manual_seed(0)
    problem = workload.build()
    result = _first_result(workload.peers[OURS](problem))
    if not all(x.isfinite().all() for x in result):
        raise ArithmeticError("blksp's result is not finite")
    return problem, result


def _first_result(call: Call) -> list[Tensor]:
    result = call.convert(call(0)) if isinstance(call, Converted) else call(0)
    # blksp and blksprs each have a subclass, and the two do not mix.
    tensors = result if isinstance(result, tuple) else (result,)
    return [x.detach().as_subclass(Tensor) for x in tensors]


def _compare(found: list[Tensor], expected: list[Tensor]) -> tuple[float | None, str | None]:
    """The largest difference among the tensors, and what is wrong if anything is."""
    shapes, our_shapes = ([tuple(x.shape) for x in result] for result in (found, expected))
    if shapes != our_shapes:
        return None, f"its shapes are {shapes}, and blksp's {our_shapes}"
    largest, fault = 0.0, None
    for number, (theirs, ours) in enumerate(zip(found, expected, strict=True)):
        gap = (theirs.float() - ours.float()).norm()
        difference = float(gap / ours.float().norm()) if gap != 0 else 0.0
        if not math.isfinite(difference):
            return None, f"the relative difference of tensor {number} is {difference}"
        if difference > TOLERANCES.get(ours.dtype, 0):
            fault = f"the relative difference of tensor {number} is {difference:.2g}"
        largest = max(largest, difference)
    return largest, fault
