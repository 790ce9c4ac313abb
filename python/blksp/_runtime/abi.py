"""The structs and functions of include/blksp that the package uses. A test compares the two."""

from collections.abc import Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from struct import Struct
from typing import Any

import torch

RELEASE = "0.2"  # Whose headers these follow. Structs may differ in any other.

OK, INVALID_ARGUMENT, UNSUPPORTED, NO_DEVICE, HOST_MEMORY, DEVICE_MEMORY = range(6)
PRODUCT_EXACT, PRODUCT_FAST, PRODUCT_OUTER = range(3)
RELU, GELU, GELU_TANH, SILU = range(1, 5)
UNGATED, STACKED, INTERLEAVED = range(3)
MAX_RANK = 4
MAX_RELATIVE_TERMS = 8
MAX_FUNCTION_TENSORS = 8
REPORT_BYTES = 64

DTYPES = {
    torch.float16: 1,
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.float64: 4,
    torch.bool: 5,
    torch.uint8: 6,
    torch.int8: 7,
    torch.int16: 8,
    torch.int32: 9,
    torch.int64: 10,
}

# A blksp_tensor travels as bytes, which are several times quicker to make than a Structure. Both
# begin with the buffer, offset, dtype, rank and layout.
COMPRESSED_TENSOR = Struct(f"PNiiP{16 * MAX_RANK}x")
DENSE_TENSOR = Struct(f"PNiiP{2 * MAX_RANK}q")
TensorPointer = c_char_p


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


# Left 0, since the library's version is checked as it loads.
_SIZE = ("struct_size", c_size_t)


class LayoutShape(Structure):
    _fields_ = (*_fields(c_int64, "batch rows columns"), ("block", c_int))


class LayoutInfo(Structure):
    _fields_ = (
        ("shape", LayoutShape),
        *_fields(c_int64, "block_rows block_columns block_count"),
        *_fields(c_void_p, "row_offsets column_indices column_offsets row_indices column_blocks"),
        ("heads", c_int64),
        *_fields(c_int, "block_height block_width"),
    )


Allocate = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p)
Release = CFUNCTYPE(None, c_void_p, c_void_p)


class Allocator(Structure):
    _fields_ = (("user", c_void_p), ("allocate", Allocate), ("release", Release))


class MatmulOptions(Structure):
    _fields_ = (
        _SIZE,
        *_fields(c_bool, "transpose_a transpose_b allow_tf32 sum_batches"),
        ("tier", c_int),
        ("tile", c_char_p),
        ("bias", TensorPointer),
        ("activation", c_int),
        ("preactivation", TensorPointer),
    )


class LinearOptions(Structure):
    _fields_ = (
        _SIZE,
        ("allow_tf32", c_bool),
        *_fields(c_int, "tier activation"),
        ("preactivation", TensorPointer),
    )


class GroupedOptions(Structure):
    _fields_ = (
        _SIZE,
        *_fields(c_bool, "transpose_b allow_tf32"),
        ("tier", c_int),
        ("tile", c_char_p),
        ("report", c_void_p),
    )


class ExpertsOptions(Structure):
    _fields_ = (
        _SIZE,
        *_fields(c_int, "activation gating"),
        ("allow_tf32", c_bool),
        ("tier", c_int),
        ("tile", c_char_p),
    )


_EXPERTS_TENSORS = "x w_in w_out bias_in bias_out top_k_weights"


class ExpertsGradients(Structure):
    _fields_ = (_SIZE, *_fields(TensorPointer, f"{_EXPERTS_TENSORS} preactivation"))


class ExpertsTensors(Structure):
    _fields_ = (_SIZE, *_fields(TensorPointer, f"{_EXPERTS_TENSORS} top_k_index preactivation"))


class SoftmaxOptions(Structure):
    _fields_ = (_SIZE, ("zero_masked_rows", c_bool))


class IndexOptions(Structure):
    _fields_ = (_SIZE, ("deterministic", c_bool), ("report", c_void_p))


class BadIndex(Structure):
    _fields_ = (
        ("found", c_bool),
        ("axis", c_int),
        *_fields(c_int64, "value extent batch row column"),
        ("operand", c_char_p),
    )


class PatternOptions(Structure):
    _fields_ = (_SIZE, ("causal", c_bool), *_fields(c_int64, "window sink_tokens"))


