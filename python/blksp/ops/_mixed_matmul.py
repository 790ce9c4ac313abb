"""Products whose operands and result are each dense or compressed."""

from torch import Tensor

from blksp import _blocks, _numbers
from blksp._layout import Layout, check_mask
from blksp._layout_tensors import AnyLayout, read_layout
from blksp._operands import (
    FLOATS,
    autocast,
    check_output_layout,
    check_same_dtype,
    check_tensor,
    compressed,
    needs_gradient,
    replayed,
)
from blksp._tensor import wrap_new
from blksp.ops._epilogue import _fused_matmul, read_activation
from blksp.ops._matmul import _matmul, matrix_shape


def _read_operand(name: str, x: Tensor, given: AnyLayout | None) -> tuple[Tensor, Layout | None]:
    """A dense matrix gets a batch of 1."""
    x = autocast(x)
    if given is None and isinstance(x, Tensor) and x.dim() != 3:
        if x.dim() != 2:
            raise ValueError(f"{name} has shape {tuple(x.shape)}, but must have 2 or 3 dimensions")
        x = x[None]
    check_tensor(name, x, FLOATS)
    if given is None:
        return x, None
    if isinstance(given, Layout):
        size = given.block_size
    else:
        size = _numbers.block_size(x.shape[2], f"the block size of {name}")
    return x, compressed(name, x, f"layout_{name}", given, size, FLOATS, any_block=True)


def _read_output_layout(given: AnyLayout, rows: int, operand: Layout | None, a: Tensor) -> Layout:
    if isinstance(given, Layout):
        return given
    if operand:
        size = _blocks.standard("the input beside layout_out", operand.block_size)
        return read_layout("layout_out", given, size, a)
    check_mask("layout_out", given)
    block_rows = given.shape[-2]
    size = rows // block_rows if block_rows else _numbers.BLOCK_SIZES[0]
    if size * block_rows != rows or size not in _numbers.BLOCK_SIZES:
        raise ValueError(
            f"layout_out has {block_rows} block rows, which give the result's {rows} rows no block "
            f"size among {_numbers.BLOCK_SIZES}: for ragged edges, pass a Layout"
        )
    return read_layout("layout_out", given, size, a)


def _check_block_sizes(**layouts: Layout | None) -> None:
    sizes = [(name, layout.block_size) for name, layout in layouts.items() if layout]
    for name, size in sizes[1:]:
        _blocks.standard(f"{sizes[0][0]}, beside {name},", sizes[0][1])
        _blocks.standard(f"{name}, beside {sizes[0][0]},", size)
        if size != sizes[0][1]:
            raise ValueError(
                f"{sizes[0][0]} has blocks of {sizes[0][1]} and {name} of {size}, but they must "
                "have the same block size"
            )


def _read_bias(bias: Tensor, a: Tensor, columns: int) -> Tensor:
    bias = autocast(bias)
    check_tensor("bias", bias, FLOATS, rank=1)
    check_same_dtype("bias", bias, "a", a)
    if bias.shape[0] != columns:
        raise ValueError(f"bias has {bias.shape[0]} elements, but the result has {columns} columns")
    return bias


@replayed
def matmul(
    a: Tensor,
    b: Tensor,
    layout_a: AnyLayout | None = None,
    layout_b: AnyLayout | None = None,
    layout_out: AnyLayout | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """a @ b, where a, b and the result are each compressed on their layout, or dense without one.

    A dense operand is (batch, rows, columns) or a matrix, with any strides. A layout describes its
    operand as it is stored, before the transpose, and all have one block size. Only one may be
    compressed unless that is a power of 2 from 4 up. An operand with a batch of 1 is broadcast,
    also to the batch of `layout_out`. A dense result with a batch of 1 is a matrix if there are
    dense operands and all are matrices.

    `bias` has an element for each column. It is added, and `activation` applied as in `experts`,
    before the product is rounded. The blocks that `layout_out` lacks get neither.
    """
    (x, left), (y, right) = _read_operand("a", a, layout_a), _read_operand("b", b, layout_b)
    check_same_dtype("b", y, "a", x)
    transposes = bool(transpose_a), bool(transpose_b)
    shape_a, shape_b = matrix_shape(x, left, transposes[0]), matrix_shape(y, right, transposes[1])
    batch = shape_b[0] if shape_a[0] == 1 else shape_a[0]
    if shape_a[2] != shape_b[1] or (shape_b[0] != 1 and shape_b[0] != batch):
        raise ValueError(
            f"after any transpose a is {shape_a} and b is {shape_b}, but their inner dimensions "
            "must match, and so must their batches unless one is 1"
        )
    output = None
    if layout_out is not None:
        output = _read_output_layout(layout_out, shape_a[1], left or right, x)
        batch = output.shape[0] if batch == 1 else batch
        check_output_layout("layout_out", output, (batch, shape_a[1], shape_b[2]))
    _check_block_sizes(layout_a=left, layout_b=right, layout_out=output)
    operands = x, left, y, right, output, *transposes
    if bias is None and activation is None:
        result: Tensor = _matmul(*operands, False)
    else:
        bias = None if bias is None else _read_bias(bias, x, shape_b[2])
        keeps = activation is not None and needs_gradient(x, y, bias)
        result = _fused_matmul(*operands, bias, read_activation(activation), keeps)[0]
    if output:
        return wrap_new(result)
    ranks = [operand.dim() for operand, layout in ((a, left), (b, right)) if layout is None]
    return result.squeeze(0) if 2 in ranks and 3 not in ranks else result
