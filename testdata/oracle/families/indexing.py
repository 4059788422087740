"""Operators that gather, scatter or generate elements by index."""

import math
from typing import Any

import numpy as np

from oracle.builder import Operator, QuantizationParams, Tensor, get_type_code, make_options
from oracle.families.layout import NUMERIC_VARIANTS
from oracle.families.unary import add_to_input
from oracle.model_generator import ModelGenerator, make_constant, make_tensor_like, register_generator


@register_generator("SLICE", f"{NUMERIC_VARIANTS} bool uint32 float16 int8_index64 float32_dynamic float32_empty")
def _generate_slice(gen: ModelGenerator) -> None:
    x = gen.make_input([size or 2 for size in gen.sample_shape(1, 5)])
    begins = [gen.choose(0, gen.sample_int(0, size - 1)) for size in x.shape]
    remaining_sizes = [size - begin for size, begin in zip(x.shape, begins, strict=True)]
    sizes = [gen.choose(remaining, gen.sample_int(1, remaining)) for remaining in remaining_sizes]
    if gen.has_tag("empty"):
        sizes[gen.sample_axis(len(sizes))] = 0
    size_operand = [
        -1 if size == remaining and gen.sample_bool() else size
        for size, remaining in zip(sizes, remaining_sizes, strict=True)
    ]
    gen.add_tested_operator([x, gen.make_indices(begins), gen.make_indices(size_operand)], make_tensor_like(x, sizes))


def _sample_slice(gen: ModelGenerator, size: int) -> slice:
    """Returns a slice that is not empty, with bounds that may be omitted, negative or past the end."""
    while True:
        start, stop = (gen.choose(None, gen.sample_int(-size - 1, size + 1)) for _ in range(2))
        candidate = slice(start, stop, gen.choose(1, 1, 1, 2, 3, -1, -2))
        if range(size)[candidate]:
            return candidate


@register_generator("STRIDED_SLICE", f"{NUMERIC_VARIANTS} bool uint32 float32_dynamic float32_empty")
@register_generator("STRIDED_SLICE", "float32_ellipsis int8_newaxis int8_offset")
def _generate_strided_slice(gen: ModelGenerator) -> None:
    x = gen.make_input([size or 2 for size in gen.sample_shape(1, 4 if gen.has_tag("newaxis") else 5)])
    subscript: list[Any] = [
        gen.sample_axis(size) if gen.sample_bool(0.15) else _sample_slice(gen, size) for size in x.shape
    ]
    axis = gen.sample_int(0, len(subscript) - 1)
    if gen.has_tag("offset"):
        starts = [gen.sample_int(0, size - 1) for size in x.shape]
        subscript = [
            slice(start, gen.sample_int(start + 1, size), 1) for start, size in zip(starts, x.shape, strict=True)
        ]
    elif gen.has_tag("empty"):
        subscript[axis] = slice(1, 1, 1)
    elif gen.has_tag("ellipsis"):
        subscript[axis : axis + gen.sample_int(1, 2)] = [Ellipsis]
    elif gen.has_tag("newaxis"):
        subscript.insert(axis, None)
    options = make_options("StridedSlice", offset=gen.has_tag("offset"))
    slice_params = []
    for bit, entry in enumerate(subscript):
        if isinstance(entry, slice):
            options.beginMask |= (entry.start is None) << bit
            options.endMask |= (entry.stop is None) << bit
            slice_params.append(
                (entry.start or 0, (entry.stop or 0) - (entry.start if options.offset else 0), entry.step)
            )
        elif isinstance(entry, int):
            options.shrinkAxisMask |= 1 << bit
            slice_params.append((entry, entry + 1, 1))
        else:
            options.ellipsisMask |= (entry is Ellipsis) << bit
            options.newAxisMask |= (entry is None) << bit
            slice_params.append((0, 0, 1))
    shape = np.empty(x.shape)[tuple(subscript)].shape
    gen.add_tested_operator(
        [x, *(gen.make_indices(operand) for operand in zip(*slice_params, strict=True))],
        make_tensor_like(x, shape),
        options,
    )


