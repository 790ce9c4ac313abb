"""Products whose rows are grouped on the device."""

from ctypes import byref

import torch
from torch import Tensor

from blksp._operands import (
    FLOATS,
    autocast,
    check_dtype,
    check_rank,
    check_same_dtype,
    replayed,
    with_packed_rows,
)
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._runtime.reports import check_bounds
from blksp._switches import allows_tf32
from blksp.ops._dense_attention import read_counts
from blksp.ops._matmul import with_a_packed_axis


@Primitive
def _grouped_matmul(device: Device, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    c = a.new_empty(a.shape[0], b.shape[2])
    report = device.bounds_report()
    device.call(
        lib.grouped_matmul,
        device.input(with_packed_rows(a)),
        device.input(with_a_packed_axis(b)),
        device.input(ends),
        device.output(c),
        byref(abi.GroupedOptions(allow_tf32=allows_tf32(a), report=report)),
    )
    if report and device.waits:
        check_bounds(device, report)
    return c


@Primitive
def _grouped_sums(device: Device, a: Tensor, grad: Tensor, ends: Tensor, b: Tensor) -> Tensor:
    """a.T @ grad for each group: the gradient of b, of which only the shape and order count."""
    sums = torch.empty_like(b)
    device.call(
        lib.grouped_matmul_backward,
        *map(device.input, (with_packed_rows(a), b, ends, with_packed_rows(grad))),
        0.0,
        None,
        device.output(sums),
        byref(abi.GroupedOptions(allow_tf32=allows_tf32(a))),
    )
    return sums


@_grouped_matmul.gradient("a", "b", "ends")
def _matmul_gradient(call: Call, grad: Tensor) -> Gradients:
    grad = with_packed_rows(grad)
    return {
        "a": _grouped_matmul(grad, call.b.mT, call.ends) if "a" in call.needs else None,
        "b": _grouped_sums(call.a, grad, call.ends, call.b.detach()) if "b" in call.needs else None,
    }


@_grouped_sums.gradient("a", "grad", "ends")
def _sums_gradient(call: Call, of_sums: Tensor) -> Gradients:
    return {
        "a": _grouped_matmul(call.grad, of_sums.mT, call.ends) if "a" in call.needs else None,
        "grad": _grouped_matmul(call.a, of_sums, call.ends) if "grad" in call.needs else None,
    }


@replayed
def grouped_matmul(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """The rows of a from ends[e - 1] up to ends[e], times b[e]. Rows after the last group give 0.

    a is (M, K), b is (E, K, N) in either order, and `ends` has E integers on their device, which
    the host never reads. Ends that decrease or pass M raise an error. On a GPU the result is then
    NaN, and the error comes from a later call.
    """
    a, b = autocast(a), autocast(b)
    check_rank("a", a, 2)
    check_rank("b", b, 3)
    check_rank("ends", ends, 1)
    check_dtype("a", a, FLOATS)
    check_same_dtype("b", b, "a", a)
    if b.shape[:2] != (ends.shape[0], a.shape[1]):
        raise ValueError(
            f"b has shape {tuple(b.shape)}, but must have a matrix for each of the {ends.shape[0]} "
            f"ends, with a row for each of a's {a.shape[1]} columns"
        )
    result: Tensor = _grouped_matmul(a, b, read_counts("ends", ends, 1))
    return result
