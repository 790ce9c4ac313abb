"""A model's mask as attention's options, so that nothing is stored for each pair of tokens."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from blksp._runtime.torch_internals import map_instances, untraced
from blksp.transformers._mask_functions import PLAIN_FUNCTIONS, MaskFunction, Rules, read_rules
from blksp.transformers._sparsity import setting_of


@dataclass(eq=False)
class Mask:
    """Stands for eager attention's additive mask, and becomes it if a model computes with it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    causal: bool = False
    window: int = 0
    key_lengths: Tensor | None = None  # The first valid key and the end, of each sequence.
    documents: Tensor | None = None
    hidden: Tensor | None = None  # What the others cannot say.
    is_local: bool = False  # The layer has a window or chunks of its own.
    is_understood: bool = True  # Otherwise `hidden` is all of it.
    is_made_sparse: bool = False

    ndim: ClassVar[int] = 4

    def dim(self) -> int:
        return self.ndim

    def fits(self, queries: int, keys: int) -> bool:
        """Whether its options mean the same for these counts."""
        if self.causal or self.window or self.documents is not None or not self.is_understood:
            return (queries, keys) == self.shape[2:]
        return keys == self.shape[3] or self.key_lengths is None

    def to(self, *arguments: Any, **keywords: Any) -> "Mask":
        like = torch.empty(0, dtype=self.dtype, device=self.device).to(*arguments, **keywords)
        tensors: Any = {
            name: x.to(like.device) for name, x in vars(self).items() if torch.is_tensor(x)
        }
        return replace(self, dtype=like.dtype, device=like.device, **tensors)

    def additive(self) -> Tensor:
        if self.is_made_sparse:
            raise NotImplementedError(
                "this model computes with its attention mask, so it cannot be made sparse"
            )
        query, key = (torch.arange(count, device=self.device) for count in self.shape[2:])
        first, end = (
            (0, len(key)) if self.key_lengths is None else self.key_lengths.T[..., None, None, None]
        )
        distance = query[:, None] + (end - len(query)) - key
        hidden = ((key < first) | (key >= end)).expand(self.shape)
        if self.causal:
            hidden = hidden | (distance < 0)
        if self.window:
            hidden = hidden | (distance.abs() >= self.window)
        if self.documents is not None:
            numbers = torch.searchsorted(self.documents, key.repeat(self.shape[0], 1), right=True)
            hidden = hidden | (numbers[:, None, :, None] != numbers[:, None, None, :])
        if self.hidden is not None:
            hidden = hidden | self.hidden
        zeros = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        return zeros.masked_fill(hidden, torch.finfo(self.dtype).min)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        arguments, keywords = map_instances(Mask, Mask.additive, (arguments, keywords or {}))
        return function(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"'Mask' object has no attribute {name!r}")
        return getattr(self.additive(), name)


def _operator(name: str) -> Callable[..., Any]:
    return lambda mask, *others: getattr(mask.additive(), name)(*others)


for _name in (
    "getitem",
    "add",
    "radd",
    "sub",
    "rsub",
    "mul",
    "rmul",
    "truediv",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
):
    setattr(Mask, f"__{_name}__", _operator(f"__{_name}__"))


def lengths_and_holes(valid: Tensor, end: Tensor | int | None) -> tuple[Tensor, Tensor]:
    """For each row of valid keys its first and its `end`, and the others that lie between them.

    Without `end`, a row ends after its last valid key.
    """
    key = torch.arange(valid.shape[1], device=valid.device)
    ends = (valid * (key + 1)).amax(1) if end is None else key.new_zeros(len(valid)) + end
    firsts = torch.where(valid, key, len(key)).amin(1).minimum(ends)
    holes = ~valid & (key >= firsts[:, None]) & (key < ends[:, None])
    return torch.stack([firsts, ends], 1).int(), holes[:, None, None]


def _starts(numbers: Tensor) -> Tensor:
    count = numbers.shape[1] if is_tracing(numbers) else int(numbers.max()) + 1
    wanted = torch.arange(count + 1, device=numbers.device).repeat(len(numbers), 1)
    return torch.searchsorted(numbers, wanted, out_int32=True)


def _can_place(rules: Rules, end: Tensor | int, keys: int, is_packed_alone: bool) -> bool:
    """Attention aligns the last query with the last valid key, and has documents or lengths."""
    if rules.document_numbers is not None:
        return is_packed_alone
    if isinstance(end, Tensor):  # In a static cache, which has room for the queries.
        return rules.causal or not rules.window
    return 0 <= end <= keys if rules.causal else end == keys or not rules.window


def create_mask(**arguments: Any) -> Mask:
    """As `AttentionMaskInterface` calls it, once for each kind of layer in a forward."""
    given = arguments.get("attention_mask")
    if isinstance(given, Mask):  # generate() has made it ahead, for a static cache.
        return given
    function = arguments.setdefault("mask_function", masking_utils.causal_mask_function)
    is_traceable = function in PLAIN_FUNCTIONS  # torch.compile cannot look into a closure.
    return (_create if is_traceable else _create_untraced)(**arguments)


def _create(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Tensor | int = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    config: Any = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    **_: Any,
) -> Mask:
    mask = Mask((batch_size, 1, q_length, kv_length), dtype, torch.device(device))
    mask.is_local = local_size is not None
    rules = read_rules(mask_function)
    mask.is_made_sparse = (
        bool(setting_of(config)) and not mask.is_local and (not rules or rules.causal)
    )
    end = q_offset + q_length - kv_offset  # After the last query's own key.
    is_packed_alone = attention_mask is None and q_length == kv_length
    if rules is None or not _can_place(rules, end, kv_length, is_packed_alone):
        extents = batch_size, q_length, kv_length, q_offset, kv_offset
        visible = masking_utils.sdpa_mask(
            *extents,
            mask_function=mask_function,
            attention_mask=attention_mask,
            allow_is_causal_skip=False,
            use_vmap=use_vmap,
            device=device,
        )
        mask.hidden, mask.is_understood = ~visible, False
        return mask

    mask.causal, mask.window = rules.causal, rules.window
    ends_early = rules.causal and (isinstance(end, Tensor) or end != kv_length)
    if rules.document_numbers is not None:
        mask.documents = _starts(rules.document_numbers)
    elif attention_mask is not None:
        padded = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        valid = padded[:, kv_offset : kv_offset + kv_length].bool()
        # The end of the keys sets the diagonal, so there padding on the right counts as holes.
        lengths, holes = lengths_and_holes(valid, end if rules.causal or rules.window else None)
        has_holes = has_padding = True
        if not is_tracing(valid):
            has_holes, has_padding = torch.stack([holes.any(), ~valid.all()]).tolist()
        mask.key_lengths = lengths if has_padding or ends_early else None
        mask.hidden = holes if has_holes else None
    elif ends_early:
        mask.key_lengths = (torch.arange(2, device=device)[None] * end).int()
    return mask


_create_untraced = untraced(_create)