@register_generator(
    "GATHER", f"{NUMERIC_VARIANTS} bool float16 int8_index64 float32_index16 float32_batched int8_batched float32_empty"
)
def _generate_gather(gen: ModelGenerator) -> None:
    x = gen.make_input([size or 2 for size in gen.sample_shape(2 if gen.has_tag("batched") else 1, 4)])
    rank = len(x.shape)
    batch_rank = gen.sample_int(1, rank - 1) if gen.has_tag("batched") else 0
    axis = gen.sample_int(batch_rank, rank - 1)
    indices_shape = (0,) if gen.has_tag("empty") else tuple(gen.sample_size(3, 5) for _ in range(gen.sample_int(0, 2)))
    indices = gen.make_indices(
        gen.sample_values(x.shape[:batch_rank] + indices_shape, "int32", (0, x.shape[axis] - 1)),
        not gen.has_tag("empty"),
    )
    options = make_options("Gather", axis=axis - gen.choose(0, rank), batchDims=batch_rank)
    gen.add_tested_operator(
        [x, indices], make_tensor_like(x, x.shape[:axis] + indices_shape + x.shape[axis + 1 :]), options
    )


def _make_coordinates(gen: ModelGenerator, shape: tuple[int, ...]) -> tuple[Tensor, tuple[int, ...]]:
    """Returns coordinates into the leading axes of `shape`, and the shape of the slices that they select."""
    index_depth = gen.sample_int(1, len(shape))
    outer_shape = tuple(gen.sample_size(3, 5) for _ in range(gen.sample_int(1, 2)))
    values = np.stack([gen.sample_values(outer_shape, "int32", (0, size - 1)) for size in shape[:index_depth]], axis=-1)
    return gen.make_indices(values, allow_dynamic=True), outer_shape + shape[index_depth:]


@register_generator("GATHER_ND", f"{NUMERIC_VARIANTS} bool int8_index64 float32_index16")
def _generate_gather_nd(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 4))
    coordinates, shape = _make_coordinates(gen, x.shape)
    gen.add_tested_operator([x, coordinates], make_tensor_like(x, shape))


@register_generator("SCATTER_ND", "float32 int8_plain uint8_plain int32 int64 bool float32_dynamic")
def _generate_scatter_nd(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1, 4)
    coordinates, updates_shape = _make_coordinates(gen, shape)
    # Small bounds, because updates at duplicate coordinates accumulate.
    updates = gen.make_input(updates_shape, (0 if gen.type == "uint8" else -5, 5))
    gen.add_tested_operator([coordinates, updates, gen.make_indices(shape)], make_tensor_like(updates, shape))


@register_generator("DYNAMIC_UPDATE_SLICE", f"{NUMERIC_VARIANTS} bool float16 int8_index64")
def _generate_dynamic_update_slice(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 5))
    update = gen.fill_random(make_tensor_like(x, [gen.choose(size, gen.sample_int(1, size)) for size in x.shape]))
    gen.add_tested_operator(
        [x, update, gen.make_indices([gen.sample_int(-1, size) for size in x.shape], allow_dynamic=True)],
        make_tensor_like(x),
    )


@register_generator("FILL", "float32 int8_plain int16_plain int32 int64 bool float16 float32_index64 float32_dynamic")
def _generate_fill(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1)
    gen.add_tested_operator([gen.make_indices(shape), gen.make_input(())], gen.make_tensor(shape))


@register_generator("SHAPE", "float32 int8 int8_index64")
@register_generator("RANK", "float32 int8")
def _generate_shape(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1))
    output_type = "int64" if gen.has_tag("index64") else "int32"
    if gen.operator == "RANK":
        gen.add_tested_operator([x], Tensor((), "int32"))
    else:
        gen.add_tested_operator(
            [x], Tensor((len(x.shape),), output_type), make_options("Shape", outType=get_type_code(output_type))
        )


@register_generator("BROADCAST_ARGS", "int32 int64")
def _generate_broadcast_args(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1)
    shapes = [gen.sample_broadcastable_shape(shape) or (1,) for _ in range(2)]
    gen.add_tested_operator(
        [gen.make_fixed_input(np.array(operand_shape, gen.type)) for operand_shape in shapes],
        gen.make_tensor([max(map(len, shapes))]),
    )


@register_generator("RANGE", "float32 int32 int64")
def _generate_range(gen: ModelGenerator) -> None:
    start = gen.sample_int(-20, 20)
    delta = gen.choose(1, 1, 2, 7, -1, -3)
    operands = np.array(
        [start, start + delta * gen.sample_size(9, 200, minimum=0) + np.sign(delta) * gen.choose(0, 1), delta], gen.type
    )
    if gen.type == "float32":
        operands *= gen.sample_scale(0.3)
    gen.add_tested_operator(
        [gen.make_fixed_input(np.array(value)) for value in operands], Tensor((1,), gen.type, signature=(-1,))
    )


