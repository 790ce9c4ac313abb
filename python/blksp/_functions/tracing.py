"""The source text of a mask function, and of a score function with its derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from blksp._functions.arithmetic import as_bool, as_float
from blksp._functions.recording import record
from blksp._functions.values import ALL_INT32, FLOAT, INT, Body, Value

# The product of a position below this with a small number still fits 32 bits.
_MOST_SHORT_INDEX = 2**24


class Source(NamedTuple):
    """The texts of blksp_attention_functions, each empty if there is none."""

    mask: str = ""
    score: str = ""
    derivative: str = ""
    gradients: str = ""


def _indices(body: Body, most: int) -> list[Value]:
    return [Value(body, name, INT, (0, most)) for name in ("batch", "head", "query", "key")]


def _trace_mask(body: Body, function: Callable[..., Any], most: int) -> str:
    result = as_bool(record(body, function, _indices(body, most)))
    return "" if result.constant else "\n".join([*body.lines, f"return {result.text};"])


def _trace_score(body: Body, function: Callable[..., Any], most: int) -> tuple[str, str, str]:
    score = Value(body, "score", FLOAT)
    score.has_gradient = True
    result = as_float(record(body, function, [score, *_indices(body, most)]))
    if result is score:
        return "", "", ""
    lines, slopes = body.differentiate(result, "1.0f")
    slope = slopes.get("score", "0")
    derivative = ["return 1;"] if slope == "1.0f" else [*lines, f"return {slope};"]
    lines, found = body.differentiate(result, "gradient")
    additions = [
        x.element.replace("@", found[x.text]) for x in body.values if x.element and x.text in found
    ]
    forward = [*body.lines, f"return {result.text};"]
    return "\n".join(forward), "\n".join(derivative), "\n".join([*lines, *additions])


def trace(
    mask_mod: Callable[..., Any] | None,
    score_mod: Callable[..., Any] | None,
    device: torch.device,
    extents: Sequence[int],
) -> tuple[Source, list[Tensor]]:
    """Gives the text, and the tensors that it reads. `extents` are those of the four indices."""
    is_short = all(extent <= _MOST_SHORT_INDEX for extent in extents)
    most = _MOST_SHORT_INDEX if is_short else ALL_INT32[1]
    tensors: list[Tensor] = []
    mask = "" if mask_mod is None else _trace_mask(Body(tensors, device), mask_mod, most)
    score = () if score_mod is None else _trace_score(Body(tensors, device), score_mod, most)
    source = Source(mask, *score)
    tensors = [
        x if f"add_gradient{n}(" in source.gradients else x.detach() for n, x in enumerate(tensors)
    ]
    return source, [x.float() if x.dtype == torch.float64 else x for x in tensors]
