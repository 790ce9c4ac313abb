"""Recognises the mask functions of transformers that attention's options can stand for."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function

MaskFunction = Callable[..., Any]

PLAIN_FUNCTIONS = (causal_mask_function, bidirectional_mask_function)


class Rules(NamedTuple):
    causal: bool
    window: int
    document_numbers: Tensor | None  # Of each token, ascending from 0 in each sequence.


def _collect(function: Any, terms: list[tuple[str, Any]]) -> None:
    """Adds the factory's name and the variables of each function that must allow a pair."""
    if getattr(function, "__module__", None) != "transformers.masking_utils":
        terms.append(("", None))
        return
    name = function.__qualname__.split(".")[0]
    cells = function.__closure__ or ()
    variables = {key: cells[i].cell_contents for i, key in enumerate(function.__code__.co_freevars)}
    if name == "and_masks":
        for part in variables["mask_functions"]:
            _collect(part, terms)
        return
    terms.append((name, variables))
    if name == "remap_positions_for_packed_sequence":
        _collect(variables["mask_function"], terms)


def read_rules(function: MaskFunction) -> Rules | None:
    """None unless all of the function is understood."""
    if function in PLAIN_FUNCTIONS:
        return Rules(function is causal_mask_function, 0, None)
    terms: list[tuple[str, Any]] = []
    _collect(function, terms)
    found = dict(terms)
    if len(found) != len(terms):
        return None
    found.pop("bidirectional_mask_function", None)
    causal = found.pop("causal_mask_function", None) is not None
    window, numbers = 0, None
    if causal and "sliding_window_overlay" in found:
        window = found.pop("sliding_window_overlay")["sliding_window"]
        if window < 1:  # To attention, 0 is no window at all.
            return None
    elif "sliding_window_bidirectional_overlay" in found:
        window = found.pop("sliding_window_bidirectional_overlay")["sliding_window"] + 1
    if "packed_sequence_mask_function" in found:
        numbers = found.pop("packed_sequence_mask_function")["packed_sequence_mask"]
        found.pop("remap_positions_for_packed_sequence", None)  # It keeps a document's distances.
    return None if found else Rules(causal, window, numbers)