@register_generator("WHERE", "bool float32 int8_plain uint8_plain int32 uint32 int64 bool_none")
def _generate_where(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1, 5)
    x = gen.make_fixed_input(gen.sample_values(shape, "int32", (0, 0 if gen.has_tag("none") else 1)).astype(gen.type))
    gen.add_tested_operator([x], Tensor((1, len(shape)), "int64", signature=(-1, len(shape))))


@register_generator("ONE_HOT", "float32 int8_plain uint8_plain int32 int64 bool float32_index64 float32_dynamic")
def _generate_one_hot(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(0, 3)
    depth = gen.sample_size(4, 12)
    axis = gen.sample_int(-1, len(shape))
    indices = gen.make_fixed_input(
        gen.sample_values(shape, "int64" if gen.has_tag("index64") else "int32", (-1, depth))
    )
    depth_tensor = (
        gen.make_fixed_input(np.array(depth, "int32")) if gen.has_tag("dynamic") else make_constant(depth, "int32")
    )
    on_value, off_value = (gen.fill_random(gen.make_tensor(()), is_constant=True) for _ in range(2))
    output_axis = len(shape) if axis < 0 else axis
    gen.add_tested_operator(
        [indices, depth_tensor, on_value, off_value],
        gen.make_tensor((*shape[:output_axis], depth, *shape[output_axis:])),
        make_options("OneHot", axis=axis),
    )


@register_generator("SPARSE_TO_DENSE", "float32 int8_plain uint8_plain int32 int64 float32_index64 float32_dynamic")
def _generate_sparse_to_dense(gen: ModelGenerator) -> None:
    shape = gen.sample_shape(1, 4)
    value_count = gen.sample_size(4, 20)
    coordinates = np.stack([gen.sample_values((value_count,), "int32", (0, size - 1)) for size in shape], axis=-1)
    if len(shape) == 1 and gen.sample_bool():
        coordinates = coordinates[:, 0]
    values = gen.make_input(gen.choose((), (value_count,)))
    default = gen.fill_random(gen.make_tensor(()), is_constant=gen.sample_bool())
    inputs = [gen.make_indices(coordinates, allow_dynamic=True), gen.make_indices(shape), values, default]
    gen.add_tested_operator(inputs, gen.make_tensor(shape), make_options("SparseToDense"))


@register_generator("REVERSE_SEQUENCE", "float32 uint8 int16 int32 int64 float32_index64")
def _generate_reverse_sequence(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(2, 5))
    sequence_axis, batch_axis = (int(axis) for axis in gen.rng.permutation(len(x.shape))[:2])
    lengths = gen.make_indices(
        gen.sample_values((x.shape[batch_axis],), "int32", (0, x.shape[sequence_axis])), allow_dynamic=True
    )
    gen.add_tested_operator(
        [x, lengths], make_tensor_like(x), make_options("ReverseSequence", seqDim=sequence_axis, batchDim=batch_axis)
    )


@register_generator("MATRIX_DIAG MATRIX_SET_DIAG", NUMERIC_VARIANTS)
def _generate_diagonal(gen: ModelGenerator) -> None:
    batch_shape = gen.sample_shape(0, 2)[:-1]
    row_count = gen.sample_size(4, 20)
    column_count = gen.sample_size(4, 20)
    diagonal = gen.make_input((*batch_shape, min(row_count, column_count)))
    if gen.operator == "MATRIX_DIAG":
        gen.add_tested_operator([diagonal], make_tensor_like(diagonal, (*diagonal.shape, min(row_count, column_count))))
    else:
        matrices = gen.fill_random(make_tensor_like(diagonal, (*batch_shape, row_count, column_count)))
        gen.add_tested_operator([matrices, diagonal], make_tensor_like(matrices))


@register_generator("UNIQUE", "float32 int8_plain uint8_plain int16_plain int32 int64 int32_index64")
def _generate_unique(gen: ModelGenerator) -> None:
    x = gen.make_fixed_input(
        gen.sample_values((gen.sample_size(20, 400),), "int32", (0, gen.sample_size(9, 120))).astype(gen.type)
    )
    index_type = "int64" if gen.has_tag("index64") else "int32"
    outputs = [Tensor((1,), gen.type, signature=(-1,)), Tensor(x.shape, index_type)]
    gen.graph.operators.append(
        Operator("UNIQUE", [x], outputs, make_options("Unique", idxOutType=get_type_code(index_type)))
    )


@register_generator("SLICE STRIDED_SLICE", "float32_moving int8_moving")
def _generate_dynamic_begin_slice(gen: ModelGenerator) -> None:
    """Slices a region of constant size, or one row, at a `begin` that is a graph input."""
    x = gen.make_input(gen.sample_shape(1, 4))
    sizes = [gen.sample_int(1, size) for size in x.shape]
    begins = [gen.sample_int(0, dimension - size) for dimension, size in zip(x.shape, sizes, strict=True)]
    begin = gen.make_fixed_input(np.array(begins, "int32"))
    strides = gen.make_indices([1] * len(sizes))
    if gen.operator == "SLICE":
        gen.add_tested_operator([x, begin, gen.make_indices(sizes)], make_tensor_like(x, sizes))
    elif gen.type == "int8":
        gen.add_tested_operator(
            [x, begin, gen.make_indices(sizes), strides],
            make_tensor_like(x, sizes),
            make_options("StridedSlice", offset=True),
        )
    else:
        options = make_options("StridedSlice", shrinkAxisMask=1, beginMask=~1, endMask=~1)
        gen.add_tested_operator(
            [x, begin, gen.make_fixed_input(np.array(begins, "int32") + 1), strides],
            make_tensor_like(x, x.shape[1:]),
            options,
        )


@register_generator("GATHER TRANSPOSE SLICE CONCATENATION", "int4")
def _generate_int4_copy(gen: ModelGenerator) -> None:
    row_count = gen.sample_size(3, 9, minimum=2)
    column_count = 2 * gen.sample_size(3, 9) + (gen.operator != "GATHER")
    x = gen.fill_random(
        Tensor((row_count, column_count), "int4", QuantizationParams([gen.sample_scale(0.1)], [0])), is_constant=True
    )
    if gen.operator == "GATHER":
        output = gen.add_tested_operator(
            [x, gen.make_fixed_input(gen.sample_values((3,), "int32", (0, row_count - 1)))],
            make_tensor_like(x, (3, column_count)),
            make_options("Gather"),
        )
    elif gen.operator == "TRANSPOSE":
        output = gen.add_tested_operator([x, gen.make_indices([1, 0])], make_tensor_like(x, (column_count, row_count)))
    elif gen.operator == "SLICE":
        output = gen.add_tested_operator(
            [x, gen.make_indices([1, 1]), gen.make_indices([-1, -1])],
            make_tensor_like(x, (row_count - 1, column_count - 1)),
        )
    else:
        output = gen.add_tested_operator(
            [x, x], make_tensor_like(x, (row_count, 2 * column_count)), make_options("Concatenation", axis=1)
        )
    add_to_input(gen, gen.graph.add_operator("DEQUANTIZE", [output], Tensor(output.shape, "float32")))


@register_generator("TOPK_V2", f"{NUMERIC_VARIANTS} float32_dynamic int8_index16")
def _generate_top_k(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(1, 3), gen.choose(None, (0, 3)))
    k = gen.sample_int(1, x.shape[-1])
    shape = (*x.shape[:-1], k)
    outputs = [make_tensor_like(x, shape), Tensor(shape, "int16" if gen.has_tag("index16") else "int32")]
    gen.graph.operators.append(Operator("TOPK_V2", [x, gen.make_indices(k)], outputs))


@register_generator("RFFT2D", "float32")
def _generate_rfft(gen: ModelGenerator) -> None:
    lengths = [2 ** gen.sample_size(2, 4, minimum=0), 2 ** gen.sample_size(3, 8)]
    sizes = [gen.choose(length, gen.sample_int(1, math.ceil(1.5 * length))) for length in lengths]
    batch_shape = [gen.sample_size(2, 3) for _ in range(gen.sample_int(0, 1))]
    gen.add_tested_operator(
        [gen.make_input(batch_shape + sizes), gen.make_indices(lengths)],
        Tensor((*batch_shape, lengths[0], lengths[1] // 2 + 1), "complex64"),
    )