class Selection(Structure):
    _fields_ = (
        _SIZE,
        *_fields(c_int, "query_block key_block"),
        *_fields(TensorPointer, "indices mask counts key_counts"),
    )


class SelectOptions(Structure):
    _fields_ = (
        _SIZE,
        *_fields(c_int, "query_block key_block top"),
        ("mass", c_double),
        *_fields(c_int, "sinks local"),
        *_fields(c_bool, "causal per_group has_scale"),
        ("scale", c_double),
        ("key_lengths", TensorPointer),
    )


class AttentionFunctions(Structure):
    _fields_ = (
        _SIZE,
        *_fields(c_char_p, "mask score derivative gradients"),
        ("tensors", TensorPointer * MAX_FUNCTION_TENSORS),
    )


class AttentionTensors(Structure):
    _fields_ = (
        _SIZE,
        *_fields(TensorPointer, "q k v o lse"),
        ("layout", c_void_p),
        *_fields(TensorPointer, "mask bias sinks query_lengths key_lengths"),
        *_fields(TensorPointer, "query_documents key_documents embeddings"),
        *_fields(TensorPointer, "query_relations key_relations query_validity key_validity"),
        *_fields(c_uint64, "seed offset"),
        ("report", c_void_p),
        ("selection", POINTER(Selection)),
        ("page_table", TensorPointer),
        ("functions", POINTER(AttentionFunctions)),
        ("full_blocks", TensorPointer),
    )


class AttentionOptions(Structure):
    _fields_ = (
        _SIZE,
        ("has_scale", c_bool),
        ("scale", c_double),
        ("causal", c_bool),
        *_fields(c_int64, "window sink_tokens"),
        *_fields(c_double, "soft_cap dropout"),
        ("relative_terms", c_int),
        ("relative_bounds", c_int32 * (2 * MAX_RELATIVE_TERMS)),
        *_fields(c_bool, "per_batch deterministic"),
        ("tier", c_int),
        ("tile", c_char_p),
        ("mask_allows", c_bool),
    )


class AttentionGradients(Structure):
    _fields_ = (
        _SIZE,
        *_fields(TensorPointer, "o lse q k v sinks embeddings bias"),
        ("tensors", TensorPointer * MAX_FUNCTION_TENSORS),
    )


def int32_array(values: Sequence[int]) -> Any:
    return (c_int32 * len(values))(*values)


