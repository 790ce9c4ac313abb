"""Importing this gives transformers' models "blksp" as an attention and an experts backend."""

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface

from blksp.transformers import _attention, _experts, _indexers, _masks
from blksp.transformers._sparsity import sparsify_attention

__all__ = ["sparsify_attention"]

AttentionInterface.register("blksp", _attention.forward)
AttentionMaskInterface.register("blksp", _masks.create_mask)
ExpertsInterface.register("blksp", _experts.forward)
torch.nn.modules.module.register_module_module_registration_hook(_indexers.watch)
