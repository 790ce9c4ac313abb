"""The numbers that a traced function computes for one pair, and the lines of source that do so."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from blksp._operands import ANY, check_dtype
from blksp._runtime import abi
from blksp._runtime.torch_internals import as_constant

Bounds = tuple[int, int]

BOOL, INT, FLOAT = range(3)  # Each is promoted to the next.
ALL_INT32: Bounds = (-(2**31), 2**31 - 1)
ALL_INT64: Bounds = (-(2**63), 2**63 - 1)
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103


def refuse(what: str) -> NotImplementedError:
    return NotImplementedError(f"a mask or score function cannot use {what}")


def kind_of(dtype: torch.dtype) -> int:
    return BOOL if dtype == torch.bool else FLOAT if dtype.is_floating_point else INT


def bounds_of(dtype: torch.dtype) -> Bounds:
    if kind_of(dtype) != INT:
        return 0, 1
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def integer_type(*all_bounds: Bounds) -> str:
    """Integers are exact, as in int64, but take 32 bits where their bounds allow."""
    fit = all(low >= ALL_INT32[0] and high <= ALL_INT32[1] for low, high in all_bounds)
    return "int" if fit else "i64"


class Value:
    """`text` is a variable or a literal. `constant` is None unless it is the latter."""

    def __init__(self, body: Body, text: str, kind: int, bounds: Bounds = (0, 1)) -> None:
        self.body = body
        self.text = text
        self.kind = kind
        self.bounds = bounds  # Of a bool or an integer.
        self.constant: float | None = None
        # What the gradient passes on to, each with its share. In that, "@" is this one's gradient.
        self.sources: list[tuple[Value, str]] = []
        self.has_gradient = False
        self.element = ""  # If it is read from a tensor, the call that adds "@" to its gradient.


class Body:
    """One function's lines. `tensors` is the table that it shares with the other function."""

    def __init__(self, tensors: list[Tensor], device: torch.device) -> None:
        self.tensors = tensors
        self.device = device
        self.lines: list[str] = []
        self.values: list[Value] = []
        self.depends_on_values = False  # Of a tensor, so the next trace may give other lines.

    def emit(
        self,
        kind: int,
        expression: str,
        bounds: Bounds = (0, 1),
        sources: Sequence[tuple[Value, str]] = (),
    ) -> Value:
        """In a share of `sources`, "$" is the new value."""
        if bounds[0] < ALL_INT64[0] or bounds[1] > ALL_INT64[1]:
            bounds = ALL_INT64
        value = Value(self, f"v{len(self.values)}", kind, bounds)
        type_name = ("bool", integer_type(bounds), "float")[kind]
        self.lines.append(f"{type_name} {value.text} = {expression};")
        self.values.append(value)
        if kind == FLOAT:
            value.sources = [
                (x, share.replace("$", value.text)) for x, share in sources if x.has_gradient
            ]
            value.has_gradient = len(value.sources) > 0
        return value

    def constant(self, number: Any) -> Value:
        if isinstance(number, bool):
            value = Value(self, "true" if number else "false", BOOL, (int(number), int(number)))
        elif isinstance(number, (int, Integral)):
            number = operator.index(number)
            if not ALL_INT64[0] <= number <= ALL_INT64[1]:
                raise refuse(f"{number}, which is no int64")
            text = f"({number + 1} - 1)" if number < 0 else f"{number}"  # -2^63 is no literal.
            value = Value(self, text, INT, (number, number))
        elif isinstance(number, (float, Real)):
            number = as_constant(float(number))
            value = Value(self, _float_literal(number), FLOAT)
        else:
            raise refuse(f"a {type(number).__name__} as a number")
        value.constant = number
        return value

    def read(self, tensor: Tensor, indices: Sequence[Value]) -> Value:
        if tensor.dim() > abi.MAX_RANK:
            raise refuse(f"a tensor of {tensor.dim()} dimensions: the most is {abi.MAX_RANK}")
        check_dtype("a captured tensor", tensor, ANY)
        if tensor.device != self.device:
            if tensor.dim() == 0 and tensor.is_cpu and not tensor.requires_grad:
                self.depends_on_values = True
                return self.constant(tensor.item())
            raise ValueError(
                f"a captured tensor is on {tensor.device}, but must be on {self.device}"
            )
        number = self._number_of(tensor)
        places = [f"(int){index.text}" for index in indices]
        call = f"tensor{number}({', '.join(places)})"
        value = self.emit(kind_of(tensor.dtype), call, bounds_of(tensor.dtype))
        if tensor.requires_grad:
            value.has_gradient = True
            value.element = f"add_gradient{number}({', '.join(['@', *places])});"
        return value

    def _number_of(self, tensor: Tensor) -> int:
        for number, known in enumerate(self.tensors):
            if known is tensor:
                return number
        if len(self.tensors) == abi.MAX_FUNCTION_TENSORS:
            raise refuse(f"more than {abi.MAX_FUNCTION_TENSORS} tensors, with those of the other")
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def differentiate(self, result: Value, seed: str) -> tuple[list[str], dict[str, str]]:
        """Reverse mode. Gives the lines, and the gradient of each variable that has one."""
        lines, gradients = list(self.lines), {result.text: seed}
        for value in reversed(self.values):
            if value.text not in gradients:
                continue
            for source, share in value.sources:
                term = share.replace("@", gradients[value.text])
                if source.text in gradients:
                    term = f"{gradients[source.text]} + ({term})"
                if term != gradients[value.text]:
                    lines.append(f"float g{len(lines)} = {term};")
                    term = f"g{len(lines) - 1}"
                gradients[source.text] = term
        return lines, gradients


def _float_literal(number: float) -> str:
    if math.isnan(number):
        return "NOT_A_NUMBER"
    if abs(number) >= _FLOAT_OVERFLOW:
        return "PLUS_INFINITY" if number > 0 else "MINUS_INFINITY"
    return "0.0f" if abs(number) < 2.0**-149 else f"({number!r}f)"
