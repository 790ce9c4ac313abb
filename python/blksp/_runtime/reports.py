"""Kernels check indices, lengths, documents and pages, and the host reads their report."""

from collections.abc import Callable
from ctypes import byref
from typing import Any

import torch

from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import EarlierCallError, check, lib


def _take(device: Device, report: int) -> abi.BadIndex:
    bad = abi.BadIndex()
    check(lib.index_report_take(device.context, report, byref(bad)))
    return bad


def call_indexed(
    device: Device,
    name: str,
    validates: bool,
    function: Callable[..., int],
    arguments: tuple[Any, ...],
    *after_options: Any,
) -> None:
    """Makes a call that takes blksp_index_options. `name` is the index tensor's."""
    report = device.index_report() if validates and device.can_read_values else None
    options = abi.IndexOptions(0, torch.are_deterministic_algorithms_enabled(), report)
    device.call(function, *arguments, byref(options), *after_options)
    if report and (bad := _take(device, report)).found:
        raise IndexError(
            f"{name} holds {bad.value} at ({bad.batch}, {bad.row}, {bad.column}), which is out of "
            f"bounds: for dimension {bad.axis} it must be in [0, {bad.extent})"
        )


def check_bounds(device: Device, report: int) -> None:
    """Waits, and raises if a call has met a malformed length, document, page or end."""
    bad = _take(device, report)
    if not bad.found:
        return
    name, place = bad.operand.decode(), f"({bad.row}, {bad.column})"
    if name.endswith("lengths"):
        place = place if bad.row else f"{bad.column}"
        rule = "a length must not be negative, nor a first token negative or beyond its end"
    elif name == "ends":
        place, rule = f"{bad.column}", f"the ends must never decrease, and lie in [0, {bad.extent}]"
    elif name == "page_table":
        rule = "an entry that is used must be a page of k and v"
    else:
        rule = "the starts must begin at 0 and never decrease"
    fault = f"{name} holds {bad.value} at {place}, but {rule}"
    if device.waits:
        raise ValueError(fault)
    function = "grouped_matmul" if name == "ends" else "attention"
    raise EarlierCallError(f"an earlier call of {function} gave NaN: its {fault}")
