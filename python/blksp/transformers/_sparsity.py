"""The setting that makes a dense model's attention sparse. It is kept in the configuration."""

from typing import Any

from torch import Tensor

from blksp import _numbers
from blksp.ops._select_blocks import select_blocks

_LOCAL_BLOCKS = 2  # A query may be the first of its block, and must still see those before it.


def setting_of(config: Any) -> dict[str, int] | None:
    return getattr(config, "blksp_attention", None)


def _read_setting(
    window: int | None, top: int | None, block_size: int, sink_tokens: int
) -> dict[str, int] | None:
    sinks = _numbers.integer("sink_tokens", sink_tokens)
    if window is not None and top is not None:
        raise ValueError(f"window is {window} and top is {top}, but only one may be given")
    if window is not None:
        return {"window": _numbers.integer("window", window, 1), "sink_tokens": sinks}
    if top is None:
        return None
    size = _numbers.block_size(block_size, "block_size")
    count = _numbers.integer("top", top, _LOCAL_BLOCKS - (-sinks // size))
    return {"top": count, "block_size": size, "sink_tokens": sinks}


def _has_full_attention(config: Any) -> bool:
    if not getattr(config, "is_causal", True):
        return False
    if kinds := getattr(config, "layer_types", None):
        return "full_attention" in kinds or "hybrid" in kinds
    return getattr(config, "sliding_window", None) is None


def sparsify_attention(
    model: Any,
    *,
    window: int | None = None,
    top: int | None = None,
    block_size: int = 64,
    sink_tokens: int = 4,
) -> None:
    """Gives a model of transformers blksp's attention, and makes its causal layers sparse.

    With `window`, a query sees that many keys up to its own, and the first `sink_tokens` of its
    sequence. With `top`, a block of queries sees that many blocks of keys: those of the sinks, its
    latest two, and the best others by `blksp.select_blocks`. With neither, it is dense again.

    A layer with a window, chunks or a selection of its own stays as it is.
    """
    setting = _read_setting(window, top, block_size, sink_tokens)
    configs = [
        layer.config
        for layer in model.modules()
        if getattr(layer, "is_causal", False) and hasattr(layer, "config")
    ]
    if setting and not any(_has_full_attention(config) for config in configs):
        raise ValueError(
            f"{type(model).__name__} has no causal layer that attends to all earlier tokens, so "
            "there is none to make sparse"
        )
    model.set_attn_implementation("blksp")
    if any(config._attn_implementation != "blksp" for config in configs):
        raise ValueError(f"{type(model).__name__} does not let its attention be replaced")
    for config in configs:
        config.blksp_attention = setting


def sparse_options(
    setting: dict[str, int], q: Tensor, k: Tensor, options: dict[str, Any]
) -> dict[str, Any]:
    """What to add to the `options` of a causal call of attention."""
    if "window" in setting:
        return {"window": setting["window"], "sink_tokens": setting["sink_tokens"]}
    if options.get("query_documents") is not None:
        raise NotImplementedError("top blocks cannot be chosen within packed sequences")
    size = setting["block_size"]
    selection = select_blocks(
        *(q, k, (size, size), setting["top"]),
        causal=True,
        local=_LOCAL_BLOCKS,
        sinks=-(-setting["sink_tokens"] // size),
        per_group=True,
        scale=options["scale"],
        key_lengths=options.get("key_lengths"),
    )
    return {"layout": selection}
