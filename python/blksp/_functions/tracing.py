"""The source text of a mask function, and of a score function with its derivatives."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp._functions.arithmetic import as_bool, as_float
from blksp._functions.captures import find_captures
from blksp._functions.recording import record
from blksp._functions.values import ALL_INT32, FLOAT, INT, Body, Value

Function = Callable[..., Any] | None

_MOST_KNOWN = 1024
# The product of a position below this with a small number still fits 32 bits.
_MOST_SHORT_INDEX = 2**24


class Source(NamedTuple):
    """The texts of blksp_attention_functions, each empty if there is none."""

    mask: str = ""
    score: str = ""
    derivative: str = ""
    gradients: str = ""


_known: dict[Hashable, tuple[Source, list[int]]] = {}  # With the places of the captured tensors.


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


def _trace_anew(
    mask_mod: Function, score_mod: Function, device: torch.device, most: int
) -> tuple[Source, list[Tensor], bool]:
    """Gives the text, the tensors that it reads, and whether it depends on their values."""
    tensors: list[Tensor] = []
    of_mask, of_score = Body(tensors, device), Body(tensors, device)
    mask = "" if mask_mod is None else _trace_mask(of_mask, mask_mod, most)
    score = () if score_mod is None else _trace_score(of_score, score_mod, most)
    return Source(mask, *score), tensors, of_mask.depends_on_values or of_score.depends_on_values


def _trace_once(
    mask_mod: Function, score_mod: Function, device: torch.device, most: int
) -> tuple[Source, list[Tensor]]:
    problem = mask_mod, score_mod, device, most
    captures = None if is_dynamo_compiling() else find_captures(*problem)
    if captures is not None and (known := _known.get(captures.key)):
        return known[0], [captures.tensors[place] for place in known[1]]
    source, tensors, depends_on_values = _trace_anew(*problem)
    if captures is not None and not depends_on_values:
        places = {id(x): place for place, x in enumerate(captures.tensors)}
        after = find_captures(*problem)  # The functions may have changed what they capture.
        if after and after.key == captures.key and all(id(x) in places for x in tensors):
            if len(_known) >= _MOST_KNOWN:
                _known.clear()
            _known[captures.key] = source, [places[id(x)] for x in tensors]
    return source, tensors


def trace(
    mask_mod: Function, score_mod: Function, device: torch.device, extents: Sequence[int]
) -> tuple[Source, list[Tensor]]:
    """Gives the text, and the tensors that it reads. `extents` are those of the four indices."""
    is_short = all(extent <= _MOST_SHORT_INDEX for extent in extents)
    most = _MOST_SHORT_INDEX if is_short else ALL_INT32[1]
    source, tensors = _trace_once(mask_mod, score_mod, device, most)
    tensors = [
        x.detach() if x.requires_grad and f"add_gradient{n}(" not in source.gradients else x
        for n, x in enumerate(tensors)
    ]
    return source, [x.float() if x.dtype == torch.float64 else x for x in tensors]