def int64_array(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


_P, _SHAPE = c_void_p, LayoutShape

# The result and parameters of each function, under its name without "blksp_".
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "context_create": (c_int, _P, _P, _P),
    "context_notice": (c_char_p, _P),
    "context_set_allocator": (c_int, _P, _P),
    "context_hold_plans": (c_int, _P, c_bool),
    "cuda_context_create": (c_int, c_int, _P, _P),
    "cuda_set_stream": (c_int, _P, _P),
    "cuda_buffer_wrap": (c_int, _P, _P, c_size_t, _P),
    "buffer_create": (c_int, _P, c_size_t, _P),
    "buffer_release": (None, _P),
    "buffer_write": (c_int, _P, _P, c_size_t, _P, c_size_t),
    "buffer_read": (c_int, _P, _P, c_size_t, _P, c_size_t),
    "index_report_create": (c_int, _P, _P),
    "index_report_wrap": (c_int, _P, _P, _P),
    "index_report_take": (c_int, _P, _P, _P),
    "layout_release": (None, _P),
    "layout_get_info": (_P, _P),
    "layout_to_mask": (c_int, _P, _P, c_size_t),
    "layout_to_coordinates": (c_int, _P, _P, c_size_t),
    "layout_is_row_striped": (c_bool, _P),
    "layout_with_heads": (c_int, _P, c_int64, _P),
    "layout_from_mask": (c_int, _SHAPE, _P, _P),
    "layout_from_bsr": (c_int, _SHAPE, c_int64, _P, _P, _P),
    "layout_from_dense": (c_int, _P, _P, c_int, _P),
    "layout_from_compressed": (c_int, _P, _P, c_int, _P),
    "layout_from_index": (c_int, _P, _SHAPE, c_int, _P, _P, _P),
    "block": (c_int, c_int, c_int),
    "layout_full": (c_int, _SHAPE, _P),
    "layout_transpose": (c_int, _P, _P),
    "layout_product": (c_int, _P, _P, c_int, _P),
    "layout_union": (c_int, _P, _P, _P),
    "layout_intersection": (c_int, _P, _P, _P),
    "layout_difference": (c_int, _P, _P, _P),
    "layout_without_empty_rows": (c_int, _P, _P),
    "layout_reduce_rows": (c_int, _P, _P),
    "layout_adapt": (c_int, _P, c_int, _P),
    "layout_repeat": (c_int, _P, _P, _P, _P),
    "layout_repeat_interleave": (c_int, _P, c_int64, _P, _P),
    "layout_split": (c_int, _P, c_int, c_int64, _P),
    "layout_merge": (c_int, _P, c_int, c_int64, _P),
    "layout_linear": (c_int, _P, c_int64, c_bool, _P),
    "layout_window": (c_int, _SHAPE, _P, _P),
    "layout_documents": (c_int, _SHAPE, c_int64, _P, _P, _P, _P),
    "layout_longformer": (c_int, _SHAPE, c_int64, _P, _P, _P),
    "layout_bigbird": (c_int, _SHAPE, c_int64, _P, c_int64, c_uint64, _P, _P),
    "layout_strided": (c_int, _SHAPE, c_int64, _P, _P),
    "layout_causal_lengths": (c_int, _SHAPE, _P, c_int64, _P),
    "layout_causal_mask": (c_int, _P, _P, c_int64, _P),
    "to_sparse": (c_int, _P, _P, _P),
    "to_dense": (c_int, _P, _P, c_double, _P),
    "block_mask": (c_int, _P, _P, c_int, _P),
    "adapt_layout": (c_int, _P, _P, _P),
    "transpose": (c_int, _P, _P, _P),
    "repeat": (c_int, _P, _P, _P, _P),
    "repeat_backward": (c_int, _P, _P, _P, _P),
    "repeat_interleave": (c_int, _P, _P, c_int64, _P),
    "repeat_interleave_backward": (c_int, _P, _P, c_int64, _P),
    "split": (c_int, _P, _P, c_int, c_int64, _P),
    "merge": (c_int, _P, _P, c_int, c_int64, _P),
    "matmul": (c_int, _P, c_double, _P, _P, c_double, _P, _P),
    "linear": (c_int, _P, _P, _P, _P, _P, _P),
    "linear_backward": (c_int, _P, _P, _P, _P, c_double, _P, _P, _P, _P),
    "grouped_matmul": (c_int, _P, _P, _P, _P, _P, _P),
    "grouped_matmul_backward": (c_int, _P, _P, _P, _P, _P, c_double, _P, _P, _P),
    "experts": (c_int, _P, _P, _P, _P),
    "experts_backward": (c_int, _P, _P, _P, c_double, _P, _P),
    "experts_input_backward": (c_int, _P, _P, _P, c_double, _P, _P, _P),
    "softmax": (c_int, _P, c_double, _P, _P, _P),
    "softmax_backward": (c_int, _P, c_double, _P, _P, _P),
    "row_sum": (c_int, _P, _P, _P),
    "row_sum_backward": (c_int, _P, _P, _P),
    "row_max": (c_int, _P, _P, _P),
    "row_max_backward": (c_int, _P, _P, _P, _P),
    "row_add": (c_int, _P, _P, _P, _P),
    "row_sub": (c_int, _P, _P, _P, _P),
    "gather": (c_int, _P, _P, c_int, _P, _P, _P),
    "scatter": (c_int, _P, _P, c_int, _P, _P, _P),
    "scatter_backward": (c_int, _P, _P, c_int, _P, _P, _P),
    "scatter_sum": (c_int, _P, _P, c_int, _P, _P, _P),
    "broadcast_add": (c_int, _P, _P, _P, _P),
    "broadcast_sub": (c_int, _P, _P, _P, _P),
    "broadcast_add_backward": (c_int, _P, _P, _P, _P),
    "broadcast_sub_backward": (c_int, _P, _P, _P, _P),
    "select_blocks": (c_int, _P, _P, _P, _P, _P, _P),
    "listed_blocks": (c_int, _P, _P, _P, _P, _P, _P, _P),
    "mask_blocks": (c_int, _P, _P, c_int64, c_int64, c_int, c_int, _P, _P),
    "attention": (c_int, _P, _P, _P),
    "attention_backward": (c_int, _P, _P, _P, _P),
}
